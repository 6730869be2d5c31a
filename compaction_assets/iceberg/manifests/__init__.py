"""Manifests and their lists, read and written so that entries' bytes can be copied."""
