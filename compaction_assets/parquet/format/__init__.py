"""Parquet's own structures: footers, page headers, levels and the page index."""
