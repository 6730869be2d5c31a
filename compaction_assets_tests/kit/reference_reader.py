"""Read an Iceberg snapshot from local files by the table spec, with none of the product's code.

A row is a dict by field id, with structs flattened. Rows that have lineage hold its two fields.
"""

from dataclasses import dataclass
from functools import lru_cache

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from compaction_assets_tests.kit import puffin_files

EXISTING, ADDED, DELETED = 0, 1, 2
DATA, POSITION_DELETES, EQUALITY_DELETES = 0, 1, 2
PATH_FIELD, POSITION_FIELD = 2147483546, 2147483545
ROW_ID, LAST_UPDATED = 2147483540, 2147483539


def path_of(location: str) -> str:
    return location.removeprefix("file://")


@dataclass(frozen=True)
class LiveFile:
    """A live manifest entry, with what it inherits filled in."""

    manifest: str
    spec_id: int
    snapshot_id: int
    sequence_number: int
    file_sequence_number: int
    data_file: dict
    first_row_id: int | None = None

    @property
    def location(self) -> str:
        return self.data_file["file_path"]

    @property
    def content(self) -> int:
        return self.data_file.get("content", DATA)

    @property
    def partition(self) -> tuple:
        return tuple(self.data_file["partition"].values())

    @property
    def is_vector(self) -> bool:
        return self.data_file["file_format"].upper() == "PUFFIN"

    @property
    def referenced(self) -> str | None:
        return self.data_file.get("referenced_data_file")


def manifests(snapshot) -> list[dict]:
    return _avro(snapshot.manifest_list) if snapshot else []


def live_files(snapshot) -> list[LiveFile]:
    return [file for manifest in manifests(snapshot) for file in _live_entries(manifest)]


def needed_locations(snapshot) -> set[str]:
    """Every file that must exist for the snapshot to be read."""
    return {
        snapshot.manifest_list,
        *(manifest["manifest_path"] for manifest in manifests(snapshot)),
        *(file.location for file in live_files(snapshot)),
    }


def scan(snapshot) -> list[tuple[LiveFile, dict[int, dict]]]:
    """Each data file, with the rows that no delete removes, by position."""
    files = live_files(snapshot)
    deletes = [file for file in files if file.content != DATA]
    return [(file, _surviving(file, deletes)) for file in files if file.content == DATA]


def rows(snapshot) -> list[dict]:
    return [row for _, surviving in scan(snapshot) for row in surviving.values()]


def deleted_positions(file: LiveFile, deletes: list[LiveFile]) -> set[int]:
    """What position deletes remove. A vector hides the file's position delete files."""
    deletes = [
        delete
        for delete in deletes
        if delete.content == POSITION_DELETES
        and file.sequence_number <= delete.sequence_number
        and delete.referenced in (None, file.location)
    ]
    if vectors := [delete for delete in deletes if delete.is_vector]:
        assert len(vectors) == 1, f"two deletion vectors for {file.location}"
        assert _alongside(file, vectors[0]), f"{vectors[0]} is in the wrong partition"
        return set(puffin_files.decode(_bytes(vectors[0].location), vectors[0].data_file))
    return {
        row[POSITION_FIELD]
        for delete in deletes
        if _alongside(file, delete)
        for row in _stored(delete)
        if row[PATH_FIELD] == file.location
    }


def _surviving(file: LiveFile, deletes: list[LiveFile]) -> dict[int, dict]:
    gone = deleted_positions(file, deletes)
    keys = [
        {id: key[id] for id in delete.data_file["equality_ids"]}
        for delete in deletes
        if delete.content == EQUALITY_DELETES
        and (_alongside(file, delete) or not delete.partition)
        and file.sequence_number < delete.sequence_number
        for key in _stored(delete)
    ]
    return {
        position: _with_lineage(file, position, row)
        for position, row in enumerate(_stored(file))
        if position not in gone and not any(matches(row, key) for key in keys)
    }


def matches(row: dict, key: dict) -> bool:
    return all(row.get(id) == value for id, value in key.items())


def _alongside(file: LiveFile, delete: LiveFile) -> bool:
    return (delete.spec_id, delete.partition) == (file.spec_id, file.partition)


def _with_lineage(file: LiveFile, position: int, row: dict) -> dict:
    if file.first_row_id is None:
        return row
    inherited = {ROW_ID: file.first_row_id + position, LAST_UPDATED: file.sequence_number}
    return row | {id: value for id, value in inherited.items() if row.get(id) is None}


def _stored(file: LiveFile) -> list[dict]:
    stored = _parquet(file.location)
    assert len(stored) == file.data_file["record_count"], f"wrong count for {file.location}"
    return stored


def _live_entries(manifest: dict) -> list[LiveFile]:
    entries = _avro(manifest["manifest_path"])
    inherited = manifest.get("sequence_number", 0)
    for status, name in enumerate(["existing", "added", "deleted"]):
        found = sum(entry["status"] == status for entry in entries)
        assert manifest[f"{name}_files_count"] == found, f"wrong {name} count in {manifest}"

    def number(entry: dict, field: str) -> int:
        if entry.get(field) is not None:
            return entry[field]
        assert entry["status"] == ADDED or not inherited, f"{entry} may not inherit its {field}"
        return inherited

    next_row_id = manifest.get("first_row_id")

    def first_row_id(data_file: dict) -> int | None:
        nonlocal next_row_id
        if next_row_id is None or data_file.get("first_row_id") is not None:
            return data_file.get("first_row_id")
        next_row_id += data_file["record_count"]
        return next_row_id - data_file["record_count"]

    files = [
        LiveFile(
            manifest=manifest["manifest_path"],
            spec_id=manifest["partition_spec_id"],
            snapshot_id=entry["snapshot_id"] or manifest["added_snapshot_id"],
            sequence_number=number(entry, "sequence_number"),
            file_sequence_number=number(entry, "file_sequence_number"),
            data_file=entry["data_file"],
            first_row_id=first_row_id(entry["data_file"]),
        )
        for entry in entries
        if entry["status"] != DELETED
    ]
    assert all(manifest.get("min_sequence_number", 0) <= file.sequence_number for file in files)
    assert all((file.content != DATA) == manifest.get("content", 0) for file in files)
    return files


# Files never change, so each is decoded once. Whether one still exists is a separate question:
# see `needed_locations`.
@lru_cache(maxsize=512)
def _avro(location: str) -> list[dict]:
    with open(path_of(location), "rb") as stream:
        return list(fastavro.reader(stream))


@lru_cache(maxsize=512)
def _parquet(location: str) -> list[dict]:
    with pq.ParquetFile(path_of(location)) as file:
        content = file.read(use_threads=False)
    return [dict(_by_id(content.schema, row)) for row in content.to_pylist()]


@lru_cache(maxsize=512)
def _bytes(location: str) -> bytes:
    with open(path_of(location), "rb") as stream:
        return stream.read()


def _by_id(fields, values: dict | None):
    for field in fields:
        value = values and values[field.name]
        if pa.types.is_struct(field.type):
            yield from _by_id(field.type, value)
        else:
            yield int(field.metadata[b"PARQUET:field_id"]), value
