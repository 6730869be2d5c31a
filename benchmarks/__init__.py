"""Compare compaction-assets with other compactors. Start with `python -m benchmarks --help`."""
