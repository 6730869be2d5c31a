"""A fragmented lake, served by Dagster beside a live writer."""
