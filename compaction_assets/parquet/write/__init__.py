"""Copy or encode pages, and assemble them into output files."""
