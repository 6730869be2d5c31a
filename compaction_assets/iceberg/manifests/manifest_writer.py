"""Write one manifest, from new files or from the entries of other manifests."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata

from compaction_assets import storage
from compaction_assets.iceberg.manifests import avro
from compaction_assets.iceberg.manifests import manifest_schemas as schemas
from compaction_assets.iceberg.manifests.entries import (
    ADDED,
    DATA,
    DELETED,
    EXISTING,
    Entry,
    StoredEntry,
)
from compaction_assets.iceberg.manifests.manifest_list import Manifest
from compaction_assets.iceberg.metrics import Metrics
from compaction_assets.iceberg.partitions import Partitioning, Summarizer

_V1_BLOCK_SIZE = 64 * 2**20
_BOUNDS_FIELD_IDS = (125, 128)


@dataclass(frozen=True, slots=True)
class NewFile:
    """A file to add. It takes the commit's sequence number if its entry has a negative one."""

    entry: Entry
    metrics: Metrics = field(default_factory=Metrics)
    sort_order_id: int | None = None


@dataclass(frozen=True, slots=True)
class WrittenManifest:
    """A manifest that can be listed under whichever sequence number an attempt gets."""

    row: Manifest
    lowest_sequence_number: int | None

    def listed_at(self, sequence_number: int) -> Manifest:
        lowest = self.lowest_sequence_number
        return self.row._replace(
            sequence_number=sequence_number,
            min_sequence_number=sequence_number if lowest is None else lowest,
        )


