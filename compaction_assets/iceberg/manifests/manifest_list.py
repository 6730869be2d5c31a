"""Read and write a snapshot's list of manifests, keeping every field of every row."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.errors import describe
from compaction_assets.iceberg.manifests import avro
from compaction_assets.iceberg.partitions import FieldSummary
from compaction_assets.parquet.read.source import BadFileError

NEVER = 2**63
"""Above every sequence number."""


class Manifest(NamedTuple):
    """A row of a manifest list, under the spec's names."""

    manifest_path: str
    manifest_length: int
    partition_spec_id: int
    content: int
    sequence_number: int
    min_sequence_number: int
    added_snapshot_id: int | None
    added_files_count: int | None
    existing_files_count: int | None
    deleted_files_count: int | None
    added_rows_count: int | None
    existing_rows_count: int | None
    deleted_rows_count: int | None
    partitions: tuple[FieldSummary, ...] | None
    key_metadata: bytes | None = None
    first_row_id: int | None = None

    @property
    def holds_deletes(self) -> bool:
        return self.content != 0

    @property
    def may_have_live_entries(self) -> bool:
        return self.added_files_count != 0 or self.existing_files_count != 0

    @property
    def lacks_counts(self) -> bool:
        return None in self[7:13]

    @property
    def is_complete(self) -> bool:
        """Whether it has all that version 1 could leave out and later versions require."""
        return None not in self[6:13]

    @property
    def digest(self) -> str:
        """Equal for two rows only if their entries are: the same file, inheriting the same."""
        inherited = f"{self.sequence_number} {self.added_snapshot_id} {self.first_row_id}"
        return blake2b(f"{inherited} {self.manifest_path}".encode(), digest_size=10).hexdigest()


_FIELD_IDS = (500, 501, 502, 517, 515, 516, 503, 504, 505, 506, 512, 513, 514, 507, 519, 520)
_SUMMARY_FIELD_IDS = (509, 518, 510, 511)


def oldest_data(manifests: Iterable[Manifest]) -> int:
    """The lowest sequence number among the live data files of a snapshot's manifests."""

    def oldest(row: Manifest) -> int:
        # pyiceberg writes the manifest's own number where its existing entries have 0.
        is_suspect = (
            row.existing_files_count != 0 and row.min_sequence_number >= row.sequence_number
        )
        return 0 if is_suspect else row.min_sequence_number

    holding = (row for row in manifests if not row.holds_deletes and row.may_have_live_entries)
    return min(map(oldest, holding), default=NEVER)


@contextmanager
def decoding(location: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, OSError, zlib.error) as error:
        raise BadFileError(location, describe(error)) from error


def read_manifest_list(io: FileIO, location: str) -> list[Manifest]:
    data = storage.read_bytes(io, location)
    with decoding(location):
        container = avro.Container(data)
        return [row for _, row in container.records(_row_reader(container.schema_json))]


class ListReader:
    """Reads many lists, which mostly repeat each other, and decodes each row only once."""

    def __init__(self) -> None:
        self._seen: dict[bytes, avro.Seen] = defaultdict(avro.Seen)

    def rows_in(self, location: str, data: bytes) -> list[Manifest]:
        with decoding(location):
            container = avro.Container(data)
            schema = container.schema_json
            if _begins_with_path(schema):
                return container.records_reusing(_row_reader(schema), self._seen[schema])
            return [row for _, row in container.records(_row_reader(schema))]


def write_manifest_list(
    io: FileIO, location: str, manifests: Iterable[Manifest], header: Mapping[str, str]
) -> None:
    schema, encode = _row_schema(int(header["format-version"]))
    writer = avro.ContainerWriter(schema, header)
    for manifest in manifests:
        row = manifest._asdict()
        if manifest.partitions is not None:
            row["partitions"] = [summary._asdict() for summary in manifest.partitions]
        writer.append(encode(row))
    storage.write_bytes(io, location, writer.finish())


def avro_field(field_id: int, name: str, type: Any, *, optional: bool = False) -> dict[str, Any]:
    if optional:
        return {"name": name, "type": ["null", type], "default": None, "field-id": field_id}
    return {"name": name, "type": type, "field-id": field_id}


def _manifest(row: tuple[Any, ...]) -> Manifest:
    # Version 1 has no content kinds or sequence numbers.
    return Manifest._make((*row[:3], row[3] or 0, row[4] or 0, row[5] or 0, *row[6:]))


@lru_cache(maxsize=16)
def _begins_with_path(schema_json: bytes) -> bool:
    return bool(json.loads(schema_json)["fields"][0]["type"] == "string")


@lru_cache(maxsize=16)
def _row_reader(schema_json: bytes) -> avro.Reader:
    compiler = avro.Compiler()

    def summary(schema: Any) -> avro.Reader:
        read = compiler.record(schema, dict.fromkeys(_SUMMARY_FIELD_IDS))
        return lambda decoder: FieldSummary(*read(decoder))

    wanted: dict[int, Any] = dict.fromkeys(_FIELD_IDS)
    wanted[507] = lambda schema: compiler.value(schema, summary)
    read_row = compiler.record(json.loads(schema_json), wanted)
    return lambda decoder: _manifest(read_row(decoder))


@cache
def _row_schema(version: int) -> tuple[Any, Any]:
    summary = {
        "type": "record",
        "name": "r508",
        "fields": [
            avro_field(field_id, name, type, optional=name != "contains_null")
            for field_id, name, type in zip(
                _SUMMARY_FIELD_IDS,
                FieldSummary._fields,
                ("boolean", "boolean", "bytes", "bytes"),
                strict=True,
            )
        ],
    }
    types = (
        *("string", "long", "int", "int", "long", "long", "long"),
        *("int", "int", "int", "long", "long", "long"),
        *({"type": "array", "items": summary, "element-id": 508}, "bytes", "long"),
    )
    absent = {1: (515, 516, 517, 520), 2: (520,)}.get(version, ())
    optional = (507, 519, 520, *((503, 504, 505, 506, 512, 513, 514) if version == 1 else ()))
    fields = [
        avro_field(field_id, name, type, optional=field_id in optional)
        for field_id, name, type in zip(_FIELD_IDS, Manifest._fields, types, strict=True)
        if field_id not in absent
    ]
    schema = {"type": "record", "name": "manifest_file", "fields": fields}
    return schema, avro.encoder_for(schema)
