"""Questions about what happened to a table between two loads of it."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.catalog.handle import TableHandle, last_sequence_number
from compaction_assets.iceberg.commits.summary import REWRITES, is_append, properties_of
from compaction_assets.iceberg.manifests.entries import fetch_manifests
from compaction_assets.iceberg.manifests.manifest_list import Manifest, read_manifest_list
from compaction_assets.iceberg.partitions import partitionings
from compaction_assets.storage import concurrently


def beyond_appends(
    before: payloads.SharedPayload, table: TableHandle, listed: Sequence[tuple[str, Manifest]]
) -> Iterator[str]:
    """What other writers did since `before`, plain appends aside. Only for the report."""
    metadata, changed = table.metadata, "existing files were removed or moved to other manifests"
    if metadata.format_version != before.format_version:
        yield "the table was upgraded to a newer format version"
    line = lineage_of(metadata, table.head.snapshot_id if table.head else None)
    newer = [s for s in _maybe_newer(metadata, before) if s.snapshot_id in line]
    # Such as the earlier commit batches of this run.
    ours = {s.snapshot_id for s in newer if properties_of(s).get(REWRITES)}
    others_only_appended = before.base_snapshot_id in line and all(
        is_append(s) for s in newer if s.snapshot_id not in ours
    )
    if before.manifests - {digest for digest, _ in listed} and not (ours and others_only_appended):
        yield changed
    for digest, manifest in listed:
        if digest in before.manifests or manifest.added_snapshot_id in ours:
            continue
        if manifest.holds_deletes:
            yield "delete files were added or changed"
        elif manifest.existing_files_count != 0 or manifest.deleted_files_count != 0:
            yield changed
        elif metadata.format_version > 1 and (
            min(manifest.sequence_number, manifest.min_sequence_number)
            <= before.last_sequence_number
        ):
            yield "older data was added again in new files or manifests, as a compaction does"


def is_unbroken(before: payloads.SharedPayload, table: TableHandle) -> bool:
    """Whether the branch only moved forward since `before`, with every commit still retained."""
    metadata, head = table.metadata, table.head
    if _has_sequence_gap(before, metadata):
        return False
    return head is not None and before.base_snapshot_id in lineage_of(metadata, head.snapshot_id)


def may_have_lost_snapshots(before: payloads.SharedPayload, metadata: TableMetadata) -> bool:
    """Whether a snapshot may have come and gone since `before`."""
    if before.format_version > 1:
        return _has_sequence_gap(before, metadata)
    # Version 1 has no sequence numbers. Coming and going takes two versions of the metadata.
    base = metadata.snapshot_by_id(before.base_snapshot_id or -1)
    times = [*(entry.timestamp_ms for entry in metadata.metadata_log), metadata.last_updated_ms]
    if base is None or times[0] > base.timestamp_ms:
        return True
    later = sorted(time for time in times if time > base.timestamp_ms)
    newer = (s.timestamp_ms for s in metadata.snapshots if s.timestamp_ms > base.timestamp_ms)
    # One version can bring several snapshots, so it is the versions that are counted.
    with_snapshots = {bisect_left(later, time) for time in newer} - {len(later)}
    return len(later) - len(with_snapshots) >= 2


def only_gained_snapshots(before: Table, now: TableMetadata) -> bool:
    """Whether each version of the metadata since `before` added a snapshot that is still there.

    Version 1 has no sequence numbers, whose gaps would give away a snapshot that came and went.
    """
    log = [entry.metadata_file for entry in now.metadata_log]
    if before.metadata_location not in log:
        return now == before.metadata
    known = {snapshot.snapshot_id for snapshot in before.metadata.snapshots}
    gained = sum(snapshot.snapshot_id not in known for snapshot in now.snapshots)
    return gained >= len(log) - log.index(before.metadata_location)


def has_side_lines(since: payloads.SharedPayload, table: TableHandle) -> bool:
    """Whether a snapshot that may be newer than `since` is no ancestor of the head."""
    ancestors = lineage_of(table.metadata, table.head.snapshot_id if table.head else None)
    return any(s.snapshot_id not in ancestors for s in _maybe_newer(table.metadata, since))


def held_locations(
    table: TableHandle, since: payloads.SharedPayload, locations: Collection[str]
) -> set[str]:
    """Which of these files, all written after `since`, any retained snapshot holds, or may."""
    metadata, wanted = table.metadata, set(locations)
    if table.hides_snapshots and not (metadata.format_version > 1 and is_unbroken(since, table)):
        return wanted
    lists = [snapshot.manifest_list for snapshot in _maybe_newer(metadata, since)]
    manifests = {
        manifest.manifest_path: manifest
        for rows in concurrently(lambda location: read_manifest_list(table.io, location), lists, 8)
        for manifest in rows
        if manifest.may_have_live_entries and manifest.digest not in since.manifests
    }
    specs = partitionings(metadata)
    return {
        stored.entry.location
        for file in fetch_manifests(table.io, list(manifests.values()))
        for stored in file.live_entries(specs[file.manifest.partition_spec_id])
        if stored.entry.location in wanted
    }


def _has_sequence_gap(before: payloads.SharedPayload, metadata: TableMetadata) -> bool:
    newer = sum((s.sequence_number or 0) > before.last_sequence_number for s in metadata.snapshots)
    return newer != last_sequence_number(metadata) - before.last_sequence_number


def _maybe_newer(metadata: TableMetadata, since: payloads.SharedPayload) -> list[Snapshot]:
    older = lineage_of(metadata, since.base_snapshot_id)
    return [
        snapshot
        for snapshot in metadata.snapshots
        if snapshot.snapshot_id not in older
        and not 0 < (snapshot.sequence_number or 0) <= since.last_sequence_number
    ]


def lineage_of(metadata: TableMetadata, snapshot_id: int | None) -> dict[int, Snapshot | None]:
    """A snapshot and its ancestors, newest first. The last is None if it has expired."""
    snapshots = {snapshot.snapshot_id: snapshot for snapshot in metadata.snapshots}
    lineage: dict[int, Snapshot | None] = {}
    while snapshot_id is not None and snapshot_id not in lineage:
        lineage[snapshot_id] = snapshot = snapshots.get(snapshot_id)
        snapshot_id = snapshot.parent_snapshot_id if snapshot else None
    return lineage
