"""Upsert as a merge-on-read MERGE does, through our manifests: pyiceberg writes no deletes."""

import time
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate, TableUpdate
from pyiceberg.types import LongType, NestedField, StringType

from compaction_assets.iceberg.commits.summary import summarize
from compaction_assets.iceberg.manifests import entries
from compaction_assets.iceberg.manifests.manifest_list import Manifest, write_manifest_list
from compaction_assets.iceberg.manifests.manifest_writer import ManifestWriter, NewFile
from compaction_assets.iceberg.partitions import partitionings

_POSITIONS = Schema(
    NestedField(entries.DELETED_PATH_FIELD_ID, "file_path", StringType(), required=True),
    NestedField(entries.DELETED_POSITION_FIELD_ID, "pos", LongType(), required=True),
)
_TOTALS = ("records", "data-files", "delete-files", "files-size", "position-deletes")
_MAIN: dict[str, object] = {"ref_name": "main", "type": "branch"}


def upsert_all(table: Table, batches: Iterable[pa.Table]) -> None:
    """Give an empty, unpartitioned table a snapshot for each batch. The first column is the key."""
    Path(table.location(), "data").mkdir()
    places: dict[int, tuple[str, int]] = {}
    listed: list[Manifest] = []
    updates: list[TableUpdate] = []
    # It is never committed, and only starts the totals.
    parent = Snapshot(
        snapshot_id=0,
        manifest_list="",
        summary=Summary(Operation.APPEND, **{f"total-{name}": "0" for name in _TOTALS}),
    )
    for number, batch in enumerate(batches, 1):
        keys = batch[0].to_pylist()
        added = [_write(table, f"upsert-{number:03}", batch, table.schema(), entries.DATA)]
        if replaced := sorted(places[key] for key in keys if key in places):
            positions = pa.table([*zip(*replaced, strict=True)], names=_POSITIONS.column_names)
            name = f"upsert-{number:03}-deletes"
            added.append(_write(table, name, positions, _POSITIONS, entries.POSITION_DELETES))
        places |= {key: (added[0].location, position) for position, key in enumerate(keys)}

        listed += [_manifest(table, number, entry) for entry in added]
        location = f"{table.location()}/metadata/snap-{number:03}.avro"
        write_manifest_list(table.io, location, listed, {"format-version": "2"})
        parent = Snapshot(
            snapshot_id=number,
            parent_snapshot_id=parent.snapshot_id or None,
            sequence_number=number,
            timestamp_ms=int(time.time() * 1000),
            manifest_list=location,
            summary=summarize(parent, added, (), {}, {}, Operation.OVERWRITE),
            schema_id=table.schema().schema_id,
        )
        move = SetSnapshotRefUpdate.model_validate(_MAIN | {"snapshot_id": number})
        updates += [AddSnapshotUpdate(snapshot=parent), move]
    table.catalog.commit_table(table, (), tuple(updates))


def _write(table: Table, name: str, rows: pa.Table, schema: Schema, content: int) -> entries.Entry:
    location = f"{table.location()}/data/{name}.parquet"
    pq.write_table(rows.cast(schema.as_arrow()), location, compression="zstd")
    return entries.Entry(
        manifest="",
        location=location,
        size_bytes=Path(location).stat().st_size,
        rows=len(rows),
        spec_id=table.spec().spec_id,
        partition=(),
        sequence_number=-1,
        snapshot_id=None,
        content=content,
    )


def _manifest(table: Table, number: int, entry: entries.Entry) -> Manifest:
    spec = partitionings(table.metadata)[entry.spec_id]
    deletes = entry.content != entries.DATA
    writer = ManifestWriter(table.metadata, spec, number, holds_deletes=deletes)
    writer.add(NewFile(entry))
    location = f"{table.location()}/metadata/{Path(entry.location).stem}.avro"
    return writer.write(table.io, location).listed_at(number)
