"""Refuse to repartition under a writer whose deletes would miss the moved rows.

A streaming job keeps the spec that it started with, and an equality delete reaches only its own
partition. No validation can see the deletes that the job has yet to send.
"""

import time
from collections.abc import Iterable, Mapping, Sequence

from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from compaction_assets.errors import UnsupportedTableError
from compaction_assets.iceberg.commits.history import lineage_of
from compaction_assets.iceberg.commits.summary import REWRITES, counter, is_append, properties_of
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry, fetch_manifests
from compaction_assets.iceberg.manifests.manifest_list import Manifest, read_manifest_list
from compaction_assets.iceberg.partitions import Partitioning

_WRITER_STOPPED_MS = 86_400_000


def refuse_writer_in_old_spec(delete: Entry | None) -> None:
    if delete:
        raise UnsupportedTableError(
            "repartition is refused: the newest equality deletes, such as "
            f"{delete.location}, are in the old partition spec {delete.spec_id}, so their "
            "writer's next ones would miss the moved rows. Nothing was changed. Restart the "
            "writer, and wait for its first delete. If it has stopped for good, compact with "
            "delete_file_threshold 1, and then expire the snapshots or wait a day."
        )


def newest_delete_in_old_spec(
    io: FileIO,
    metadata: TableMetadata,
    specs: Mapping[int, Partitioning],
    head: Snapshot,
    manifests: Sequence[Manifest],
) -> Entry | None:
    """One of the newest equality deletes, if they show a writer in an old partitioned spec."""
    found = _equalities(io, specs, manifests)
    live = max((delete.sequence_number for delete in found), default=0)
    since_ms = time.time() * 1000 - _WRITER_STOPPED_MS
    # Compaction takes equality deletes out of the table, while their writer goes on.
    for snapshot in lineage_of(metadata, head.snapshot_id).values():
        if (
            not snapshot
            or snapshot.timestamp_ms < since_ms
            or (snapshot.sequence_number or 0) <= live
        ):
            break
        if _may_add_equalities(snapshot):
            listed = read_manifest_list(io, snapshot.manifest_list)
            own = (row for row in listed if row.added_snapshot_id == snapshot.snapshot_id)
            if added := [
                d for d in _equalities(io, specs, own) if d.snapshot_id == snapshot.snapshot_id
            ]:
                found += added
                break
    newest = max((delete.sequence_number for delete in found), default=0)
    for delete in found:
        is_old = delete.spec_id != metadata.default_spec_id
        if (
            delete.sequence_number == newest
            and is_old
            and not specs[delete.spec_id].is_unpartitioned
        ):
            return delete
    return None


def _may_add_equalities(snapshot: Snapshot) -> bool:
    if is_append(snapshot) or REWRITES in properties_of(snapshot):
        return False
    has_counters = counter(snapshot, "total-equality-deletes") is not None
    return not has_counters or bool(counter(snapshot, "added-equality-deletes"))


def _equalities(
    io: FileIO, specs: Mapping[int, Partitioning], manifests: Iterable[Manifest]
) -> list[Entry]:
    return [
        stored.entry
        for file in fetch_manifests(io, [row for row in manifests if row.holds_deletes])
        for stored in file.live_entries(specs[file.manifest.partition_spec_id])
        if stored.entry.content == EQUALITY_DELETES
    ]
