"""One script per contender. Each compacts a table once, in a process of its own.

Peers run them in their own environments, so `job` and the packages above it need nothing but the
standard library.
"""
