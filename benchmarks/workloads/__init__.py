"""The fragmented tables that contenders are given, and the cache that keeps them."""
