"""Sketch each top-level column's distinct values at the head of a branch.

A sketch can take in new rows, but cannot forget one. So an earlier snapshot's sketches are built on
only if rows have been appended and moved since, and none was deleted.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.statistics import BlobMetadata, StatisticsFile
from pyiceberg.table.update import SetStatisticsUpdate
from pyiceberg.types import NestedField

from compaction_assets import storage
from compaction_assets.engine import machine
from compaction_assets.iceberg import columns, puffin
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.commits.history import lineage_of
from compaction_assets.iceberg.commits.summary import is_append, keeps_rows
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex
from compaction_assets.iceberg.layout import TableLayout
from compaction_assets.iceberg.live_rows import LiveRows
from compaction_assets.iceberg.locations import metadata_location
from compaction_assets.iceberg.manifests.entries import DATA, Entry, PartitionId, fetch_manifests
from compaction_assets.iceberg.manifests.list_checks import read_checked_list
from compaction_assets.iceberg.partitions import partitionings
from compaction_assets.iceberg.statistics import sketches
from compaction_assets.iceberg.statistics.carrying import schema_of
from compaction_assets.iceberg.statistics.publishing import publish
from compaction_assets.parquet.limits import MIB, Limits
from compaction_assets.parquet.read.reader import Batch, scan
from compaction_assets.planning.memory import PROCESS_BYTES
from compaction_assets.report import Statistics

_COLUMNS_AT_ONCE = 200
_TASK_BYTES = 32 * MIB
_THREAD_BYTES = 128 * MIB
_STRETCH_ROWS, _STRETCH_BYTES = 2**15, 8 * MIB

_Task = tuple[list[Entry], list[Entry]]
"""Data files of one partition, and their deletes."""


class DistinctValues:
    def __init__(
        self, table: TableHandle, head: Snapshot, budget_bytes: int, warnings: list[str]
    ) -> None:
        self._table, self._head, self._warnings = table, head, warnings
        self._metadata, self._specs = table.metadata, partitionings(table.metadata)
        found = columns.comparable(columns.stored(schema_of(self._metadata, head).fields))
        self._fields = [column.field for column in found if len(column.path) == 1]
        work_bytes = max(budget_bytes - PROCESS_BYTES, _THREAD_BYTES)
        self._threads = min(machine.cores(), work_bytes // _THREAD_BYTES)
        self._limits = Limits.within(
            work_bytes // self._threads, cores=1, shared_bytes=PROCESS_BYTES
        )

    def run(self, *, dry_run: bool) -> Statistics:
        earlier, found, appends = self._earlier()
        own = [field for field in self._fields if field.field_id in found]
        rest = [field for field in self._fields if field.field_id not in found]
        if earlier and earlier.snapshot_id == self._head.snapshot_id and not rest:
            return self._result(found, location=earlier.statistics_path, was_current=True)
        passes = [
            (own, self._tasks(self._added_by(appends)) if own else []),
            (rest, self._tasks(self._entries_of(self._head)) if rest else []),
        ]
        files = len({file.location for _, tasks in passes for data, _ in tasks for file in data})
        if dry_run:
            return self._result({}, files_read=files, is_incremental=bool(own))
        for fields, tasks in passes:
            for start in range(0, len(fields), _COLUMNS_AT_ONCE):
                self._add(found, fields[start : start + _COLUMNS_AT_ONCE], tasks)
        location = self._write(found)
        return self._result(found, location=location, files_read=files, is_incremental=bool(own))

    def _result(self, found: Mapping[int, bytes], **facts: Any) -> Statistics:
        names = {field.field_id: field.name for field in self._fields}
        counts = {name: sketches.estimate(found[id]) for id, name in names.items() if id in found}
        return Statistics(snapshot_id=self._head.snapshot_id, distinct_values=counts, **facts)

    def _earlier(self) -> tuple[StatisticsFile | None, dict[int, bytes], list[Snapshot]]:
        """The nearest file to build on, its sketches by field id, and the appends since."""
        files = {file.snapshot_id: file for file in self._metadata.statistics}
        appends: list[Snapshot] = []
        for snapshot in lineage_of(self._metadata, self._head.snapshot_id).values():
            if snapshot and (file := files.get(snapshot.snapshot_id)):
                return file, self._sketches_in(file, snapshot), appends
            if not snapshot or not (is_append(snapshot) or keeps_rows(snapshot)):
                break
            appends += [snapshot] * is_append(snapshot)
        return None, {}, []

    def _sketches_in(self, file: StatisticsFile, snapshot: Snapshot) -> dict[int, bytes]:
        # A widened type has other bytes, and so other hashes.
        then = {f.field_id: f.field_type for f in schema_of(self._metadata, snapshot).fields}
        alike = {(f.field_id,) for f in self._fields if then.get(f.field_id) == f.field_type}
        usable = alike.intersection(tuple(blob.fields) for blob in file.blob_metadata)
        try:
            data = storage.read_bytes(self._table.io, file.statistics_path)
            return {
                blob["fields"][0]: sketches.merged([sketch])
                for blob, sketch in puffin.blobs_in(data, sketches.BLOB_TYPE)
                if tuple(blob["fields"]) in usable
            }
        except (storage.MissingFileError, ValueError):
            self._warnings.append(
                f"{file.statistics_path} cannot be read, so all rows are counted again."
            )
            return {}

    def _entries_of(self, snapshot: Snapshot, *, own: bool = False) -> Iterator[Entry]:
        rows = read_checked_list(self._table.io, snapshot.manifest_list, self._specs)
        rows = [row for row in rows if not own or row.added_snapshot_id == snapshot.snapshot_id]
        for file in fetch_manifests(self._table.io, rows):
            for stored in file.live_entries(self._specs[file.manifest.partition_spec_id]):
                if not own or stored.entry.snapshot_id == snapshot.snapshot_id:
                    yield stored.entry

    def _added_by(self, appends: Sequence[Snapshot]) -> Iterator[Entry]:
        entries = chain.from_iterable(self._entries_of(each, own=True) for each in appends)
        return (entry for entry in entries if entry.content == DATA)

    def _tasks(self, entries: Iterator[Entry]) -> list[_Task]:
        by_partition: dict[PartitionId | None, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_partition[entry.partition_id if entry.content == DATA else None].append(entry)
        index = DeleteIndex(by_partition.pop(None, ()), self._specs)
        tasks: list[_Task] = []
        for files in by_partition.values():
            # Each task reads its deletes, so where there are many it is not worth cutting.
            deletes = sum(delete.size_bytes for delete in index.shared(files[0].partition_id))
            some, size_bytes = [], 0
            for file in files:
                some.append(file)
                size_bytes += file.size_bytes
                if size_bytes >= max(_TASK_BYTES, 10 * deletes) or file is files[-1]:
                    tasks.append((some, index.applying_to(some)))
                    some, size_bytes = [], 0
        return tasks

    def _add(
        self, found: dict[int, bytes], fields: Sequence[NestedField], tasks: Sequence[_Task]
    ) -> None:
        io, layout = self._table.io, TableLayout(self._metadata)
        # A column that has become required since may lack values in this snapshot.
        optional = [field.model_copy(update={"required": False}) for field in fields]

        def sketched(task: _Task) -> list[bytes]:
            own = [sketches.ColumnSketch() for _ in fields]
            with LiveRows(io, layout, self._specs, self._limits, lambda _: None) as reader:
                sources = reader.of(*task, optional).sources
                for arrays in _in_stretches(chain.from_iterable(scan(io, sources, self._limits))):
                    for sketch, array in zip(own, arrays, strict=True):
                        sketch.add(array)
            return [sketch.serialized() for sketch in own]

        for field in fields:
            found.setdefault(field.field_id, sketches.merged([]))
        for result in storage.concurrently(sketched, tasks, self._threads):
            for field, sketch in zip(fields, result, strict=True):
                found[field.field_id] = sketches.merged([found[field.field_id], sketch])

    def _write(self, found: Mapping[int, bytes]) -> str | None:
        head = self._head
        described = [
            BlobMetadata(
                type=sketches.BLOB_TYPE,
                snapshot_id=head.snapshot_id,
                sequence_number=head.sequence_number or 0,
                fields=[field.field_id],
                properties={"ndv": str(sketches.estimate(found[field.field_id]))},
            )
            for field in self._fields
        ]
        data, footer_bytes = puffin.file_of((b.model_dump(), found[b.fields[0]]) for b in described)
        file = StatisticsFile(
            snapshot_id=head.snapshot_id,
            statistics_path=metadata_location(
                self._metadata, f"{head.snapshot_id}-{uuid.uuid4()}.stats"
            ),
            file_size_in_bytes=len(data),
            file_footer_size_in_bytes=footer_bytes,
            blob_metadata=described,
        )
        return publish(self._table, file, data, SetStatisticsUpdate(statistics=file))


def _in_stretches(batches: Iterator[Batch]) -> Iterator[list[Any]]:
    """Small files' batches joined, since each call of numpy's has a fixed cost."""
    held: list[list[Any]] = []
    rows = size_bytes = 0
    for count, arrays in batches:
        held.append(list(arrays.values()))
        rows += count
        size_bytes += sum(array.get_total_buffer_size() for array in held[-1])
        if rows >= _STRETCH_ROWS or size_bytes >= _STRETCH_BYTES:
            yield _joined(held)
            held, rows, size_bytes = [], 0, 0
    if held:
        yield _joined(held)


def _joined(batches: Sequence[list[Any]]) -> list[Any]:
    return [pa.concat_arrays(c) if len(c) > 1 else c[0] for c in zip(*batches, strict=True)]
