"""A commit: validated against the head, and retried without writing its manifests again."""
