"""Fetch and decode input files."""
