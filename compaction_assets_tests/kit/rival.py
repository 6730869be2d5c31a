"""Another engine that writes to a table, by the table spec and with none of the product's code.

It works on rows (`append`, `delete`), on files (`write`, `commit`), or on the manifest list itself
(`manifest`, `commit_list`), where it is free to commit what no real engine would. Rows are dicts by
field id, with structs flattened.
"""

import json
import os
import secrets
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema, prune_columns
from pyiceberg.table import update
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.types import LongType, NestedField, StringType

from compaction_assets_tests.kit import locations, puffin_files
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.avro_files import (
    DATA,
    DELETED,
    EQUALITY_DELETES,
    EXISTING,
    POSITION_DELETES,
)
from compaction_assets_tests.kit.manifests import added, write_manifest, write_snapshot
from compaction_assets_tests.kit.reference_reader import (
    LAST_UPDATED,
    PATH_FIELD,
    POSITION_FIELD,
    ROW_ID,
    LiveFile,
)

POSITIONS = Schema(
    NestedField(PATH_FIELD, "file_path", StringType(), required=True),
    NestedField(POSITION_FIELD, "pos", LongType(), required=True),
)
_LINEAGE = (
    NestedField(ROW_ID, "_row_id", LongType()),
    NestedField(LAST_UPDATED, "_last_updated_sequence_number", LongType()),
)


