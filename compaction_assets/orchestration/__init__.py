"""Compaction as Dagster definitions. Ops and sensors call the pipeline, and decide nothing of it.

    sensors, schedule ──▶ jobs ──┐
                                 ├──▶ plan ──▶ rewrite (mapped) ──▶ stage ┄┄▶ commit
    Materialize ──────▶ assets ──┘

Table storage holds the truth. Cursors and run history only save work and space out retries.
"""

from compaction_assets.orchestration.component import CompactionComponent
from compaction_assets.orchestration.factory import compaction_definitions
from compaction_assets.orchestration.specs import CompactionAssetData

__all__ = ["CompactionAssetData", "CompactionComponent", "compaction_definitions"]
