"""Read the live entries of manifests, with everything that they inherit filled in."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.iceberg.manifests import avro
from compaction_assets.iceberg.manifests.decoder import as_dict
from compaction_assets.iceberg.manifests.manifest_list import Manifest, decoding
from compaction_assets.iceberg.partitions import Partitioning, Values
from compaction_assets.iceberg.refusals import unsupported
from compaction_assets.iceberg.values import is_float

EXISTING, ADDED, DELETED = 0, 1, 2
DATA, POSITION_DELETES, EQUALITY_DELETES = 0, 1, 2

DELETED_PATH_FIELD_ID = 2147483546
DELETED_POSITION_FIELD_ID = 2147483545

_MAX_BYTES_IN_FLIGHT = 32 * 2**20
_SMALL_BYTES = 64 * 2**10

PartitionId = tuple[int, Values]
FileId = tuple[str, int | None]


class Entry(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A live data or delete file. Staged records store it by position: add fields at the end."""

    manifest: str
    """The digest of the manifest that it was found in."""
    location: str
    size_bytes: int
    rows: int
    spec_id: int
    partition: Values
    sequence_number: int
    snapshot_id: int | None
    first_row_id: int | None = None
    format: str = "PARQUET"
    content: int = DATA
    equality_ids: tuple[int, ...] = ()
    referenced_location: str | None = None
    """The one data file that a position delete file or a deletion vector covers."""
    content_offset: int | None = None
    content_size_bytes: int | None = None
    is_encrypted: bool = False

    @property
    def partition_id(self) -> PartitionId:
        return self.spec_id, self.partition

    @property
    def file_id(self) -> FileId:
        # One Puffin file holds many deletion vectors.
        return self.location, self.content_offset

    @property
    def is_vector(self) -> bool:
        return self.format == "PUFFIN"

    @property
    def is_foreign(self) -> bool:
        return self.format in ("ORC", "AVRO")

    @property
    def anywhere(self) -> "Entry":
        """Equal for one entry, whichever manifest it has been moved to."""
        return msgspec.structs.replace(self, manifest="")


class StoredEntry(msgspec.Struct, frozen=True, gc=False):
    """An entry with what is needed to copy it. Spans are (start, value, end) within the block."""

    entry: Entry
    file_sequence_number: int | None
    block: bytes
    file_span: tuple[int, Any, int]
    block_size_span: tuple[int, Any, int] | None
    first_row_id_span: tuple[int, Any, int] | None

    @property
    def metrics(self) -> list[dict[int, Any]]:
        """Lower and upper bounds and, if read `with_counts`, null and NaN counts."""
        fields = self.file_span[1]
        return [as_dict(pairs) for pairs in (*fields[7:9], *fields[15:])]


class ManifestFile:
    """The bytes of one manifest."""

    def __init__(self, manifest: Manifest, data: bytes) -> None:
        self.manifest = manifest
        with decoding(manifest.manifest_path):
            # Without counts, only the length shows that a file was cut between two blocks.
            if manifest.lacks_counts and len(data) < manifest.manifest_length:
                raise ValueError("it is cut off")
            self._container = avro.Container(data)
            # The thread that fetched it can do this on another core, where memory allows.
            if len(data) <= _SMALL_BYTES:
                self._container.decompress_now()
        self.schema_json = self._container.schema_json

    def live_entries(
        self, partitioning: Partitioning, *, with_counts: bool = False
    ) -> Iterator[StoredEntry]:
        """Can be called once."""
        manifest = self.manifest
        digest, next_row_id = manifest.digest, manifest.first_row_id
        live = 0
        kinds = (POSITION_DELETES, EQUALITY_DELETES) if manifest.holds_deletes else (DATA, None)
        known: dict[Any, Values] = {}
        # As keys, 0.0 and -0.0 would be one partition.
        can_remember = not any(is_float(field.kind) for field in partitioning.fields)
        with decoding(manifest.manifest_path):
            read = _entry_reader(
                self.schema_json, tuple(f.id for f in partitioning.fields), with_counts
            )
            for block, row in self._container.records(read):
                status, snapshot_id, sequence, file_sequence, file_span = row
                if status == DELETED:
                    continue
                live += 1
                if status == ADDED or manifest.sequence_number == 0:
                    sequence = manifest.sequence_number if sequence is None else sequence
                    if file_sequence is None:
                        file_sequence = manifest.sequence_number
                elif sequence is None:
                    raise ValueError("an existing entry has no sequence number")
                (
                    content, location, format, stored_partition, rows, size_bytes, block_size_span,
                    lower, upper, key_metadata, equality_ids, row_id_span, referenced, offset,
                    length,
                ) = file_span[1][:15]  # fmt: skip
                if status not in (EXISTING, ADDED) or content not in kinds or "\0" in location:
                    raise ValueError(f"its entry for {location!r} is damaged")

                first_row_id = None
                if next_row_id is not None and not content:
                    first_row_id = row_id_span[1] if row_id_span else None
                    if first_row_id is None:
                        first_row_id, next_row_id = next_row_id, next_row_id + rows
                if content == POSITION_DELETES and referenced is None:
                    referenced = _only_path(lower, upper)
                if (partition := known.get(stored_partition)) is None:
                    partition = partitioning.values(stored_partition)
                    if can_remember and len(known) < 1024:
                        known[stored_partition] = partition
                entry = Entry(
                    digest,
                    location,
                    size_bytes,
                    rows,
                    manifest.partition_spec_id,
                    partition,
                    sequence,
                    manifest.added_snapshot_id if snapshot_id is None else snapshot_id,
                    first_row_id,
                    _FORMATS.get(format) or format.upper(),
                    content or DATA,
                    equality_ids or (),
                    referenced,
                    offset,
                    length,
                    bool(key_metadata),
                )
                yield StoredEntry(
                    entry, file_sequence, block, file_span, block_size_span, row_id_span
                )
            self._check_count(live)

    def live_files(self) -> list[tuple[str, int]]:
        """Only each file's location and size. In place of `live_entries`."""
        with decoding(self.manifest.manifest_path):
            rows = self._container.records(_file_reader(self.schema_json))
            files = [file for _, (status, file) in rows if status != DELETED]
            self._check_count(len(files))
        return files

    def _check_count(self, live: int) -> None:
        added, existing = self.manifest.added_files_count, self.manifest.existing_files_count
        # A file cut between two blocks reads without an error.
        if added is not None and existing is not None and live < added + existing:
            raise ValueError(f"it holds {live} live entries of {added + existing}")


