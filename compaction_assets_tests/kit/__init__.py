"""What the tests and the benchmarks share. It imports neither the product nor a test.

Peers import this file, `clients` and `servers.spark` from their own environments, so those need
nothing but the standard library.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"


class SetupError(Exception):
    """A tool is missing, or would not install."""
