"""The three kinds of delete: which apply to a file, and which rows they mask."""
