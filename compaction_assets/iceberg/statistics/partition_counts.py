"""Write the spec's partition statistics file for the head of a branch.

Manifests never change. So the counts of any earlier snapshot, less those of the manifests that have
left its list and plus those of the new ones, are the head's.
"""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.statistics import PartitionStatisticsFile
from pyiceberg.table.update import SetPartitionStatisticsUpdate
from pyiceberg.types import IntegerType, LongType, NestedField, StructType

from compaction_assets import storage
from compaction_assets.iceberg import columns
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.commits.history import lineage_of
from compaction_assets.iceberg.fan_out import partition_values
from compaction_assets.iceberg.locations import metadata_location
from compaction_assets.iceberg.manifests.entries import (
    DATA,
    EQUALITY_DELETES,
    Entry,
    PartitionId,
    fetch_manifests,
)
from compaction_assets.iceberg.manifests.list_checks import read_checked_list
from compaction_assets.iceberg.manifests.manifest_list import Manifest
from compaction_assets.iceberg.partitions import partitionings
from compaction_assets.iceberg.projection import field_ids
from compaction_assets.iceberg.statistics.publishing import publish
from compaction_assets.report import Statistics

_INT, _LONG = IntegerType(), LongType()
# By field id, from 3 on.
_COUNTS = {
    "data_record_count": _LONG,
    "data_file_count": _INT,
    "total_data_file_size_in_bytes": _LONG,
    "position_delete_record_count": _LONG,
    "position_delete_file_count": _INT,
    "equality_delete_record_count": _LONG,
    "equality_delete_file_count": _INT,
}


