"""Another writer of the table, free to commit what pyiceberg cannot or would not.

It knows tables of `EVENTS` that are partitioned by city, or not at all.
"""

import json
import secrets
import time
import uuid
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertRefSnapshotId,
    RemoveSnapshotsUpdate,
    SetSnapshotRefUpdate,
)

from compaction_assets_tests.kit import avro_files
from compaction_assets_tests.kit.avro_files import (
    ADDED,
    DATA,
    DELETED,
    EQUALITY_DELETES,
    EXISTING,
    POSITION_DELETES,
)
from compaction_assets_tests.kit.lake import local

PATH_ID, POSITION_ID = 2147483546, 2147483545
_IDS = {"id": 1, "city": 2, "file_path": PATH_ID, "pos": POSITION_ID}


def path_of(entry):
    return entry["data_file"]["file_path"]


def added(file, **fields):
    return {"status": ADDED, "data_file": file, **fields}


class Rival:
    def __init__(self, catalog, name, branch="main"):
        self.catalog, self.name, self.branch = catalog, name, branch
        self.table = catalog.load_table(name)
        self.next_id = _new_id()
        self._ids = count()

    def refresh(self):
        self.table = self.catalog.load_table(self.name)
        return self.table

    def head(self):
        return self.refresh().snapshot_by_name(self.branch)

    def manifests(self):
        return avro_files.read(head.manifest_list) if (head := self.head()) else []

    def live(self):
        entries = (entry for row in self.manifests() for entry in avro_files.entries_of(row))
        return [entry for entry in entries if entry["status"] != DELETED]

    def file(self, city, /, content=DATA, fields=None, **columns):
        types = {
            name: pa.string() if name in ("city", "file_path") else pa.int64() for name in columns
        }
        schema = pa.schema(
            pa.field(name, type, metadata={"PARQUET:field_id": str(_IDS.get(name, 3))})
            for name, type in types.items()
        )
        location = f"{self.table.location()}/data/{uuid.uuid4().hex}.parquet"
        local(location).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(rows := pa.table(columns, schema=schema), local(location))
        return self.describe(location, city, len(rows)) | {"content": content} | (fields or {})

    def describe(self, location, city, rows):
        return {
            "content": DATA,
            "file_path": location,
            "file_format": "PARQUET",
            "partition": {"city": city},
            "record_count": rows,
            "file_size_in_bytes": local(location).stat().st_size,
        }

    def data(self, city, ids=None):
        ids = [next(self._ids), next(self._ids)] if ids is None else ids
        return self.file(city, id=ids, city=[city] * len(ids))

    def equality_deletes(self, city, ids, column="id"):
        fields = {"equality_ids": [_IDS.get(column, 3)]}
        return self.file(city, EQUALITY_DELETES, fields, **{column: ids})

    def position_deletes(self, city, *locations, **fields):
        """Deletes the first row of each file."""
        positions = [0] * len(locations)
        return self.file(city, POSITION_DELETES, fields, file_path=locations, pos=positions)

    def manifest(self, entries, spec_id=None, avro_options=None, **overrides):
        """Write a manifest. Its row gets its numbers from `snapshot`, unless they are given."""
        metadata = self.table.metadata
        spec = metadata.specs()[metadata.default_spec_id if spec_id is None else spec_id]
        holds_deletes = any(entry["data_file"]["content"] != DATA for entry in entries)
        snapshot_id = overrides.get("added_snapshot_id", self.next_id)
        if metadata.format_version == 1:
            entries = [{"snapshot_id": snapshot_id} | entry for entry in entries]
        header = {
            "schema": metadata.schema().model_dump_json(),
            "partition-spec": json.dumps(json.loads(spec.model_dump_json())["fields"]),
            "partition-spec-id": str(spec.spec_id),
            "format-version": str(metadata.format_version),
            "content": "deletes" if holds_deletes else "data",
        }
        partition = tuple((field.field_id, field.name, "string") for field in spec.fields)
        schema = avro_files.entry_schema(metadata.format_version, partition)
        location = self._location("m0")
        row = {
            "manifest_path": location,
            "manifest_length": avro_files.write(
                location, schema, entries, header, **avro_options or {}
            ),
            "partition_spec_id": spec.spec_id,
            "content": int(holds_deletes),
            "sequence_number": None,
            "added_snapshot_id": snapshot_id,
            "partitions": [_summary(entries) for _ in spec.fields],
        }
        for status, name in enumerate(("existing", "added", "deleted")):
            files = [entry["data_file"] for entry in entries if entry["status"] == status]
            row[f"{name}_files_count"] = len(files)
            row[f"{name}_rows_count"] = sum(file["record_count"] for file in files)
        numbers = [entry.get("sequence_number") for entry in entries if entry["status"] != DELETED]
        row["min_sequence_number"] = min((n for n in numbers if n is not None), default=None)
        return row | overrides

    def snapshot(self, rows, parent, sequence_number, operation="append"):
        """Write a list, numbering the new rows in place."""
        version = self.table.metadata.format_version
        sequence_number = sequence_number if version > 1 else 0
        for row in rows:
            for name in ("sequence_number", "min_sequence_number"):
                if row.get(name, 0) is None:
                    row[name] = sequence_number
        location = self._location("list")
        avro_files.write(location, avro_files.list_schema(version), rows)
        snapshot_id, self.next_id = self.next_id, _new_id()
        return Snapshot(
            snapshot_id=snapshot_id,
            parent_snapshot_id=parent.snapshot_id if parent else None,
            sequence_number=sequence_number,
            timestamp_ms=int(time.time() * 1000),
            manifest_list=location,
            summary=Summary(Operation(operation)),
            schema_id=self.table.metadata.current_schema_id,
        )

    def commit(self, rows, operation="append"):
        """Make these rows the branch's whole list."""
        parent = self.head()
        number = self.table.metadata.next_sequence_number()
        self.publish([self.snapshot(rows, parent, number, operation)])

    def publish(self, snapshots):
        self.update(
            *(AddSnapshotUpdate(snapshot=snapshot) for snapshot in snapshots),
            self._pointing_at(snapshots[-1].snapshot_id),
            given=[
                AssertRefSnapshotId(ref=self.branch, snapshot_id=snapshots[0].parent_snapshot_id)
            ],
        )

    def update(self, *updates, given=()):
        self.table.metadata = self.catalog.commit_table(self.table, given, updates).metadata

    def add(self, *files, **options):
        """Commit one new manifest of data files, or of delete files."""
        kept = self.manifests()
        row = self.manifest([added(file) for file in files], **options)
        self.commit([row, *kept], "delete" if row["content"] else "append")

    def add_manifest(self, entries, **options):
        kept = self.manifests()
        self.commit([self.manifest(entries, **options), *kept])

    def stream(self, cities, *, snapshot_each=False):
        """A manifest for each item, with a new file for each city in the item."""
        rows, snapshots = self.manifests(), [self.head()]
        number = self.table.metadata.next_sequence_number() - 1
        for position, some in enumerate(cities, 1):
            rows.insert(0, self.manifest([added(self.data(city)) for city in some]))
            if snapshot_each or position == len(cities):
                snapshots.append(self.snapshot(rows, snapshots[-1], number + len(snapshots)))
        self.publish(snapshots[1:])

    def replace(self, removed, *files, operation="overwrite"):
        rows = []
        for row in self.manifests():
            entries = [e for e in avro_files.entries_of(row) if e["status"] != DELETED]
            if any(path_of(entry) in removed for entry in entries):
                gone = {"status": DELETED, "snapshot_id": self.next_id}
                entries = [
                    entry | (gone if path_of(entry) in removed else {"status": EXISTING})
                    for entry in entries
                ]
                row = self.manifest(entries, row["partition_spec_id"])
            rows.append(row)
        new = [self.manifest([added(file) for file in files])] if files else []
        self.commit(new + rows, operation)

    def merge_manifests(self, *files, change=lambda entry: entry):
        """Put all data files in one manifest, as a manifest rewrite or a merging append does."""
        data = [entry for entry in self.live() if entry["data_file"]["content"] == DATA]
        entries = [*map(added, files), *(change(entry | {"status": EXISTING}) for entry in data)]
        deletes = [row for row in self.manifests() if row.get("content")]
        self.commit([self.manifest(entries), *deletes], "append" if files else "replace")

    def reset_to(self, snapshot_id):
        self.update(self._pointing_at(snapshot_id))

    def expire(self):
        """Forget every snapshot that no ref points at."""
        metadata = self.refresh().metadata
        pointed_at = {ref.snapshot_id for ref in metadata.refs.values()}
        others = [s.snapshot_id for s in metadata.snapshots if s.snapshot_id not in pointed_at]
        self.update(RemoveSnapshotsUpdate(snapshot_ids=others))

    def edit_metadata(self, edit):
        """Change the metadata's JSON in place, for what the catalog has no update for."""
        path = local(self.refresh().metadata_location)
        document = json.loads(path.read_text())
        edit(document)
        path.write_text(json.dumps(document))

    def _pointing_at(self, snapshot_id):
        return SetSnapshotRefUpdate(ref_name=self.branch, type="branch", snapshot_id=snapshot_id)

    def _location(self, suffix):
        return f"{self.table.location()}/metadata/rival-{uuid.uuid4().hex}-{suffix}.avro"


def _new_id():
    return secrets.randbits(62) + 1


def _summary(entries):
    cities = sorted(entry["data_file"]["partition"]["city"].encode() for entry in entries)
    return {"contains_null": False, "lower_bound": cities[0], "upper_bound": cities[-1]}
