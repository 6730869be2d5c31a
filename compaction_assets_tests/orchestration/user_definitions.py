"""A code location whose executor would run far more steps at once than the policy allows."""

import os
from pathlib import Path

import dagster as dg

from compaction_assets.orchestration.executors import forking_executor
from compaction_assets.orchestration.factory import definitions_from_file

defs = dg.Definitions.merge(
    definitions_from_file(Path(os.environ["COMPACTION_CONFIG"])),
    dg.Definitions(executor=forking_executor(max_concurrent=16)),
)
