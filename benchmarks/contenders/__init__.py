"""Who is measured, and how each is installed and started."""
