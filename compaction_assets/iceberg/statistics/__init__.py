"""Statistics for query planners: distinct values by column, and counts by partition."""
