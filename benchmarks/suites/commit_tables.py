"""Tables with many manifests and entries, built in seconds by writing the manifests directly.

Only the files of the partition to compact exist. A commit never opens the others.
"""

import random
import time
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField

from benchmarks.contenders.runners.job import TABLE
from compaction_assets.iceberg.manifests import avro, manifest_schemas
from compaction_assets.iceberg.manifests.entries import ADDED
from compaction_assets.iceberg.manifests.manifest_list import Manifest, write_manifest_list
from compaction_assets.iceberg.partitions import FieldSummary, partitionings
from compaction_assets_tests.kit.clients import open_catalog

WHERE = "part = 0"
"""The partition to compact. All other entries are of partition 1."""

_COLUMN_IDS = range(1, 11)
_SCHEMA = Schema(*(NestedField(i, f"c{i}" if i > 1 else "part", LongType()) for i in _COLUMN_IDS))
_BLANK = b"<blank!>"


def load(folder: Path) -> Table:
    return open_catalog(folder / "catalog.db", folder).load_table(TABLE)


def build(folder: Path, *, manifests: int, entries_each: int, inputs: int) -> Table:
    """`inputs` of the manifests, evenly spread, each hold one file to compact."""
    folder.mkdir()
    catalog = open_catalog(folder / "catalog.db", folder)
    catalog.create_namespace("db")
    table = catalog.create_table(
        TABLE,
        _SCHEMA,
        partition_spec=PartitionSpec(PartitionField(1, 1000, IdentityTransform(), "part")),
        properties={"commit.retry.min-wait-ms": "0"},
    )
    writer = _Writer(table)
    rows = [
        writer.manifest(number, entries_each, has_input=number % (manifests // inputs) == 0)
        for number in range(manifests, 0, -1)
    ]
    location = f"{table.location()}/metadata/snap-{manifests}.avro"
    write_manifest_list(table.io, location, rows, {"format-version": "2"})
    snapshot = Snapshot(
        snapshot_id=manifests,
        sequence_number=manifests,
        timestamp_ms=int(time.time() * 1000),
        manifest_list=location,
        summary=Summary(Operation.APPEND),
        schema_id=0,
    )
    updates = (
        AddSnapshotUpdate(snapshot=snapshot),
        SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=manifests),
    )
    catalog.commit_table(table, (), updates)
    return catalog.load_table(TABLE)


def one_row(table: Table, part: int) -> pa.Table:
    schema = table.schema().as_arrow()
    return pa.table([[part]] * len(schema), schema=schema)


class _Writer:
    def __init__(self, table: Table) -> None:
        self._folder = Path(table.location())
        (self._folder / "data").mkdir()
        self._random = random.Random(0)
        parquet = pa.BufferOutputStream()
        pq.write_table(one_row(table, 0), parquet)
        self._parquet = parquet.getvalue().to_pybytes()
        file_schema = manifest_schemas.new_file_schema(partitionings(table.metadata)[0], 2)
        self._schema = manifest_schemas.entry_schema(file_schema, 2)
        self._encode = avro.encoder_for(self._schema)
        self._header = {"schema": _SCHEMA.model_dump_json(), "format-version": "2"}
        # Encoding is slow, so one entry is encoded, and each copy gets its own name and bounds.
        self._template = self._entry(self._path(_BLANK.decode() * 4), 1).split(_BLANK)

    def manifest(self, number: int, entries: int, *, has_input: bool) -> Manifest:
        file = avro.ContainerWriter(self._schema, self._header)
        if has_input:
            path = self._path(uuid.uuid4().hex)
            Path(path).write_bytes(self._parquet)
            file.append(self._entry(path, 0).replace(_BLANK, bytes(8)))
        for _ in range(entries - has_input):
            file.append(self._stranger())
        location = self._folder / "metadata" / f"{uuid.uuid4()}-m0.avro"
        length = location.write_bytes(file.finish())
        lower, upper = (int(part).to_bytes(8, "little") for part in (not has_input, 1))
        counts = (entries, 0, 0, entries, 0, 0)
        summaries = (FieldSummary(False, False, lower, upper),)
        return Manifest(str(location), length, 0, 0, number, number, number, *counts, summaries)

    def _stranger(self) -> bytes:
        noise = self._random.randbytes(4 * len(self._template)).hex().encode()
        return self._template[0] + b"".join(
            noise[8 * at : 8 * at + 8] + piece for at, piece in enumerate(self._template[1:])
        )

    def _path(self, name: str) -> str:
        return f"{self._folder}/data/{name}.parquet"

    def _entry(self, path: str, part: int) -> bytes:
        def by_column(value: int | bytes) -> list[dict[str, object]]:
            return [{"key": column_id, "value": value} for column_id in _COLUMN_IDS]

        file = {
            "content": 0,
            "file_path": path,
            "file_format": "PARQUET",
            "partition": {"part": part},
            "record_count": 1,
            "file_size_in_bytes": len(self._parquet),
            "column_sizes": by_column(120),
            "value_counts": by_column(1),
            "null_value_counts": by_column(0),
            "lower_bounds": by_column(_BLANK),
            "upper_bounds": by_column(_BLANK),
            "split_offsets": [4],
        }
        return self._encode({"status": ADDED, "data_file": file})
