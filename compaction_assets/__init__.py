"""Compact Apache Iceberg tables from Dagster, the command line or Python.

Names load on first use, so that the command line never imports Dagster.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from compaction_assets.errors import (
    CommitConflictError,
    CommitOutcomeUnknownError,
    CompactionError,
    InvalidPolicyError,
    UnsupportedTableError,
)

if TYPE_CHECKING:
    from compaction_assets.orchestration import compaction_definitions
    from compaction_assets.pipeline.api import compact, plan, prepare
    from compaction_assets.policy import Policy

__all__ = [
    "CommitConflictError",
    "CommitOutcomeUnknownError",
    "CompactionError",
    "InvalidPolicyError",
    "Policy",
    "UnsupportedTableError",
    "compact",
    "compaction_definitions",
    "plan",
    "prepare",
]

_MODULES = {
    "Policy": "policy",
    "compact": "pipeline.api",
    "compaction_definitions": "orchestration",
    "plan": "pipeline.api",
    "prepare": "pipeline.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
