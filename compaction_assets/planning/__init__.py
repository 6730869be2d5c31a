"""Files in, groups out, with no I/O."""
