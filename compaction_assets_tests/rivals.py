"""Another engine that writes to a table, by the table spec and with none of the product's code.

Rows are dicts by field id, of top-level int, long and string columns. Every change is a few files
from `write`, handed to `commit`; a new kind of delete file needs only a method that writes one.
"""

import json
import os
import secrets
import time
import uuid
from collections import defaultdict
from functools import cache

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.table import update
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from compaction_assets_tests import reference_reader as reader
from compaction_assets_tests.reference_reader import (
    ADDED,
    DATA,
    DELETED,
    EQUALITY_DELETES,
    EXISTING,
    PATH_FIELD,
    POSITION_DELETES,
    POSITION_FIELD,
    LiveFile,
    path_of,
)

_ARROW_TYPES = {"int": pa.int32(), "long": pa.int64(), "string": pa.string()}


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

    def delete_by_position(self, condition) -> Snapshot:
        columns = {PATH_FIELD: ("file_path", "string"), POSITION_FIELD: ("pos", "long")}
        added = []
        for file, rows in reader.scan(self.head):
            positions = [position for position, row in rows.items() if condition(row)]
            if hits := [{PATH_FIELD: file.location, POSITION_FIELD: at} for at in positions]:
                added.append(
                    self.write(hits, columns, file.spec_id, file.partition, POSITION_DELETES)
                )
        return self.commit("delete", added)

    def delete_by_equality(self, key: dict, replacements=()) -> Snapshot:
        """Across the whole table, which must have an unpartitioned spec."""
        spec = next(spec for spec in self.table.metadata.partition_specs if not spec.fields)
        columns = {id: column for id, column in self._columns().items() if id in key}
        delete = self.write(
            [key], columns, spec.spec_id, (), EQUALITY_DELETES, equality_ids=list(key)
        )
        return self.commit("overwrite", [delete, *self._write_rows(replacements)])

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

    def write(self, rows, columns, spec_id, partition, content=DATA, **more) -> LiveFile:
        """One Parquet file. `columns` gives (name, type) by field id."""
        metadata = self.table.metadata
        schema = pa.schema(
            pa.field(name, _ARROW_TYPES[kind], metadata={"PARQUET:field_id": str(id)})
            for id, (name, kind) in columns.items()
        )
        location = _new_location(metadata, "data", "parquet")
        arrays = [[row.get(id) for row in rows] for id in columns]
        pq.write_table(pa.table(arrays, schema=schema), path_of(location))
        names = [field.name for field in metadata.specs()[spec_id].fields]
        data_file = {
            "content": content,
            "file_path": location,
            "file_format": "PARQUET",
            "partition": dict(zip(names, partition, strict=True)),
            "record_count": len(rows),
            "file_size_in_bytes": os.path.getsize(path_of(location)),
            **more,
        }
        return LiveFile("", spec_id, None, None, None, data_file)

    def commit(self, operation, added=(), removed=(), *, merge_manifests=False) -> Snapshot:
        metadata, parent = self.table.metadata, self.head
        version, snapshot_id = metadata.format_version, secrets.randbits(63)
        sequence_number = metadata.last_sequence_number + 1 if version > 1 else 0
        live = reader.live_files(parent)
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
        snapshot = Snapshot(
            snapshot_id=snapshot_id,
            parent_snapshot_id=parent and parent.snapshot_id,
            sequence_number=sequence_number,
            timestamp_ms=int(time.time() * 1000),
            manifest_list=_write_avro(metadata, _list_schema(version), listed, {}),
            summary=Summary(Operation(operation)),
            schema_id=metadata.current_schema_id,
        )
        self.change(update.AddSnapshotUpdate(snapshot=snapshot), self._move_to(snapshot_id))
        return snapshot

    def _move_to(self, snapshot_id: int):
        return update.SetSnapshotRefUpdate(
            ref_name=self.branch, type="branch", snapshot_id=snapshot_id
        )

    def _columns(self) -> dict[int, tuple[str, str]]:
        fields = self.table.metadata.schema().fields
        return {field.field_id: (field.name, str(field.field_type)) for field in fields}

    def _write_rows(self, rows) -> list[LiveFile]:
        metadata = self.table.metadata
        spec_id, by_partition = metadata.default_spec_id, defaultdict(list)
        for row in rows:
            by_partition[partition_of(metadata, spec_id, row)].append(row)
        return [
            self.write(members, self._columns(), spec_id, partition)
            for partition, members in by_partition.items()
        ]


def partition_of(metadata, spec_id: int, row: dict) -> tuple:
    schema = metadata.schema()
    return tuple(
        field.transform.transform(schema.find_type(field.source_id))(row.get(field.source_id))
        for field in metadata.specs()[spec_id].fields
    )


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
            | {"partition": dict(zip(names, file.partition, strict=True))},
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
    ages = [file.sequence_number for status, file in members if status == EXISTING]
    row = {
        "manifest_path": location,
        "manifest_length": os.path.getsize(path_of(location)),
        "partition_spec_id": spec_id,
        "content": int(deletes),
        "sequence_number": sequence_number,
        "min_sequence_number": min(ages, default=sequence_number),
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
        file.append(_optional(135, "equality_ids", ids))
        entry += [
            _optional(1, "snapshot_id", "long"),
            _optional(3, "sequence_number", "long"),
            _optional(4, "file_sequence_number", "long"),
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
    ]
    return fastavro.parse_schema(_record("manifest_file", fields))
