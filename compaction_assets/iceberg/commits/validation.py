"""Decide whether a rewritten file group may still be committed. Writes nothing.

It compares the head's state with the base's, so it needs no history and trusts no snapshot's
label. A file group may commit when:

1. every input is live exactly once, and is the entry that it was at the base;
2. every delete that applied to an input at the base still does;
3. no other position delete file or deletion vector names an input;
4. every other equality delete that applies to an input is newer than the base, and so will apply
   to the outputs too.

Rules 2 and 3 have one exception. Position deletes may change if all that were applied still hold,
and the rewrite kept its rows in order: the commit then carries the new ones over to the outputs.
Equality deletes may go if every row that the rewrite dropped is deleted by position by now.

Rows that move to another spec leave the reach of some equality deletes, and enter that of others.
So rule 4 holds for them only if every such delete since the base is for the whole table.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pyiceberg.table.metadata import TableMetadata
from pyroaring import BitMap64

from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.commits.head import HeadView, StagedGroup
from compaction_assets.iceberg.deletes.delete_index import with_two_vectors
from compaction_assets.iceberg.deletes.position_deletes import is_readable
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry
from compaction_assets.iceberg.partitions import partitionings


@dataclass(frozen=True, slots=True)
class Judgement:
    conflict: str | None = None
    """Why the group cannot be committed."""
    late_rows: BitMap64 | None = None
    """Rows of its inputs that are in its outputs, and have been deleted by position since."""


def judge(group: StagedGroup, head: HeadView, metadata: TableMetadata) -> Judgement:
    applying = head.delete_index.applying_to(group.payload.inputs)
    before = {delete.anywhere for delete in group.payload.deletes}
    now = {delete.anywhere for delete in applying}
    undone, late = sorted(before - now, key=_by_location), sorted(now - before, key=_by_location)
    positions = [delete for delete in applying if delete.content != EQUALITY_DELETES]
    # ORC and Avro deletes that the rewrite has applied need no reading while nothing has changed.
    is_reread = bool(undone) or any(delete.content != EQUALITY_DELETES for delete in late)
    if conflict := (
        _table_changed(group, metadata)
        or inputs_changed(group, head)
        or _path_reused(group, head)
        or _deleted_during_deduplication(group, [*late, *undone], head)
        or deletes_after_moving(group, head)
        or positions_uncertain(positions if is_reread else [d for d in positions if d.is_vector])
        or deletes_undone(group, undone, late, positions, head)
        or late_equality_deletes(group, late, metadata)
    ):
        return Judgement(conflict)
    return late_position_deletes(group, [*late, *undone], positions, head) or Judgement()


def landed_in(group: StagedGroup, head: HeadView) -> int | None:
    """The snapshot that swapped the group's files, if the head shows that one did."""
    outputs = [head.data_files.get(output.location) for output in group.rewritten.outputs]
    if any(entry.location in head.data_files for entry in group.payload.inputs):
        return None
    return next((entries[0].snapshot_id for entries in outputs if entries), None)


def inputs_changed(group: StagedGroup, head: HeadView) -> str | None:
    for planned in group.payload.inputs:
        live = head.data_files.get(planned.location, ())
        if not live:
            return f"another commit removed its input {planned.location}"
        if len(live) > 1:
            return f"another commit added its input {planned.location} a second time"
        if live[0] != planned and live[0].anywhere != planned.anywhere:
            return f"another commit replaced or renumbered its input {planned.location}"
    return None


def deletes_undone(
    group: StagedGroup,
    undone: Sequence[Entry],
    late: Sequence[Entry],
    positions: Sequence[Entry],
    head: HeadView,
) -> str | None:
    for delete in undone:
        # One that was converted has left positions in its place.
        if delete.content == EQUALITY_DELETES:
            if group.rows.dropped_rows - head.positions(group, positions):
                return _undone(delete)
            break
    # A new vector hides position delete files, even those that still apply to other inputs.
    vectors = [delete for delete in late if delete.is_vector]
    if (undone or vectors) and group.rows.dropped_by_position - head.positions(group, positions):
        if undone:
            return _undone(undone[0])
        return f"a new deletion vector in {vectors[0].location} brings deleted rows back"
    return None


