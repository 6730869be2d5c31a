"""Listing, locking, renaming and deleting, on local disk and on S3."""
