"""Unite the schemas of a folder's files, and convert their columns to that union."""