def late_position_deletes(
    group: StagedGroup, changed: Sequence[Entry], positions: Sequence[Entry], head: HeadView
) -> Judgement | None:
    changed = [delete for delete in changed if delete.content != EQUALITY_DELETES]
    if not changed:
        return None
    rows = group.rows
    late_rows = head.positions(group, positions) - rows.dropped_rows
    if late_rows and not rows.in_order:
        return Judgement(f"the new delete file {changed[0].location} deletes rows of its inputs")
    return Judgement(late_rows=late_rows)


def late_equality_deletes(
    group: StagedGroup, late: Sequence[Entry], metadata: TableMetadata
) -> str | None:
    deletes = [delete for delete in late if delete.content == EQUALITY_DELETES]
    if not deletes:
        return None
    written_with = [
        metadata.schema_by_id(payloads.output_payload(output.payload).schema_id)
        for output in group.rewritten.outputs[:1]
    ]
    for delete in deletes:
        if delete.sequence_number <= group.payload.base_sequence_number:
            return f"the new delete file {delete.location} would miss the rewritten rows"
        for schema in written_with:
            # A column added since is missing from inputs and outputs alike; a dropped one is not.
            if schema is None or not (schema.field_ids | metadata.schema().field_ids).issuperset(
                delete.equality_ids
            ):
                return f"the delete file {delete.location} compares a column that was dropped"
    return None


def deletes_after_moving(group: StagedGroup, head: HeadView) -> str | None:
    if not (new_spec := group.payload.new_spec):
        return None
    outputs = (payloads.output_payload(output.payload) for output in group.rewritten.outputs)
    touched = {*map(group.partition_of, outputs), *group.payload.partition_ids}
    for delete in sorted(
        set(head.deletes) - set(head.delete_index.global_deletes), key=_by_location
    ):
        is_late = delete.sequence_number > group.payload.base_sequence_number
        # One in any old partition shows a writer whose next deletes would miss the moved rows.
        matters = delete.partition_id in touched or delete.spec_id != new_spec[0]
        if delete.content == EQUALITY_DELETES and is_late and matters:
            return f"the equality delete file {delete.location} landed while rows were moved"
    return None


def _deleted_during_deduplication(
    group: StagedGroup, on_inputs: Sequence[Entry], head: HeadView
) -> str | None:
    # With the latest row of a key deleted, one that we dropped should have stayed.
    if group.changes_rows and (
        changed := {*on_inputs, *head.changed_deletes(group.payload.partition_id)}
    ):
        location = min(map(_by_location, changed))
        return f"the delete file {location} was added or removed during deduplication"
    return None


def positions_uncertain(positions: Sequence[Entry]) -> str | None:
    for delete in positions:
        if not is_readable(delete):
            return f"the unreadable delete file {delete.location} may delete rows of its inputs"
    location = with_two_vectors(positions)
    return f"its input {location} has two deletion vectors" if location else None


def _table_changed(group: StagedGroup, metadata: TableMetadata) -> str | None:
    if group.payload.format_version < 3 <= metadata.format_version:
        return "the table was upgraded to format version 3, and the new files lack row ids"
    if new_spec := group.payload.new_spec:
        # Writers send their equality deletes in the current spec, and would miss the rows.
        if partitionings(metadata)[metadata.default_spec_id].identity != new_spec:
            return "the partition spec that its rows moved to is no longer the table's"
    elif all(spec.spec_id != group.payload.partition_id[0] for spec in metadata.partition_specs):
        return "its partition spec was removed"
    return None


def _path_reused(group: StagedGroup, head: HeadView) -> str | None:
    for output in group.rewritten.outputs:
        if output.location in head.data_files:
            return f"another commit added its output {output.location}"
    for delete in group.payload.deletes:
        if delete.location in head.data_files:
            return f"another commit added the delete file {delete.location} as data"
    return None


def _undone(delete: Entry) -> str:
    return f"the delete file {delete.location} no longer applies, but the rewrite dropped its rows"


def _by_location(entry: Entry) -> str:
    return entry.location
