"""The user's settings: checked, and worked out for each table."""
