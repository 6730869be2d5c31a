"""Servers and proxies on loopback, each of which lasts for one `with` block."""
