"""The steps of a compaction over any target. Dagster's ops and the thread pool both call them."""
