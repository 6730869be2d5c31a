"""Batches in, files out. Nothing here knows of a table format."""
