"""Build one attempt's `replace` snapshot from the groups that passed validation."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pyiceberg.table.snapshots import Snapshot

from compaction_assets.iceberg import notes
from compaction_assets.iceberg.drafts import Drafts, removals_of
from compaction_assets.iceberg.entries import Entry
from compaction_assets.iceberg.handle import TableHandle, last_sequence_number
from compaction_assets.iceberg.head import HeadView, StagedGroup
from compaction_assets.iceberg.manifest_list import Manifest, write_manifest_list
from compaction_assets.iceberg.manifest_writer import NewFile
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.summary import summarize


@dataclass(frozen=True, slots=True)
class Accepted:
    group: StagedGroup
    head: HeadView


@dataclass(frozen=True, slots=True)
class Proposal:
    snapshot: Snapshot
    own_files: Sequence[str]
    """The metadata files that we wrote and it uses."""
    manifests_reused: int


def propose(
    table: TableHandle,
    specs: Mapping[int, Partitioning],
    listed: Sequence[tuple[str, Manifest]],
    accepted: Sequence[Accepted],
    left_out: Mapping[str, Collection[int]],
    drafts: Drafts,
    *,
    snapshot_id: int,
    attempt: int,
) -> Proposal:
    metadata, parent = table.metadata, table.head
    assert parent is not None
    sequence_number = last_sequence_number(metadata) + 1 if metadata.format_version > 1 else 0
    drafts.start_attempt(metadata, specs)

    added = [file for item in accepted for file in _outputs(item.group)]
    removed = [
        item.head.data_files[entry.location][0]
        for item in accepted
        for entry in item.group.notes.inputs
    ]
    removals = removals_of(removed)
    written = drafts.adding(added) + drafts.removing(removals, dict(listed), deletes=False)
    kept = [manifest for digest, manifest in listed if digest not in removals]
    if metadata.format_version > 1:
        kept = drafts.completed(kept)

    location = drafts.list_location(attempt)
    header = {
        "snapshot-id": str(snapshot_id),
        "parent-snapshot-id": str(parent.snapshot_id),
        "format-version": str(metadata.format_version),
    }
    if metadata.format_version > 1:
        header["sequence-number"] = str(sequence_number)
    ours = [manifest.listed_at(sequence_number) for manifest in written]
    write_manifest_list(table.io, location, ours + kept, header)

    counts = {"created": len(ours), "kept": len(kept), "replaced": len(removals)}
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence_number,
        # Java refuses to load a table whose log runs backwards, as it would behind a fast clock.
        timestamp_ms=max(int(time.time() * 1000), metadata.last_updated_ms),
        manifest_list=location,
        summary=summarize(parent, [file.entry for file in added], removed, counts, left_out),
        schema_id=metadata.current_schema_id,
    )
    return Proposal(snapshot, [location, *(manifest.manifest_path for manifest in ours)], len(kept))


def _outputs(group: StagedGroup) -> list[NewFile]:
    spec_id, partition = group.notes.partition_id
    return [
        NewFile(
            Entry(
                manifest="",
                location=output.location,
                size_bytes=output.size_bytes,
                rows=output.rows,
                spec_id=spec_id,
                partition=partition,
                # Newer, and they would escape equality deletes made since. Older, and they would
                # meet the deletes that were already applied, losing rows inserted again.
                sequence_number=group.notes.base_sequence_number,
                snapshot_id=None,
            ),
            notes.output_notes(output.notes).metrics,
        )
        for output in group.rewritten.outputs
    ]
