"""What `workspace.yaml` loads: the YAML file named by COMPACTION_CONFIG, or else the demo lake."""

import logging
import os
from pathlib import Path

import dagster as dg

from compaction_assets import compaction_definitions
from compaction_assets.orchestration.factory import definitions_from_file
from compaction_assets.orchestration.jobs import with_our_executor


def _demo_definitions() -> dg.Definitions:
    from compaction_assets.demo import demo_lake

    folder = demo_lake.lake_folder()
    if not folder.exists():
        logging.getLogger(__name__).warning(
            "There is no demo lake in %s. Build it with `compaction-assets demo`, "
            "or name a YAML file of your own tables in COMPACTION_CONFIG.",
            folder,
        )
    return compaction_definitions(**demo_lake.settings(folder))


_config = os.environ.get("COMPACTION_CONFIG")
defs = with_our_executor(
    definitions_from_file(Path(_config).expanduser()) if _config else _demo_definitions()
)