class Rival:
    """Works on the catalog's current state. Partition summaries are optional in the spec."""

    def __init__(self, catalog, identifier, branch="main", *, summaries=False) -> None:
        self._catalog, self._identifier, self.branch = catalog, identifier, branch
        self._summaries, self._pinned, self._next_snapshot_id = summaries, None, _new_id()

    @property
    def table(self):
        return self._pinned or self._catalog.load_table(self._identifier)

    @contextmanager
    def pinned(self):
        """Load the table once for the block, whose commit fails if the branch has moved since."""
        outer, self._pinned = self._pinned, self.table
        try:
            yield
        finally:
            self._pinned = outer

    @property
    def head(self) -> Snapshot | None:
        return self.table.metadata.snapshot_by_name(self.branch)

    def manifests(self) -> list[dict]:
        return reader.manifests(self.head)

    def live(self) -> list[LiveFile]:
        return reader.live_files(self.head)

    def append(self, *files: list[dict], merge_manifests=False) -> Snapshot:
        new = [file for rows in files for file in self._write_rows(rows)]
        return self.commit("append", new, merge_manifests=merge_manifests)

    def delete(self, condition, replacements=()) -> Snapshot:
        """Copy on write. With `replacements` it is an overwrite."""
        new, removed = self._write_rows(replacements), []
        for file, rows in reader.scan(self.head):
            if any(map(condition, rows.values())):
                removed.append(file)
                new += self._write_rows([row for row in rows.values() if not condition(row)])
        return self.commit("overwrite" if new else "delete", new, removed)

    def delete_by_position(self, condition, *, file_scoped=False) -> Snapshot:
        """On version 3 it writes vectors, which take in the deletes that they replace."""
        hits = [
            (file, {position for position, row in rows.items() if condition(row)})
            for file, rows in reader.scan(self.head)
        ]
        hits, replaced = [hit for hit in hits if hit[1]], []
        if file_scoped or self.table.metadata.format_version > 2:
            live, paths = self.live(), {file.location for file, _ in hits}
            hits = [(file, new | reader.deleted_positions(file, live)) for file, new in hits]
            replaced = [file for file in live if file.referenced in paths]
        return self.commit("delete", self.position_deletes(hits, file_scoped), replaced)

    def delete_by_equality(self, key: dict, replacements=(), *, beside=None, age=None) -> Snapshot:
        """In the partition of the file `beside`, or else everywhere. `age` backdates it."""
        delete = replace(self.equality_deletes([key], beside), sequence_number=age)
        return self.commit("overwrite", [delete, *self._write_rows(replacements)])

    def rewrite_deletes(self, *, file_scoped=False) -> Snapshot:
        """Write the position deletes again, as old as they were and without dangling ones."""
        live = self.live()
        old = [file for file in live if file.content == POSITION_DELETES]
        hits = [(f, reader.deleted_positions(f, old)) for f in live if f.content == DATA]
        age = max((file.sequence_number for file in old), default=None)
        new = self.position_deletes([hit for hit in hits if hit[1]], file_scoped)
        return self.commit("replace", [replace(file, sequence_number=age) for file in new], old)

    def position_deletes(self, hits, file_scoped=False) -> list[LiveFile]:
        """Delete files for these (data file, positions), not yet committed."""
        if hits and self.table.metadata.format_version > 2:
            return self._vectors(hits)
        by_scope = defaultdict(list)
        for file, positions in sorted(hits, key=lambda hit: hit[0].location):
            by_scope[file.spec_id, file.partition, file.location if file_scoped else None] += [
                {PATH_FIELD: file.location, POSITION_FIELD: at} for at in sorted(positions)
            ]
        return [
            self.write(rows, POSITIONS, *where, POSITION_DELETES, referenced_data_file=only)
            for (*where, only), rows in by_scope.items()
        ]

    def equality_deletes(self, keys: list[dict], beside=None) -> LiveFile:
        """Not yet committed. A global one needs the table to have an unpartitioned spec."""
        metadata = self.table.metadata
        if beside:
            where = beside.spec_id, beside.partition
        else:
            where = next(spec.spec_id for spec in metadata.partition_specs if not spec.fields), ()
        schema = prune_columns(metadata.schema(), set(keys[0]), select_full_types=False)
        return self.write(keys, schema, *where, EQUALITY_DELETES, equality_ids=list(keys[0]))

    def compact(self, paths) -> Snapshot:
        chosen = [item for item in reader.scan(self.head) if item[0].location in paths]
        new = self._write_rows([row for _, rows in chosen for row in rows.values()])
        return self.commit("replace", new, [file for file, _ in chosen])

    def rewrite_manifests(self) -> Snapshot:
        return self.commit("replace", merge_manifests=True)

    def point_at(self, snapshot_id: int) -> None:
        """Roll the branch back or forward, or create it."""
        self.change(self._move_to(snapshot_id))

    def expire(self, snapshot_ids) -> None:
        """Remove snapshots, and erase the files that only they need."""
        snapshots = self.table.metadata.snapshots
        needs = {snapshot.snapshot_id: reader.needed_locations(snapshot) for snapshot in snapshots}
        freed = set().union(*(needs.pop(id) for id in snapshot_ids)).difference(*needs.values())
        self.change(update.RemoveSnapshotsUpdate(snapshot_ids=list(snapshot_ids)))
        for location in freed:
            os.remove(locations.path_of(location))

    def forget_history(self) -> None:
        """Remove every snapshot that no ref points at, and erase nothing."""
        metadata = self.table.metadata
        heads = {ref.snapshot_id for ref in metadata.refs.values()}
        others = [s.snapshot_id for s in metadata.snapshots if s.snapshot_id not in heads]
        self.change(update.RemoveSnapshotsUpdate(snapshot_ids=others))

    def change(self, *updates, given=()) -> None:
        self._catalog.commit_table(self.table, given, updates)

    def edit_metadata(self, edit) -> None:
        """Change the metadata's JSON in place, for what no update can do."""
        path = Path(locations.path_of(self.table.metadata_location))
        edit(document := json.loads(path.read_text()))
        path.write_text(json.dumps(document))

    def write(self, rows, schema: Schema, spec_id, partition, content=DATA, **more) -> LiveFile:
        """One Parquet file."""
        location = locations.new_location(self.table.metadata, "data", ".parquet")
        nested = [_nested(schema.fields, row) for row in rows]
        pq.write_table(
            pa.Table.from_pylist(nested, schema_to_pyarrow(schema)), locations.path_of(location)
        )
        return self.describe(location, spec_id, partition, content, record_count=len(rows), **more)

    def write_data(self, rows, spec_id, partition) -> LiveFile:
        lineage = _LINEAGE if any(ROW_ID in row for row in rows) else ()
        return self.write(rows, Schema(*self.table.schema().fields, *lineage), spec_id, partition)

    def describe(self, location, spec_id, partition, content, **more) -> LiveFile:
        names = [field.name for field in self.table.metadata.specs()[spec_id].fields]
        data_file = {
            "content": content,
            "file_path": location,
            "file_format": location.rpartition(".")[2].upper(),
            "partition": dict(zip(names, partition, strict=True)),
            "file_size_in_bytes": os.path.getsize(locations.path_of(location)),
            **more,
        }
        return LiveFile("", spec_id, None, None, None, data_file)

    def commit(self, operation, new=(), removed=(), *, merge_manifests=False) -> Snapshot:
        """Rewrites the manifests that lose a file, and drops those with no live one."""
        with self.pinned():
            live, gone = self.live(), {file.location for file in removed}
            removed = [*removed, *(f for f in live if f.is_vector and f.referenced in gone)]
            replaced = {file.manifest for file in (live if merge_manifests else removed)}
            stamp = {"snapshot_id": self._next_snapshot_id}
            entries = [added(file, **stamp) for file in new] + [
                (DELETED, replace(file, **stamp)) if file in removed else (EXISTING, file)
                for file in live
                if file.manifest in replaced
            ]
            by_kind = defaultdict(list)
            for status, file in entries:
                by_kind[file.spec_id, file.content != DATA].append((status, file))
            kept = {file.manifest for file in live} - replaced
            rows = [self.manifest(members) for members in by_kind.values()]
            rows += [row for row in self.manifests() if row["manifest_path"] in kept]
            return self.commit_list(rows, operation)

    def replace(self, paths, *new: LiveFile, operation="overwrite") -> Snapshot:
        return self.commit(operation, new, [file for file in self.live() if file.location in paths])

    def add(self, *files: LiveFile, **options) -> Snapshot:
        """A fast append of data files, or of delete files. It reads and drops no manifest."""
        operation = "delete" if files[0].content else "append"
        return self.add_manifest([added(file) for file in files], operation, **options)

    def add_manifest(self, entries, operation="append", **options) -> Snapshot:
        with self.pinned():
            row = self.manifest(entries, **options)
            return self.commit_list([row, *self.manifests()], operation)

    def stream(self, manifests: list[list[LiveFile]], *, snapshot_each=False) -> None:
        """Many fast appends, in one request to the catalog."""
        with self.pinned():
            rows, snapshots = self.manifests(), [self.head]
            last = self.table.metadata.next_sequence_number() - 1
            for position, files in enumerate(manifests, 1):
                rows.insert(0, self.manifest([added(file) for file in files]))
                if snapshot_each or position == len(manifests):
                    number = last + len(snapshots)
                    snapshots.append(self._snapshot(rows, snapshots[-1], number, "append"))
            self._publish(snapshots[1:])

    def manifest(self, entries, avro_options=None, **overrides) -> dict:
        """Write one for the next snapshot. Returns its row, in which `overrides` may lie."""
        options = {"summaries": self._summaries, **(avro_options or {})}
        row = write_manifest(self.table.metadata, self._next_snapshot_id, entries, **options)
        return row | overrides

    def commit_list(self, rows: list[dict], operation="append") -> Snapshot:
        """Make these rows the branch's whole list."""
        with self.pinned():
            number = self.table.metadata.next_sequence_number()
            self._publish([snapshot := self._snapshot(rows, self.head, number, operation)])
        return snapshot

    def _snapshot(self, rows, parent, number: int, operation: str) -> Snapshot:
        id, self._next_snapshot_id = self._next_snapshot_id, _new_id()
        return write_snapshot(self.table.metadata, id, rows, parent, number, operation)

    def _publish(self, snapshots: list[Snapshot]) -> None:
        base = snapshots[0].parent_snapshot_id
        self.change(
            *(update.AddSnapshotUpdate(snapshot=snapshot) for snapshot in snapshots),
            self._move_to(snapshots[-1].snapshot_id),
            given=(update.AssertRefSnapshotId(ref=self.branch, snapshot_id=base),),
        )

    def _move_to(self, snapshot_id: int):
        return update.SetSnapshotRefUpdate(
            ref_name=self.branch, type="branch", snapshot_id=snapshot_id
        )

    def _vectors(self, hits) -> list[LiveFile]:
        location = locations.new_location(self.table.metadata, "data", ".puffin")
        content, entries = puffin_files.encode({file.location: at for file, at in hits})
        with open(locations.path_of(location), "wb") as stream:
            stream.write(content)
        return [
            self.describe(location, file.spec_id, file.partition, POSITION_DELETES, **fields)
            for (file, _), fields in zip(hits, entries, strict=True)
        ]

    def _write_rows(self, rows) -> list[LiveFile]:
        metadata = self.table.metadata
        spec_id, by_partition = metadata.default_spec_id, defaultdict(list)
        for row in rows:
            by_partition[partition_of(metadata, spec_id, row)].append(row)
        return [
            self.write_data(rows, spec_id, partition) for partition, rows in by_partition.items()
        ]


def partition_of(metadata, spec_id: int, row: dict) -> tuple:
    schema = metadata.schema()
    return tuple(
        field.transform.transform(schema.find_type(field.source_id))(row.get(field.source_id))
        for field in metadata.specs()[spec_id].fields
    )


def _nested(fields, row: dict) -> dict:
    """A struct is null if the row has none of its fields."""
    values = {}
    for field in fields:
        if field.field_type.is_struct:
            values[field.name] = _nested(field.field_type.fields, row) or None
        elif field.field_id in row:
            values[field.name] = row[field.field_id]
    return values


def _new_id() -> int:
    return secrets.randbits(62) + 1
