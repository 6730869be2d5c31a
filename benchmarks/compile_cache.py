"""Compile our loops ahead of the timed runs, as a deployment does once."""

import sys
from functools import cache

from benchmarks.environments import run_installer


@cache
def fill_compile_cache() -> None:
    run_installer("the compiled loops", sys.executable, "-m", "compaction_assets.parquet.compiled")
