"""Write the manifests that swap the files of the file groups that passed validation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyiceberg.table.snapshots import Operation
from pyroaring import BitMap64

from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.commits.carry_over import positions_in_outputs
from compaction_assets.iceberg.commits.dangling_deletes import find_dangling
from compaction_assets.iceberg.commits.head import HeadView, StagedGroup
from compaction_assets.iceberg.commits.new_manifests import NewManifests, removals_of
from compaction_assets.iceberg.commits.snapshot_producer import Change, HeadList
from compaction_assets.iceberg.deletes.ages import DeleteAges
from compaction_assets.iceberg.deletes.writing import NewDeletes
from compaction_assets.iceberg.manifests.entries import Entry
from compaction_assets.iceberg.manifests.manifest_list import oldest_data
from compaction_assets.iceberg.manifests.manifest_writer import NewFile


@dataclass(frozen=True, slots=True)
class Accepted:
    group: StagedGroup
    head: HeadView
    late_rows: BitMap64 | None


def swap_files(
    accepted: Sequence[Accepted], head: HeadList, new_manifests: NewManifests, ages: DeleteAges
) -> Change:
    by_digest = dict(head.live)
    added = [file for item in accepted for file in _outputs(item.group)]
    removed = [
        item.head.data_files[entry.location][0]
        for item in accepted
        for entry in item.group.payload.inputs
    ]
    removals = removals_of(removed)
    written = new_manifests.adding(added)
    written += new_manifests.removing(removals, by_digest, deletes=False)

    ours = [manifest.listed_at(head.next_sequence_number) for manifest in written]
    oldest = oldest_data([*ours, *(row for digest, row in head.live if digest not in removals)])
    inputs, outputs = {entry.location for entry in removed}, [file.entry for file in added]
    views = dict.fromkeys(item.head for item in accepted)
    found = (d for view in views for d in find_dangling(view, head.specs, inputs, outputs, oldest))
    dangling = list(dict.fromkeys(found))
    carried = new_manifests.deleting(
        [new for item in accepted for new in _carried_over(item, ages)]
    )
    delete_removals = removals_of(dangling)
    written += new_manifests.adding(carried)
    written += new_manifests.removing(delete_removals, by_digest, deletes=True)

    changes_rows = any(item.group.changes_rows for item in accepted)
    return Change(
        written=written,
        replaced=removals.keys() | delete_removals.keys(),
        added=outputs + [file.entry for file in carried],
        removed=removed + dangling,
        # Streaming readers skip a `replace`, trusting it to hold its parent's rows.
        operation=Operation.OVERWRITE if changes_rows else Operation.REPLACE,
    )


def _carried_over(item: Accepted, ages: DeleteAges) -> Iterator[NewDeletes]:
    if item.late_rows:
        outputs = [file.entry for file in _outputs(item.group)]
        # Whatever files they came in, the rows were still there at the base.
        since_ms = ages.time_of(item.group.payload.base_sequence_number)
        for found in positions_in_outputs(item.late_rows, item.group.rows.dropped_rows, outputs):
            yield NewDeletes(positions=[found], since_ms=since_ms)


def _outputs(group: StagedGroup) -> list[NewFile]:
    files = []
    for output in group.rewritten.outputs:
        payload = payloads.output_payload(output.payload)
        spec_id, partition = group.partition_of(payload)
        entry = Entry(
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
        )
        files.append(NewFile(entry, payload.metrics, payload.sort_order_id))
    return files
