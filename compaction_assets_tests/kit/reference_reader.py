"""Read an Iceberg snapshot from local files by the table spec, with none of the product's code.

A row is a dict by field id, with structs flattened. Rows that have lineage hold its two fields.
"""

import os
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from compaction_assets_tests.kit import avro_files, locations, puffin_files
from compaction_assets_tests.kit.avro_files import (
    ADDED,
    DATA,
    DELETED,
    EQUALITY_DELETES,
    POSITION_DELETES,
    STATUSES,
)

PATH_FIELD, POSITION_FIELD = 2147483546, 2147483545
ROW_ID, LAST_UPDATED = 2147483540, 2147483539


@dataclass(frozen=True)
class LiveFile:
    """A manifest entry, with what it inherits filled in. A new file has none of that yet."""

    manifest: str
    spec_id: int
    snapshot_id: int
    sequence_number: int
    file_sequence_number: int
    data_file: dict
    first_row_id: int | None = None

    def as_new(self, **fields) -> "LiveFile":
        """The same file as if it had never been committed, with these fields changed."""
        return LiveFile("", self.spec_id, None, None, None, self.data_file | fields)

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
    return [dict(row) for row in _avro(snapshot.manifest_list)] if snapshot else []


def live_files(snapshot) -> list[LiveFile]:
    return [file for manifest in manifests(snapshot) for file in files_in(manifest)]


def files_in(manifest: dict) -> list[LiveFile]:
    return [file for status, file in entries(manifest) if status != DELETED]


def entries(manifest: dict) -> list[tuple[int, LiveFile]]:
    """Each entry's status and file, the deleted ones too."""
    stored = _avro(manifest["manifest_path"])
    inherited = manifest.get("sequence_number", 0)
    for status, name in STATUSES.items():
        listed = manifest[f"{name}_files_count"]
        # Only version 1, which has no sequence numbers, may leave a count out.
        if listed is not None or "sequence_number" in manifest:
            found = sum(entry["status"] == status for entry in stored)
            assert listed == found, f"wrong {name} count in {manifest}"

    def number(entry: dict, field: str) -> int:
        if entry.get(field) is not None:
            return entry[field]
        assert entry["status"] == ADDED or not inherited, f"{entry} may not inherit its {field}"
        return inherited

    next_row_id = manifest.get("first_row_id")

    def first_row_id(entry: dict) -> int | None:
        nonlocal next_row_id
        data_file = entry["data_file"]
        inherits = next_row_id is not None and entry["status"] != DELETED
        if not inherits or data_file.get("first_row_id") is not None:
            return data_file.get("first_row_id")
        next_row_id += data_file["record_count"]
        return next_row_id - data_file["record_count"]

    def file_of(entry: dict) -> LiveFile:
        file = LiveFile(
            manifest=manifest["manifest_path"],
            spec_id=manifest["partition_spec_id"],
            snapshot_id=entry["snapshot_id"] or manifest["added_snapshot_id"],
            sequence_number=number(entry, "sequence_number"),
            file_sequence_number=number(entry, "file_sequence_number"),
            data_file=entry["data_file"],
            first_row_id=first_row_id(entry),
        )
        if entry["status"] != DELETED:
            assert manifest.get("min_sequence_number", 0) <= file.sequence_number
            assert (file.content != DATA) == manifest.get("content", 0)
        return file

    return [(entry["status"], file_of(entry)) for entry in stored]


def check_list_rows(snapshot) -> None:
    """The rows for the snapshot's own manifests must tell the truth: readers skip by them.

    Partition values are taken to be strings.
    """
    for row in manifests(snapshot):
        if row["added_snapshot_id"] != snapshot.snapshot_id:
            continue
        found = entries(row)
        assert row["manifest_length"] == os.path.getsize(locations.path_of(row["manifest_path"]))
        assert row.get("sequence_number", 0) == snapshot.sequence_number
        for wanted, name in STATUSES.items():
            rows = [file.data_file["record_count"] for status, file in found if status == wanted]
            assert (row[f"{name}_files_count"], row[f"{name}_rows_count"]) == (len(rows), sum(rows))
        live = [file.sequence_number for file in files_in(row)]
        assert row.get("min_sequence_number", 0) == min(live, default=snapshot.sequence_number)
        for index, summary in enumerate(row["partitions"]):
            values = sorted(file.partition[index].encode() for _, file in found)
            assert (summary["lower_bound"], summary["upper_bound"]) == (values[0], values[-1])


def needed_by(table) -> set[str]:
    """Every list, manifest, data file and delete file that a retained snapshot uses."""
    return set().union(*map(needed_locations, table.metadata.snapshots))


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


def ids(snapshot) -> list:
    """The values of field 1: sorted, with duplicates kept."""
    return sorted(row[1] for row in rows(snapshot))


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


# Files never change, so each is decoded once. Whether one still exists is a separate question:
# see `needed_locations`.
@lru_cache(maxsize=512)
def _avro(location: str) -> list[dict]:
    return avro_files.read(location)


@lru_cache(maxsize=512)
def _parquet(location: str) -> list[dict]:
    with pq.ParquetFile(locations.path_of(location)) as file:
        content = file.read(use_threads=False)
    return [dict(_by_id(content.schema, row)) for row in content.to_pylist()]


@lru_cache(maxsize=512)
def _bytes(location: str) -> bytes:
    with open(locations.path_of(location), "rb") as stream:
        return stream.read()


def _by_id(fields, values: dict | None):
    for field in fields:
        value = values and values[field.name]
        if pa.types.is_struct(field.type):
            yield from _by_id(field.type, value)
        else:
            yield int(field.metadata[b"PARQUET:field_id"]), value