def fetch_manifests(io: FileIO, manifests: Sequence[Manifest]) -> Iterator[ManifestFile]:
    """In order, read concurrently, with both the requests and the bytes in flight bounded."""
    largest = max((manifest.manifest_length for manifest in manifests), default=1)
    limit = max(2, min(storage.MAX_CONCURRENT_REQUESTS, _MAX_BYTES_IN_FLIGHT // max(largest, 1)))
    if any(manifest.key_metadata for manifest in manifests):
        raise unsupported("The table uses encryption")

    def fetch(row: Manifest) -> ManifestFile:
        # A commit reads again those that its plan has read.
        return ManifestFile(row, storage.read_immutable(io, row.manifest_path))

    if manifests and storage.is_plain_disk(io, manifests[0].manifest_path):
        return storage.read_ahead(fetch, manifests, lambda _: 1, limit, is_slow=False)
    return storage.concurrently(fetch, manifests, limit)


_FORMATS = {"PARQUET": "PARQUET", "parquet": "PARQUET"}


def _only_path(lower: Any, upper: Any) -> str | None:
    path = as_dict(lower).get(DELETED_PATH_FIELD_ID)
    return path.decode() if path and path == as_dict(upper).get(DELETED_PATH_FIELD_ID) else None


@lru_cache(maxsize=64)
def _file_reader(schema_json: bytes) -> avro.Reader:
    compiler = avro.Compiler()
    wanted = {0: None, 2: lambda schema: compiler.record(schema, {100: None, 104: None})}
    return compiler.record(json.loads(schema_json), wanted)


@lru_cache(maxsize=64)
def _entry_reader(
    schema_json: bytes, partition_field_ids: tuple[int, ...], with_counts: bool
) -> avro.Reader:
    compiler = avro.Compiler()

    def partition(schema: Any) -> avro.Reader:
        stored_ids = [field.get("field-id") for field in schema["fields"]]
        if set(partition_field_ids) <= set(stored_ids):
            return compiler.record(schema, dict.fromkeys(partition_field_ids))
        # Early version 1 writers numbered partition fields as they pleased.
        return compiler.value(schema)

    def with_span(schema: Any) -> avro.Reader:
        return avro.spanning(compiler.value(schema))

    def data_file(schema: Any) -> avro.Reader:
        wanted: dict[int, Any] = dict.fromkeys(
            (134, 100, 101, 102, 103, 104, 105, 125, 128, 131, 135, 142, 143, 144, 145)
        )
        wanted |= {102: partition, 105: with_span, 142: with_span}
        wanted |= {125: compiler.bytes_by_id, 128: compiler.bytes_by_id}
        wanted |= dict.fromkeys((110, 137) if with_counts else ())
        return avro.spanning(compiler.record(schema, wanted))

    return compiler.record(
        json.loads(schema_json), {0: None, 1: None, 3: None, 4: None, 2: data_file}
    )
