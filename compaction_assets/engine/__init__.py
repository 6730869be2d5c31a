"""Sources in, files out: concatenate, sort, z-order, deduplicate, and cut at the target size."""
