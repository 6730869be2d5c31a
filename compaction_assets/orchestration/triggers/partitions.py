"""Tell Dagster of a table's partitions, and pick those that are due for a rewrite."""

from collections.abc import Iterable

import dagster as dg

from compaction_assets.orchestration.location import AssetTable
from compaction_assets.planning.plan import PartitionPlan, Plan
from compaction_assets.staging.recovery import Survey

# Each key is a parameter of one query, and SQLite as it usually is built takes 32,766.
_KEYS_AT_ONCE = 10_000


def register(instance: dg.DagsterInstance, table: AssetTable, keys: Iterable[str]) -> int:
    """Add the keys that are new, and count them."""
    # Sorted, as ranges follow this order. Not through a sensor's result, which adds them singly.
    new = sorted(set(keys).difference(instance.get_dynamic_partitions(table.partitions_name)))
    for start in range(0, len(new), _KEYS_AT_ONCE):
        instance.add_dynamic_partitions(table.partitions_name, new[start : start + _KEYS_AT_ONCE])
    return len(new)


def due(plan: Plan, found: Survey) -> list[PartitionPlan]:
    """The fragmented partitions that nobody is rewriting, the worst first."""
    busy = {key for rewrite in found.running for key in rewrite.partitions}
    return [
        part
        for part in sorted(plan.partitions, key=_files_to_rewrite, reverse=True)
        if part.groups and part.key not in busy
    ]


def _files_to_rewrite(part: PartitionPlan) -> int:
    return sum(len(group.locations) for group in part.groups)
