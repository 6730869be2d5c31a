"""Staged records, and who may commit or delete what."""
