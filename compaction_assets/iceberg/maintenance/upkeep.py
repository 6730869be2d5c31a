"""What a table's metadata says of its upkeep, beyond the files that a plan sees."""

from dataclasses import dataclass

from compaction_assets.iceberg import properties
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.manifests.manifest_list import read_manifest_list


@dataclass(frozen=True, slots=True, kw_only=True)
class Upkeep:
    snapshots: int = 0
    manifests: int = 0
    small_manifests: int = 0
    deleted_rows: int = 0
    """The rows of its delete files. An equality delete counts once, however many rows it hits."""
    stale_statistics: tuple[str, ...] = ()
    """The steps whose statistics it has, but not for its newest snapshot."""


def upkeep_of(table: TableHandle) -> Upkeep:
    metadata, head = table.metadata, table.head
    if not head:
        return Upkeep(snapshots=len(metadata.snapshots))
    rows = read_manifest_list(table.io, head.manifest_list)
    small_bytes = properties.manifest_target_bytes(metadata.properties) // 2
    covered = {
        "compute_stats": {file.snapshot_id for file in metadata.statistics},
        "compute_partition_stats": {file.snapshot_id for file in metadata.partition_statistics},
    }
    return Upkeep(
        snapshots=len(metadata.snapshots),
        manifests=len(rows),
        small_manifests=sum(row.manifest_length < small_bytes for row in rows),
        deleted_rows=sum(
            (row.added_rows_count or 0) + (row.existing_rows_count or 0)
            for row in rows
            if row.holds_deletes
        ),
        stale_statistics=tuple(
            step for step, ids in covered.items() if ids and head.snapshot_id not in ids
        ),
    )
