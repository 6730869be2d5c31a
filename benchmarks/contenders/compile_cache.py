"""Compile our loops ahead of the timed runs, as a deployment does once."""

import sys
from functools import cache

from compaction_assets_tests.kit import ROOT
from compaction_assets_tests.kit.environments import run_installer


@cache
def fill_compile_cache() -> None:
    # An installed package has its bytecode, as every peer does, whatever the environment says.
    run_installer(
        "the bytecode", sys.executable, "-m", "compileall", "-q", ROOT / "compaction_assets"
    )
    run_installer("the compiled loops", sys.executable, "-m", "compaction_assets.parquet.compiled")