class PartitionCounts:
    def __init__(self, table: TableHandle, head: Snapshot) -> None:
        self._table, self._head, self._metadata = table, head, table.metadata
        self._specs = partitionings(table.metadata)
        # A field that was dropped from a version 1 spec stays in it as a void one.
        every = sorted(
            (field for spec in self._specs.values() for field in spec.fields),
            key=lambda field: (field.id, field.transform != "void"),
        )
        self.fields = list({field.id: field for field in every}.values())
        self._counts: dict[PartitionId, Counter[str]] = defaultdict(Counter)
        self._updated: dict[PartitionId, tuple[int, int]] = {}
        self._times = {s.snapshot_id: s.timestamp_ms for s in self._metadata.snapshots}

    def run(self, *, dry_run: bool) -> Statistics:
        head = self._head
        files = {file.snapshot_id: file for file in self._metadata.partition_statistics}
        if current := files.get(head.snapshot_id):
            return Statistics(
                snapshot_id=head.snapshot_id, location=current.statistics_path, was_current=True
            )
        then, now = self._load_earlier(files), self._listed(head)
        gone, new = list((then - now).elements()), list((now - then).elements())
        location = None
        if not dry_run:
            self._count(gone, -1)
            self._count(new, 1)
            location = self._write()
        return Statistics(
            snapshot_id=head.snapshot_id,
            location=location,
            files_read=len(gone) + len(new),
            is_incremental=bool(then),
        )

    def _listed(self, snapshot: Snapshot) -> Counter[Manifest]:
        rows = read_checked_list(self._table.io, snapshot.manifest_list, self._specs)
        return Counter(row for row in rows if row.may_have_live_entries)

    def _load_earlier(self, files: Mapping[int, PartitionStatisticsFile]) -> Counter[Manifest]:
        """Start from the nearest ancestor's counts, if they are usable. Gives its manifests."""
        line = lineage_of(self._metadata, self._head.snapshot_id).values()
        if base := next((s for s in line if s and s.snapshot_id in files), None):
            with suppress(storage.MissingFileError, pa.ArrowException):
                data = storage.read_bytes(self._table.io, files[base.snapshot_id].statistics_path)
                stored, listed = pq.ParquetFile(pa.BufferReader(data)).read(), self._listed(base)
                if self._fits(stored, listed):
                    self._load(stored)
                    return listed
        return Counter()

    def _fits(self, stored: pa.Table, listed: Counter[Manifest]) -> bool:
        if field_ids(stored.schema) != field_ids(self._schema()):
            return False
        names = [name for name in stored.column_names if name.endswith(("file_count", "dv_count"))]
        files = sum(
            (row.added_files_count or 0) + (row.existing_files_count or 0)
            for row in listed.elements()
        )
        return files == sum(count or 0 for name in names for count in stored[name].to_pylist())

    def _load(self, stored: pa.Table) -> None:
        by_id = {
            field.id: partition_values(field, column)
            for field, column in zip(self.fields, stored[0].combine_chunks().flatten(), strict=True)
        }
        for at, row in enumerate(stored.remove_column(0).to_pylist()):
            if spec := self._specs.get(row["spec_id"]):
                key = row["spec_id"], tuple(by_id[field.id][at] for field in spec.fields)
                self._counts[key].update(
                    {name: row.get(name) or 0 for name in (*_COUNTS, "dv_count")}
                )
                if row["last_updated_at"] is not None:
                    self._updated[key] = row["last_updated_at"], row["last_updated_snapshot_id"]

    def _count(self, manifests: Sequence[Manifest], sign: int) -> None:
        for file in fetch_manifests(self._table.io, manifests):
            for stored in file.live_entries(self._specs[file.manifest.partition_spec_id]):
                entry, key = stored.entry, stored.entry.partition_id
                for name, amount in _amounts(entry):
                    self._counts[key][name] += sign * amount
                if sign > 0 and entry.snapshot_id in self._times:
                    update = self._times[entry.snapshot_id], entry.snapshot_id
                    self._updated[key] = max(update, self._updated.get(key, update))

    def _schema(self) -> pa.Schema:
        is_v3 = self._metadata.format_version > 2
        names = Counter(field.name for field in self.fields)
        partition = StructType(
            *(
                NestedField(f.id, f.name if names[f.name] == 1 else f"{f.name}_{f.id}", f.type)
                for f in self.fields
            )
        )
        return columns.arrow_schema(
            [
                NestedField(1, "partition", partition, required=True),
                NestedField(2, "spec_id", _INT, required=True),
                *(
                    NestedField(id, name, kind, required=id <= 5 or is_v3)
                    for id, (name, kind) in enumerate(_COUNTS.items(), 3)
                ),
                NestedField(10, "total_record_count", _LONG),
                NestedField(11, "last_updated_at", _LONG),
                NestedField(12, "last_updated_snapshot_id", _LONG),
                *[NestedField(13, "dv_count", _INT, required=True)] * is_v3,
            ]
        )

    def _natives(self, key: PartitionId) -> list[Any]:
        own = {
            field.id: value for field, value in zip(self._specs[key[0]].fields, key[1], strict=True)
        }
        return [field.literal(own.get(field.id)) for field in self.fields]

    def _write(self) -> str | None:
        keys = [key for key, counts in self._counts.items() if any(counts.values())]
        # Nulls first, and NaN last.
        keys.sort(
            key=lambda key: ([() if v is None else (v != v, v) for v in self._natives(key)], key[0])
        )
        schema, natives = self._schema(), list(map(self._natives, keys))
        parts = [
            pa.array(
                [row[at] for row in natives], getattr(part.type, "storage_type", part.type)
            ).cast(part.type)
            for at, part in enumerate(schema[0].type)
        ]
        updated = [self._updated.get(key, (None, None)) for key in keys]
        found = {
            "partition": pa.StructArray.from_arrays(parts, fields=list(schema[0].type)),
            "spec_id": [spec_id for spec_id, _ in keys],
            **{name: [self._counts[key][name] for key in keys] for name in (*_COUNTS, "dv_count")},
            "total_record_count": [None] * len(keys),
            "last_updated_at": [time for time, _ in updated],
            "last_updated_snapshot_id": [snapshot_id for _, snapshot_id in updated],
        }
        sink = pa.BufferOutputStream()
        pq.write_table(
            pa.table(found, schema),
            sink,
            compression="zstd",
            store_decimal_as_integer=True,
            store_schema=False,
        )
        data, snapshot_id = bytes(sink.getvalue()), self._head.snapshot_id
        name = f"partition-stats-{snapshot_id}-{uuid.uuid4()}.parquet"
        file = PartitionStatisticsFile(
            snapshot_id=snapshot_id,
            statistics_path=metadata_location(self._metadata, name),
            file_size_in_bytes=len(data),
        )
        update = SetPartitionStatisticsUpdate(partition_statistics=file)
        return publish(self._table, file, data, update)


def _amounts(entry: Entry) -> Iterator[tuple[str, int]]:
    if entry.content == DATA:
        yield "total_data_file_size_in_bytes", entry.size_bytes
    kind = {DATA: "data", EQUALITY_DELETES: "equality_delete"}.get(entry.content, "position_delete")
    yield f"{kind}_record_count", entry.rows
    yield "dv_count" if entry.is_vector else f"{kind}_file_count", 1