class ManifestWriter:
    """Holds one spec and one kind of content. It either adds files, or copies entries.

    Copying appends an entry's `data_file` bytes untouched, under its source's Avro type. That is
    many times faster than encoding, and keeps fields that we do not know.
    """

    def __init__(
        self,
        metadata: TableMetadata,
        partitioning: Partitioning,
        snapshot_id: int,
        *,
        holds_deletes: bool,
        source_schema_json: bytes | None = None,
    ) -> None:
        self._version = metadata.format_version
        self._partitioning, self._snapshot_id = partitioning, snapshot_id
        self._holds_deletes = holds_deletes
        self._content_prefix = b""
        if source_schema_json is None:
            data_file = schemas.new_file_schema(partitioning, self._version)
            self._encode = avro.encoder_for(data_file)
        else:
            data_file, adds_content = schemas.copied_file_schema(source_schema_json, self._version)
            self._content_prefix = avro.long_bytes(DATA) if adds_content else b""
        self._data_file_schema = data_file
        self._file = avro.ContainerWriter(
            schemas.entry_schema(data_file, self._version),
            _header(metadata, partitioning, holds_deletes),
        )
        self._summarizer = Summarizer(partitioning)
        self._files, self._rows = [0, 0, 0], [0, 0, 0]
        self._lowest_sequence_number: int | None = None

    @property
    def size_bytes(self) -> int:
        return self._file.body_bytes

    def add(self, file: NewFile) -> None:
        entry, metrics = file.entry, file.metrics
        data_file = {
            "content": entry.content,
            "file_path": entry.location,
            "file_format": entry.format,
            "partition": schemas.partition_record(self._partitioning, entry.partition),
            "record_count": entry.rows,
            "file_size_in_bytes": entry.size_bytes,
            "block_size_in_bytes": _V1_BLOCK_SIZE,
            "column_sizes": _pairs(metrics.column_sizes),
            "value_counts": _pairs(metrics.value_counts),
            "null_value_counts": _pairs(metrics.null_value_counts),
            "nan_value_counts": _pairs(metrics.nan_value_counts),
            "lower_bounds": _pairs(metrics.lower_bounds),
            "upper_bounds": _pairs(metrics.upper_bounds),
            "split_offsets": metrics.split_offsets or None,
            "equality_ids": list(entry.equality_ids) or None,
            "sort_order_id": file.sort_order_id,
            "referenced_data_file": entry.referenced_location,
            "content_offset": entry.content_offset,
            "content_size_in_bytes": entry.content_size_bytes,
        }
        sequence_number = entry.sequence_number if entry.sequence_number >= 0 else None
        self._append(ADDED, entry, sequence_number, None, self._encode(data_file))

    def copy(self, stored: StoredEntry, *, removed: bool, without_bounds: bool = False) -> None:
        data_file = self.cut(stored)
        if without_bounds:
            data_file = self._strip_bounds(data_file)
        self.paste(stored.entry, stored.file_sequence_number, data_file, removed=removed)

    @cached_property
    def _strip_bounds(self) -> Callable[[bytes], bytes]:
        return avro.emptying(self._data_file_schema, _BOUNDS_FIELD_IDS)

    def paste(
        self, entry: Entry, file_sequence_number: int | None, data_file: bytes, *, removed: bool
    ) -> None:
        status = DELETED if removed else EXISTING
        self._append(status, entry, entry.sequence_number, file_sequence_number, data_file)

    def cut(self, stored: StoredEntry) -> bytes:
        """The entry's `data_file`, as any writer with the same source schema takes it."""
        start, _, end = stored.file_span
        pieces = [self._content_prefix]
        block_size_span = stored.block_size_span if self._version > 1 else None
        if block_size_span or stored.first_row_id_span:
            cuts = sorted(filter(None, (block_size_span, stored.first_row_id_span)))
            for cut_start, _, cut_end in cuts:
                pieces.append(stored.block[start:cut_start])
                start = cut_end
        pieces.append(stored.block[start:end])
        if self._version > 2:
            pieces.append(avro.optional_long_bytes(stored.entry.first_row_id))
        return b"".join(pieces)

    def write(self, io: FileIO, location: str) -> WrittenManifest:
        data = self._file.finish()
        storage.write_bytes(io, location, data)
        return self.described(location, len(data))

    def described(self, location: str, size_bytes: int) -> WrittenManifest:
        row = Manifest(
            manifest_path=location,
            manifest_length=size_bytes,
            partition_spec_id=self._partitioning.spec.spec_id,
            content=int(self._holds_deletes),
            sequence_number=-1,
            min_sequence_number=-1,
            added_snapshot_id=self._snapshot_id,
            added_files_count=self._files[ADDED],
            existing_files_count=self._files[EXISTING],
            deleted_files_count=self._files[DELETED],
            added_rows_count=self._rows[ADDED],
            existing_rows_count=self._rows[EXISTING],
            deleted_rows_count=self._rows[DELETED],
            partitions=self._summarizer.summaries(),
        )
        return WrittenManifest(row, self._lowest_sequence_number)

    def _append(
        self,
        status: int,
        entry: Entry,
        sequence_number: int | None,
        file_sequence_number: int | None,
        data_file: bytes,
    ) -> None:
        kept_id = entry.snapshot_id if status == EXISTING else None
        snapshot_id = self._snapshot_id if kept_id is None else kept_id
        head = _entry_head(
            self._version, status, snapshot_id, sequence_number, file_sequence_number
        )
        self._file.append(head + data_file)
        self._files[status] += 1
        self._rows[status] += entry.rows
        self._summarizer.add(entry.partition)
        lowest = self._lowest_sequence_number
        if status != DELETED and sequence_number is not None:
            self._lowest_sequence_number = (
                sequence_number if lowest is None else min(lowest, sequence_number)
            )


@lru_cache(maxsize=256)
def _entry_head(version: int, status: int, snapshot_id: int, *numbers: int | None) -> bytes:
    """What comes before `data_file`. Consecutive entries mostly share it."""
    if version == 1:
        return avro.long_bytes(status) + avro.long_bytes(snapshot_id)
    optional = map(avro.optional_long_bytes, (snapshot_id, *numbers))
    return avro.long_bytes(status) + b"".join(optional)


def _pairs(by_field_id: dict[int, Any]) -> list[dict[str, Any]] | None:
    return [{"key": key, "value": value} for key, value in by_field_id.items()] or None


def _header(metadata: TableMetadata, partitioning: Partitioning, deletes: bool) -> dict[str, str]:
    # Readers bind the spec to this schema, so it must still have the spec's source columns.
    sources = {field.source_id for field in partitioning.fields}
    candidates = (metadata.schema(), *reversed(metadata.schemas))
    schema = next((s for s in candidates if sources <= s.field_ids), candidates[0])
    spec = json.loads(partitioning.spec.model_dump_json())
    header = {
        "schema": schema.model_dump_json(),
        "schema-id": str(schema.schema_id),
        "partition-spec": json.dumps(spec.get("fields", [])),
        "partition-spec-id": str(partitioning.spec.spec_id),
        "format-version": str(metadata.format_version),
    }
    if metadata.format_version > 1:
        header["content"] = "deletes" if deletes else "data"
    return header
