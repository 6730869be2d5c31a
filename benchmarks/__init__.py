"""Compare compaction-assets with other compactors. Start with `python -m benchmarks --help`.

Peers import this package from their own environments, so this file, `runners.job` and `spark`
need nothing but the standard library.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"


class SetupError(Exception):
    """A tool that a contender needs is missing, or would not install."""
