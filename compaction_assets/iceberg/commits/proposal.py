"""Build one attempt's `replace` snapshot from the groups that passed validation."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pyiceberg.table.metadata import TableMetadata, TableMetadataV3
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyroaring import BitMap64

from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.catalog.handle import TableHandle, last_sequence_number
from compaction_assets.iceberg.commits.carry_over import positions_in_outputs
from compaction_assets.iceberg.commits.dangling_deletes import dead_deletes, oldest_data
from compaction_assets.iceberg.commits.head import HeadView, StagedGroup
from compaction_assets.iceberg.commits.new_manifests import Drafts, removals_of
from compaction_assets.iceberg.commits.summary import summarize
from compaction_assets.iceberg.manifests.entries import Entry
from compaction_assets.iceberg.manifests.manifest_list import Manifest, write_manifest_list
from compaction_assets.iceberg.manifests.manifest_writer import NewFile
from compaction_assets.iceberg.partitions import Partitioning


@dataclass(frozen=True, slots=True)
class Accepted:
    group: StagedGroup
    head: HeadView
    late_rows: BitMap64 | None


@dataclass(frozen=True, slots=True)
class Proposal:
    snapshot: Snapshot
    own_files: Sequence[str]
    """The files that this commit wrote and it uses."""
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
    sequence_number = next_sequence_number(metadata)
    drafts.start_attempt(metadata, specs)

    added = [file for item in accepted for file in _outputs(item.group)]
    removed = [
        item.head.data_files[entry.location][0]
        for item in accepted
        for entry in item.group.payload.inputs
    ]
    removals = removals_of(removed)
    written = drafts.adding(added) + drafts.removing(removals, dict(listed), deletes=False)
    ours = [manifest.listed_at(sequence_number) for manifest in written]

    oldest = oldest_data([*ours, *(row for digest, row in listed if digest not in removals)])
    inputs, outputs = {entry.location for entry in removed}, [file.entry for file in added]
    heads = dict.fromkeys(item.head for item in accepted)
    dead = list(
        dict.fromkeys(d for h in heads for d in dead_deletes(h, specs, inputs, outputs, oldest))
    )
    carried = [file for item in accepted for file in _carried_over(item, drafts)]
    dead_removals = removals_of(dead)
    written = drafts.adding(carried) + drafts.removing(dead_removals, dict(listed), deletes=True)
    ours += [manifest.listed_at(sequence_number) for manifest in written]

    replaced = removals.keys() | dead_removals.keys()
    kept = [manifest for digest, manifest in listed if digest not in replaced]
    counts = {"created": len(ours), "kept": len(kept), "replaced": len(replaced)}
    changes_rows = any(item.group.changes_rows for item in accepted)
    # Streaming readers skip a `replace`, trusting it to hold its parent's rows.
    operation = Operation.OVERWRITE if changes_rows else Operation.REPLACE
    new_deletes = [file.entry for file in carried]
    summary = summarize(parent, outputs + new_deletes, removed + dead, counts, left_out, operation)
    proposal = listing(table, drafts, ours, kept, summary, snapshot_id=snapshot_id, attempt=attempt)
    return replace(proposal, own_files=[*proposal.own_files, *(d.location for d in new_deletes)])


def next_sequence_number(metadata: TableMetadata) -> int:
    return last_sequence_number(metadata) + 1 if metadata.format_version > 1 else 0


def listing(
    table: TableHandle,
    drafts: Drafts,
    ours: Sequence[Manifest],
    kept: Sequence[Manifest],
    summary: Summary,
    *,
    snapshot_id: int,
    attempt: int,
) -> Proposal:
    """Write the list of these manifests, and give the snapshot that has it."""
    metadata, parent = table.metadata, table.head
    assert parent is not None
    sequence_number = next_sequence_number(metadata)
    location = drafts.list_location(attempt)
    header = {
        "snapshot-id": str(snapshot_id),
        "parent-snapshot-id": str(parent.snapshot_id),
        "format-version": str(metadata.format_version),
    }
    if metadata.format_version > 1:
        kept = drafts.completed(kept)
        header["sequence-number"] = str(sequence_number)
    rows, row_ids = [*ours, *kept], {}
    if isinstance(metadata, TableMetadataV3):
        first_row_id = metadata.next_row_id or 0
        rows, next_row_id = _with_row_ids(rows, first_row_id)
        row_ids = {"first_row_id": first_row_id, "added_rows": next_row_id - first_row_id}
        header["first-row-id"] = str(first_row_id)
    write_manifest_list(table.io, location, rows, header)
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence_number,
        # Java refuses to load a table whose log runs backwards, as it would behind a fast clock.
        timestamp_ms=max(int(time.time() * 1000), metadata.last_updated_ms),
        manifest_list=location,
        summary=summary,
        schema_id=metadata.current_schema_id,
        **row_ids,
    )
    return Proposal(snapshot, [location, *(row.manifest_path for row in ours)], len(kept))


def _carried_over(item: Accepted, drafts: Drafts) -> Iterator[NewFile]:
    if item.late_rows:
        outputs = [file.entry for file in _outputs(item.group)]
        for found in positions_in_outputs(item.late_rows, item.group.rows.dropped_rows, outputs):
            yield drafts.deleting(*found)


def _with_row_ids(rows: Sequence[Manifest], next_row_id: int) -> tuple[list[Manifest], int]:
    """Give each data manifest that has no range of row ids one, older manifests too."""
    numbered = []
    for row in rows:
        if not row.holds_deletes and row.first_row_id is None:
            row = row._replace(first_row_id=next_row_id)
            next_row_id += (row.added_rows_count or 0) + (row.existing_rows_count or 0)
        numbered.append(row)
    return numbered, next_row_id


def _outputs(group: StagedGroup) -> list[NewFile]:
    spec_id, partition = group.payload.partition_id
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
                sequence_number=group.payload.base_sequence_number,
                snapshot_id=None,
            ),
            (noted := payloads.output_payload(output.payload)).metrics,
            noted.sort_order_id,
        )
        for output in group.rewritten.outputs
    ]
