"""Talking to the catalog: finding tables, time limits, credentials, and sending a commit."""
