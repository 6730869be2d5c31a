"""A commit: validated against the head, drafted once, and tried until it is settled."""
