"""Keep Dagster's partitions of a table the same as the table's own."""

from collections.abc import Collection, Iterable

import dagster as dg

from compaction_assets.orchestration.specs import AssetTable

# Each key is a parameter of one query, and SQLite as it usually is built takes 32,766.
_KEYS_AT_ONCE = 10_000
# Each takes a query of its own, and a tick is short.
MAX_REMOVALS = 500


def register(instance: dg.DagsterInstance, table: AssetTable, keys: Iterable[str]) -> int:
    """Add the keys that are new, and count them."""
    # Sorted, as ranges follow this order. Not through a sensor's result, which adds them singly.
    new = sorted(set(keys).difference(instance.get_dynamic_partitions(table.partitions_name)))
    for start in range(0, len(new), _KEYS_AT_ONCE):
        instance.add_dynamic_partitions(table.partitions_name, new[start : start + _KEYS_AT_ONCE])
    return len(new)


def keep_only(instance: dg.DagsterInstance, table: AssetTable, keys: Collection[str]) -> int:
    """Remove up to `MAX_REMOVALS` of the other keys, and count them. Their events stay."""
    gone = sorted(set(instance.get_dynamic_partitions(table.partitions_name)).difference(keys))
    for key in gone[:MAX_REMOVALS]:
        instance.delete_dynamic_partition(table.partitions_name, key)
    return min(len(gone), MAX_REMOVALS)
