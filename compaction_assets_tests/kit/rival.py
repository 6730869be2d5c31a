"""Another engine that writes to a table, by the table spec and with none of the product's code.

Rows are dicts by field id, with structs flattened. Every change is a few files from `write`, handed
to `commit`.
"""

import json
import os
import secrets
import time
import uuid
from collections import defaultdict
from dataclasses import replace
from functools import cache

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema, prune_columns
from pyiceberg.table import update
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.types import LongType, NestedField, StringType

from compaction_assets_tests.kit import puffin_files
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.reference_reader import (
    ADDED,
    DATA,
    DELETED,
    EQUALITY_DELETES,
    EXISTING,
    LAST_UPDATED,
    PATH_FIELD,
    POSITION_DELETES,
    POSITION_FIELD,
    ROW_ID,
    LiveFile,
    path_of,
)

_POSITIONS = Schema(
    NestedField(PATH_FIELD, "file_path", StringType(), required=True),
    NestedField(POSITION_FIELD, "pos", LongType(), required=True),
)
_LINEAGE = (
    NestedField(ROW_ID, "_row_id", LongType()),
    NestedField(LAST_UPDATED, "_last_updated_sequence_number", LongType()),
)


class Rival:
    """Works on the catalog's current state, and assumes that nobody commits during one call."""

    def __init__(self, catalog, identifier, branch="main") -> None:
        self._catalog, self._identifier, self.branch = catalog, identifier, branch

    @property
    def table(self):
        return self._catalog.load_table(self._identifier)

    @property
    def head(self) -> Snapshot | None:
        return self.table.metadata.snapshot_by_name(self.branch)

    def append(self, *files: list[dict], merge_manifests=False) -> Snapshot:
        added = [file for rows in files for file in self._write_rows(rows)]
        return self.commit("append", added, merge_manifests=merge_manifests)

    def delete(self, condition, replacements=()) -> Snapshot:
        """Copy on write. With `replacements` it is an overwrite."""
        added, removed = self._write_rows(replacements), []
        for file, rows in reader.scan(self.head):
            if any(map(condition, rows.values())):
                removed.append(file)
                added += self._write_rows([row for row in rows.values() if not condition(row)])
        return self.commit("overwrite" if added else "delete", added, removed)

    def delete_by_position(self, condition, *, file_scoped=False) -> Snapshot:
        """On version 3 it writes vectors, which take in the deletes that they replace."""
        hits = [
            (file, {position for position, row in rows.items() if condition(row)})
            for file, rows in reader.scan(self.head)
        ]
        hits, replaced = [hit for hit in hits if hit[1]], []
        if file_scoped or self.table.metadata.format_version > 2:
            live, locations = reader.live_files(self.head), {file.location for file, _ in hits}
            hits = [(file, new | reader.deleted_positions(file, live)) for file, new in hits]
            replaced = [file for file in live if file.referenced in locations]
        return self.commit("delete", self.position_deletes(hits, file_scoped), replaced)

    def delete_by_equality(self, key: dict, replacements=(), *, beside=None, age=None) -> Snapshot:
        """In the partition of the file `beside`, or else everywhere. `age` backdates it."""
        delete = replace(self.equality_deletes([key], beside), sequence_number=age)
        return self.commit("overwrite", [delete, *self._write_rows(replacements)])

    def rewrite_deletes(self, *, file_scoped=False) -> Snapshot:
        """Write the position deletes again, as old as they were and without dangling ones."""
        live = reader.live_files(self.head)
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
            self.write(rows, _POSITIONS, *where, POSITION_DELETES, referenced_data_file=only)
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

    def compact(self, locations) -> Snapshot:
        chosen = [item for item in reader.scan(self.head) if item[0].location in locations]
        added = self._write_rows([row for _, rows in chosen for row in rows.values()])
        return self.commit("replace", added, [file for file, _ in chosen])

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
            os.remove(path_of(location))

    def change(self, *updates) -> None:
        self._catalog.commit_table(self.table, (), updates)

    def write(self, rows, schema: Schema, spec_id, partition, content=DATA, **more) -> LiveFile:
        """One Parquet file."""
        location = _new_location(self.table.metadata, "data", "parquet")
        nested = [_nested(schema.fields, row) for row in rows]
        pq.write_table(pa.Table.from_pylist(nested, schema_to_pyarrow(schema)), path_of(location))
        return self._describe(location, spec_id, partition, content, record_count=len(rows), **more)

    def commit(self, operation, added=(), removed=(), *, merge_manifests=False) -> Snapshot:
        metadata, parent = self.table.metadata, self.head
        version, snapshot_id = metadata.format_version, secrets.randbits(63)
        sequence_number = metadata.last_sequence_number + 1 if version > 1 else 0
        live, gone = reader.live_files(parent), {file.location for file in removed}
        removed = [*removed, *(file for file in live if file.is_vector and file.referenced in gone)]
        replaced = {file.manifest for file in (live if merge_manifests else removed)}
        entries = [(ADDED, file) for file in added] + [
            (DELETED if file in removed else EXISTING, file)
            for file in live
            if file.manifest in replaced
        ]
        by_kind = defaultdict(list)
        for status, file in entries:
            by_kind[file.spec_id, file.content != DATA].append((status, file))
        listed = [
            _write_manifest(metadata, snapshot_id, sequence_number, *kind, members)
            for kind, members in by_kind.items()
        ]
        kept = {file.manifest for file in live} - replaced
        listed += [row for row in reader.manifests(parent) if row["manifest_path"] in kept]
        lineage = _assign_row_ids(listed, metadata.next_row_id) if version > 2 else {}
        snapshot = Snapshot(
            snapshot_id=snapshot_id,
            parent_snapshot_id=parent and parent.snapshot_id,
            sequence_number=sequence_number,
            timestamp_ms=int(time.time() * 1000),
            manifest_list=_write_avro(metadata, _list_schema(version), listed, {}),
            summary=Summary(Operation(operation)),
            schema_id=metadata.current_schema_id,
            **lineage,
        )
        self.change(update.AddSnapshotUpdate(snapshot=snapshot), self._move_to(snapshot_id))
        return snapshot

    def _move_to(self, snapshot_id: int):
        return update.SetSnapshotRefUpdate(
            ref_name=self.branch, type="branch", snapshot_id=snapshot_id
        )

    def _vectors(self, hits) -> list[LiveFile]:
        location = _new_location(self.table.metadata, "data", "puffin")
        content, entries = puffin_files.encode({file.location: at for file, at in hits})
        with open(path_of(location), "wb") as stream:
            stream.write(content)
        return [
            self._describe(location, file.spec_id, file.partition, POSITION_DELETES, **fields)
            for (file, _), fields in zip(hits, entries, strict=True)
        ]

    def _describe(self, location, spec_id, partition, content, **more) -> LiveFile:
        names = [field.name for field in self.table.metadata.specs()[spec_id].fields]
        data_file = {
            "content": content,
            "file_path": location,
            "file_format": location.rpartition(".")[2].upper(),
            "partition": dict(zip(names, partition, strict=True)),
            "file_size_in_bytes": os.path.getsize(path_of(location)),
            **more,
        }
        return LiveFile("", spec_id, None, None, None, data_file)

    def _write_rows(self, rows) -> list[LiveFile]:
        metadata = self.table.metadata
        spec_id, by_partition = metadata.default_spec_id, defaultdict(list)
        for row in rows:
            by_partition[partition_of(metadata, spec_id, row)].append(row)
        lineage = _LINEAGE if any(ROW_ID in row for row in rows) else ()
        return [
            self.write(members, Schema(*metadata.schema().fields, *lineage), spec_id, partition)
            for partition, members in by_partition.items()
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


def _assign_row_ids(listed: list[dict], first: int) -> dict:
    """Numbers the manifests in the list, and returns the snapshot's two fields."""
    upcoming = first
    for index, row in enumerate(listed):
        if not row.get("content") and row.get("first_row_id") is None:
            listed[index] = row | {"first_row_id": upcoming}
            upcoming += row["added_rows_count"] + row["existing_rows_count"]
    return {"first_row_id": first, "added_rows": upcoming - first}


def _write_manifest(metadata, snapshot_id, sequence_number, spec_id, deletes, members) -> dict:
    spec, schema = metadata.specs()[spec_id], metadata.schema()
    partition = tuple(
        (field.field_id, field.name, str(field.field_type))
        for field in spec.partition_type(schema).fields
    )
    names = [name for _, name, _ in partition]
    entries = [
        {
            "status": status,
            "snapshot_id": file.snapshot_id if status == EXISTING else snapshot_id,
            "sequence_number": file.sequence_number,
            "file_sequence_number": file.file_sequence_number,
            "data_file": file.data_file
            | {"partition": dict(zip(names, file.partition, strict=True))}
            | {"first_row_id": file.first_row_id},
        }
        for status, file in members
    ]
    header = {
        "schema": schema.model_dump_json(),
        "partition-spec": json.dumps(spec.model_dump()["fields"]),
        "partition-spec-id": str(spec_id),
        "content": "deletes" if deletes else "data",
    }
    avro_schema = _entry_schema(metadata.format_version, partition)
    location = _write_avro(metadata, avro_schema, entries, header)
    ages = [file.sequence_number for status, file in members if status != DELETED]
    row = {
        "manifest_path": location,
        "manifest_length": os.path.getsize(path_of(location)),
        "partition_spec_id": spec_id,
        "content": int(deletes),
        "sequence_number": sequence_number,
        "min_sequence_number": min({sequence_number, *ages} - {None}),
        "added_snapshot_id": snapshot_id,
    }
    for wanted, name in enumerate(["existing", "added", "deleted"]):
        counts = [file.data_file["record_count"] for status, file in members if status == wanted]
        row |= {f"{name}_files_count": len(counts), f"{name}_rows_count": sum(counts)}
    return row


def _write_avro(metadata, schema, records, header) -> str:
    location = _new_location(metadata, "metadata", "avro")
    header = {**header, "format-version": str(metadata.format_version)}
    with open(path_of(location), "wb") as stream:
        fastavro.writer(stream, schema, records, metadata=header)
    return location


def _new_location(metadata, folder: str, extension: str) -> str:
    os.makedirs(path_of(f"{metadata.location}/{folder}"), exist_ok=True)
    return f"{metadata.location}/{folder}/rival-{uuid.uuid4().hex}.{extension}"


def _field(id: int, name: str, kind, **more) -> dict:
    return {"field-id": id, "name": name, "type": kind, **more}


def _optional(id: int, name: str, kind) -> dict:
    return _field(id, name, ["null", kind], default=None)


def _record(name: str, fields) -> dict:
    return {"type": "record", "name": name, "fields": list(fields)}


@cache
def _entry_schema(version: int, partition: tuple):
    file = [
        _field(100, "file_path", "string"),
        _field(101, "file_format", "string"),
        _field(102, "partition", _record("r102", (_optional(*field) for field in partition))),
        _field(103, "record_count", "long"),
        _field(104, "file_size_in_bytes", "long"),
    ]
    entry = [_field(0, "status", "int")]
    if version == 1:
        file.append(_field(105, "block_size_in_bytes", "long", default=2**26))
        entry.append(_field(1, "snapshot_id", "long"))
    else:
        file.insert(0, _field(134, "content", "int", default=DATA))
        ids = {"type": "array", "items": "int", "element-id": 136}
        file += [
            _optional(135, "equality_ids", ids),
            _optional(143, "referenced_data_file", "string"),
        ]
        entry += [
            _optional(1, "snapshot_id", "long"),
            _optional(3, "sequence_number", "long"),
            _optional(4, "file_sequence_number", "long"),
        ]
    if version > 2:
        file += [
            _optional(142, "first_row_id", "long"),
            _optional(144, "content_offset", "long"),
            _optional(145, "content_size_in_bytes", "long"),
        ]
    entry.append(_field(2, "data_file", _record("r2", file)))
    return fastavro.parse_schema(_record("manifest_entry", entry))


@cache
def _list_schema(version: int):
    since_v2 = [
        _field(517, "content", "int", default=0),
        _field(515, "sequence_number", "long", default=0),
        _field(516, "min_sequence_number", "long", default=0),
    ]
    kinds = ["added", "existing", "deleted"]
    fields = [
        _field(500, "manifest_path", "string"),
        _field(501, "manifest_length", "long"),
        _field(502, "partition_spec_id", "int"),
        *(since_v2 if version > 1 else []),
        _field(503, "added_snapshot_id", "long"),
        *(_field(id, f"{kind}_files_count", "int") for id, kind in enumerate(kinds, 504)),
        *(_field(id, f"{kind}_rows_count", "long") for id, kind in enumerate(kinds, 512)),
        *([_optional(520, "first_row_id", "long")] if version > 2 else []),
    ]
    return fastavro.parse_schema(_record("manifest_file", fields))
