"""A table with a long history, files to expire and orphans, which can be put back after a run.

Its data files are hard links to one row of Parquet for each partition.
"""

import os
import random
import shutil
import sqlite3
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField

from benchmarks.contenders.runners.job import TABLE
from benchmarks.suites.commit_tables import one_row
from benchmarks.workloads.direct_commits import new_location
from compaction_assets.iceberg.manifests.entries import Entry, fetch_manifests
from compaction_assets.iceberg.manifests.manifest_list import Manifest, write_manifest_list
from compaction_assets.iceberg.manifests.manifest_writer import ManifestWriter, NewFile
from compaction_assets.iceberg.metrics import Metrics
from compaction_assets.iceberg.partitions import partitionings
from compaction_assets_tests.kit.clients import open_catalog

APPENDS, FILES_EACH, PARTITIONS = 500, 100, 20
OVERWRITES = 100
"""Each replaces the files of the oldest append that is left."""
ORPHANS = 5_000

_COLUMN_IDS = range(1, 11)
_SCHEMA = Schema(*(NestedField(i, f"c{i}" if i > 1 else "part", LongType()) for i in _COLUMN_IDS))
_ONLY_THE_HEAD_STAYS = {"history.expire.max-snapshot-age-ms": "1"}
_AGE_SECONDS = 10 * 86_400


class AgedTable:
    def __init__(self, folder: Path) -> None:
        self.folder, self.catalog_file = folder, folder / "catalog.db"
        catalog = open_catalog(self.catalog_file, folder)
        catalog.create_namespace("db")
        spec = PartitionSpec(PartitionField(1, 1000, IdentityTransform(), "part"))
        table = catalog.create_table(
            TABLE, _SCHEMA, partition_spec=spec, properties=_ONLY_THE_HEAD_STAYS
        )
        files = _DataFiles(table, folder)
        for number in range(ORPHANS):
            files.new(number)
        updates = [AddSnapshotUpdate(snapshot=snapshot) for snapshot in _history(table, files)]
        move = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=len(updates))
        self._metadata_file = catalog.commit_table(table, (), (*updates, move)).metadata_location

        self._root, self._copy = table.location(), folder / "copy"
        shutil.copytree(self._root, self._copy, copy_function=os.link)
        self._files = self._present()

    def restore(self) -> set[str]:
        """Undo a run, and give the files that it had removed."""
        present = self._present()
        for name in present - self._files:
            Path(self._root, name).unlink()
        for name in self._files - present:
            os.link(self._copy / name, Path(self._root, name))
        # Not by copying the file back, which Spark's open connection may fail to notice.
        with closing(sqlite3.connect(self.catalog_file)) as catalog, catalog:
            catalog.execute(
                "UPDATE iceberg_tables SET metadata_location = ?", [self._metadata_file]
            )
        return self._files - present

    def _present(self) -> set[str]:
        return {
            f"{folder}/{name}"[len(self._root) + 1 :]
            for folder, _, names in os.walk(self._root)
            for name in names
        }


class _DataFiles:
    def __init__(self, table: Table, scratch: Path) -> None:
        self._root, self._random = table.location(), random.Random(0)
        self._originals = [scratch / f"{part}.parquet" for part in range(PARTITIONS)]
        for part, path in enumerate(self._originals):
            Path(self._root, "data", f"part={part}").mkdir(parents=True)
            pq.write_table(one_row(table, part), path)
            os.utime(path, (time.time() - _AGE_SECONDS,) * 2)

    def new(self, number: int) -> NewFile:
        part = number % PARTITIONS
        location = f"{self._root}/data/part={part}/00000-{number}-{uuid.uuid4()}.parquet"
        os.link(self._originals[part], location)
        size_bytes = self._originals[part].stat().st_size
        # Bounds that hold, and that vary as real ones do, so that manifests are no easier to read.
        below, above = (self._random.randrange(2**31) for _ in range(2))
        metrics = Metrics(
            column_sizes=dict.fromkeys(_COLUMN_IDS, 120),
            value_counts=dict.fromkeys(_COLUMN_IDS, 1),
            null_value_counts=dict.fromkeys(_COLUMN_IDS, 0),
            lower_bounds={i: (-below * i).to_bytes(8, "little", signed=True) for i in _COLUMN_IDS},
            upper_bounds={i: (part + above * i).to_bytes(8, "little") for i in _COLUMN_IDS},
            split_offsets=[4],
        )
        return NewFile(Entry("", location, size_bytes, 1, 0, (part,), -1, None), metrics)


def _history(table: Table, files: _DataFiles) -> Iterator[Snapshot]:
    spec, io = partitionings(table.metadata)[0], table.io
    live: deque[Manifest] = deque()
    for number in range(1, APPENDS + OVERWRITES + 1):
        added = ManifestWriter(table.metadata, spec, number, holds_deletes=False)
        for position in range(FILES_EACH):
            added.add(files.new(position))
        live.appendleft(added.write(io, new_location(table, "metadata", "avro")).listed_at(number))
        marks = []
        if number > APPENDS:
            [old] = fetch_manifests(io, [live.pop()])
            gone = ManifestWriter(
                table.metadata,
                spec,
                number,
                holds_deletes=False,
                source_schema_json=old.schema_json,
            )
            for stored in old.live_entries(spec):
                gone.copy(stored, removed=True)
            marks.append(gone.write(io, new_location(table, "metadata", "avro")).listed_at(number))
        location = new_location(table, "metadata", "avro")
        write_manifest_list(io, location, [*live, *marks], {"format-version": "2"})
        totals = {"total-data-files": str(len(live) * FILES_EACH)}
        yield Snapshot(
            snapshot_id=number,
            parent_snapshot_id=number - 1 or None,
            sequence_number=number,
            timestamp_ms=int(time.time() * 1000),
            manifest_list=location,
            summary=Summary(Operation.OVERWRITE if marks else Operation.APPEND, **totals),
            schema_id=0,
        )
