"""Compact Apache Iceberg tables and Parquet directories from Dagster, the command line or Python.

Names load on first use, so that the command line never imports Dagster.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from compaction_assets.directory import Directory
from compaction_assets.errors import (
    CommitConflictError,
    CommitOutcomeUnknownError,
    CompactionError,
    InvalidPolicyError,
    UnsupportedTableError,
)
from compaction_assets.start_up import starting_up

if TYPE_CHECKING:
    from compaction_assets.api import StagedRewrite, compact, plan, prepare
    from compaction_assets.iceberg.catalog.catalogs import load_table
    from compaction_assets.lake.health import LakeHealth, health
    from compaction_assets.orchestration import (
        CompactionAssetData,
        CompactionComponent,
        compaction_definitions,
    )
    from compaction_assets.pipeline.maintenance import maintain
    from compaction_assets.planning.plan import Plan
    from compaction_assets.policy import Policy
    from compaction_assets.report import MaintenanceReport, Report

__all__ = [
    "CommitConflictError",
    "CommitOutcomeUnknownError",
    "CompactionAssetData",
    "CompactionComponent",
    "CompactionError",
    "Directory",
    "InvalidPolicyError",
    "LakeHealth",
    "MaintenanceReport",
    "Plan",
    "Policy",
    "Report",
    "StagedRewrite",
    "UnsupportedTableError",
    "compact",
    "compaction_definitions",
    "health",
    "load_table",
    "maintain",
    "plan",
    "prepare",
]

_LAZY = {
    "api": ("StagedRewrite", "compact", "plan", "prepare"),
    "iceberg.catalog.catalogs": ("load_table",),
    "lake.health": ("LakeHealth", "health"),
    "orchestration": ("CompactionAssetData", "CompactionComponent", "compaction_definitions"),
    "pipeline.maintenance": ("maintain",),
    "planning.plan": ("Plan",),
    "policy": ("Policy",),
    "report": ("MaintenanceReport", "Report"),
}


def __dir__() -> list[str]:
    # This is how `dg` finds the component.
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            with starting_up():
                # Kept, since Dagster asks many times.
                found = globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
