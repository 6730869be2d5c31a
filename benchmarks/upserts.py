"""A table as an upsert stream leaves it. pyiceberg cannot write deletes, so our manifests do."""

import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate

from benchmarks.rows import create_table, events
from compaction_assets.iceberg import entries, values
from compaction_assets.iceberg.manifest_list import Manifest, write_manifest_list
from compaction_assets.iceberg.manifest_writer import ManifestWriter, NewFile
from compaction_assets.iceberg.metrics import Metrics
from compaction_assets.iceberg.partitions import partitionings

_ID = {"id": 1}
_DATA = {"id": 1, "data": 2, "payload": 3, "score": 4}
_POSITIONS = {"file_path": entries.DELETED_PATH_FIELD_ID, "pos": entries.DELETED_POSITION_FIELD_ID}


@dataclass(frozen=True, slots=True, kw_only=True)
class Upserts:
    """Each commit gives each partition a data file, an equality and a position delete file."""

    name: str
    partitions: int
    commits: int
    rows_per_file: int
    updated_share: float = 0.1
    retracted_share: float = 0.01

    def build(self, catalog: Catalog) -> None:
        table, random = create_table(catalog), np.random.default_rng(0)
        spec = partitionings(table.metadata)[table.spec().spec_id]
        listed: list[Manifest] = []
        updates = []
        for number in range(1, self.commits + 1):
            data, deletes = (
                ManifestWriter(table.metadata, spec, number, holds_deletes=kind)
                for kind in (False, True)
            )
            for partition in range(self.partitions):
                rows, *gone = self._files(table, random, number - 1, partition)
                data.add(rows)
                for file in gone:
                    deletes.add(file)
            for writer in (data, deletes):
                written = writer.write(table.io, _new_location(table, "metadata", "avro"))
                listed.insert(0, written.listed_at(number))
            location = _new_location(table, "metadata", "avro")
            write_manifest_list(table.io, location, listed, {"format-version": "2"})
            snapshot = Snapshot(
                snapshot_id=number,
                parent_snapshot_id=number - 1 or None,
                sequence_number=number,
                timestamp_ms=int(time.time() * 1000),
                manifest_list=location,
                summary=Summary(Operation.OVERWRITE),
                schema_id=table.schema().schema_id,
            )
            move = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=number)
            updates += [AddSnapshotUpdate(snapshot=snapshot), move]
        catalog.commit_table(table, (), tuple(updates))

    def _files(
        self, table: Table, random: np.random.Generator, commit: int, partition: int
    ) -> list[NewFile]:
        count, name = self.rows_per_file, f"p{partition}"
        updated = int(count * self.updated_share)
        serials = np.arange(commit * count, (commit + 1) * count)
        if commit:
            serials[:updated] = np.sort(random.choice(commit * count, updated, replace=False))
        ids = serials * self.partitions + partition
        rows = _write(table, name, events(random, ids, pa.repeat(name, count)), _DATA)
        keys = _write(table, name, pa.table({"id": ids[:updated]}), _ID, entries.EQUALITY_DELETES)
        at = np.sort(random.choice(count, int(count * self.retracted_share), replace=False))
        named = pa.table({"file_path": pa.repeat(rows.entry.location, len(at)), "pos": at})
        return [rows, keys, _write(table, name, named, _POSITIONS, entries.POSITION_DELETES)]


def _write(
    table: Table, partition: str, rows: pa.Table, ids: dict[str, int], content: int = entries.DATA
) -> NewFile:
    nullable = content != entries.POSITION_DELETES
    fields = [
        pa.field(field.name, field.type, nullable, {"PARQUET:field_id": str(ids[field.name])})
        for field in rows.schema
    ]
    location = _new_location(table, f"data/data={partition}", "parquet")
    pq.write_table(
        rows.cast(pa.schema(fields)), location, compression="zstd", data_page_version="1.0"
    )
    # Bounds on the first column let a peer pass over deletes that cannot match.
    first, kind = next(iter(ids.values())), "long" if nullable else "string"
    lower, upper = (values.to_bytes(kind, v) for v in pc.min_max(rows[0]).as_py().values())
    entry = entries.Entry(
        manifest="",
        location=location,
        size_bytes=Path(location).stat().st_size,
        rows=len(rows),
        spec_id=table.spec().spec_id,
        partition=(partition,),
        sequence_number=-1,
        snapshot_id=None,
        content=content,
        equality_ids=(first,) if content == entries.EQUALITY_DELETES else (),
    )
    metrics = Metrics(
        value_counts={first: len(rows)},
        null_value_counts={first: 0},
        lower_bounds={first: lower},
        upper_bounds={first: upper},
    )
    return NewFile(entry, metrics)


def _new_location(table: Table, folder: str, extension: str) -> str:
    Path(table.location(), folder).mkdir(parents=True, exist_ok=True)
    return f"{table.location()}/{folder}/{uuid.uuid4()}.{extension}"
