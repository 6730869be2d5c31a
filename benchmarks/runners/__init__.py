"""One script per contender. Each compacts a table once, in a process of its own."""
