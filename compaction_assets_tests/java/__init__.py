"""Iceberg Java judges what compaction leaves. Run with `make test-java`."""
