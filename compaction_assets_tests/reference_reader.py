"""Read an Iceberg snapshot from local files by the table spec, with none of the product's code.

A row is a dict by field id. To support another kind of delete file, add it to `_is_deleted`.
"""

from dataclasses import dataclass
from functools import lru_cache

import fastavro
import pyarrow.parquet as pq

EXISTING, ADDED, DELETED = 0, 1, 2
DATA, POSITION_DELETES, EQUALITY_DELETES = 0, 1, 2
PATH_FIELD, POSITION_FIELD = 2147483546, 2147483545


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

    @property
    def location(self) -> str:
        return self.data_file["file_path"]

    @property
    def content(self) -> int:
        return self.data_file.get("content", DATA)

    @property
    def partition(self) -> tuple:
        return tuple(self.data_file["partition"].values())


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


def _surviving(file: LiveFile, deletes: list[LiveFile]) -> dict[int, dict]:
    stored = _parquet(file.location)
    assert len(stored) == file.data_file["record_count"], f"wrong count for {file.location}"
    return {
        position: row
        for position, row in enumerate(stored)
        if not any(_is_deleted(file, position, row, delete) for delete in deletes)
    }


def _is_deleted(file: LiveFile, position: int, row: dict, delete: LiveFile) -> bool:
    alongside = (delete.spec_id, delete.partition) == (file.spec_id, file.partition)
    if delete.content == POSITION_DELETES:
        return (
            alongside
            and file.sequence_number <= delete.sequence_number
            and {PATH_FIELD: file.location, POSITION_FIELD: position} in _parquet(delete.location)
        )
    keys = delete.data_file["equality_ids"]
    return (
        (alongside or not delete.partition)
        and file.sequence_number < delete.sequence_number
        and any(all(row.get(id) == key[id] for id in keys) for key in _parquet(delete.location))
    )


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

    files = [
        LiveFile(
            manifest=manifest["manifest_path"],
            spec_id=manifest["partition_spec_id"],
            snapshot_id=entry["snapshot_id"] or manifest["added_snapshot_id"],
            sequence_number=number(entry, "sequence_number"),
            file_sequence_number=number(entry, "file_sequence_number"),
            data_file=entry["data_file"],
        )
        for entry in entries
        if entry["status"] != DELETED
    ]
    assert all(manifest.get("min_sequence_number", 0) <= file.sequence_number for file in files)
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
    ids = [int(field.metadata[b"PARQUET:field_id"]) for field in content.schema]
    return [dict(zip(ids, row.values(), strict=True)) for row in content.to_pylist()]
