"""Write a deletion vector, or before version 3 a position delete file."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace
from pyiceberg.io import FileIO
from pyroaring import BitMap64

from compaction_assets import storage
from compaction_assets.iceberg import puffin
from compaction_assets.iceberg.columns import FIELD_ID
from compaction_assets.iceberg.deletes import ages, vectors
from compaction_assets.iceberg.deletes.position_deletes import PATH_COLUMN, POSITION_COLUMN
from compaction_assets.iceberg.manifests.entries import (
    DELETED_PATH_FIELD_ID,
    DELETED_POSITION_FIELD_ID,
    POSITION_DELETES,
    Entry,
)
from compaction_assets.iceberg.manifests.manifest_writer import NewFile
from compaction_assets.iceberg.metrics import Metrics
from compaction_assets.parquet.read.mask import numbers_in

_WINDOW_ROWS = 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class NewDeletes:
    """The content of one delete file."""

    positions: Sequence[tuple[Entry, BitMap64]]
    """By data file, all of one partition. A vector has one."""
    since_ms: int
    """When the first of these rows was deleted, at the earliest."""
    sequence_number: int = -1
    """A negative one stands for the commit's."""

    def name(self, format_version: int) -> str:
        extension = "puffin" if format_version > 2 else "parquet"
        return f"{uuid.uuid4()}{ages.name_ending(self.since_ms, extension)}"

    def write(self, io: FileIO, location: str, format_version: int, codec: str) -> NewFile:
        in_order = sorted(self.positions, key=lambda pair: pair[0].location.encode())
        (first, positions), (last, _) = in_order[0], in_order[-1]
        entry = Entry(
            manifest="",
            location=location,
            size_bytes=0,
            rows=sum(len(rows) for _, rows in in_order),
            spec_id=first.spec_id,
            partition=first.partition,
            sequence_number=self.sequence_number,
            snapshot_id=None,
            content=POSITION_DELETES,
            referenced_location=first.location if first is last else None,
        )
        if format_version > 2:
            assert first is last
            blob, metrics = vectors.encode_vector(positions), Metrics()
            data = vectors.file_of(blob, first.location, len(positions))
            entry = replace(
                entry,
                format="PUFFIN",
                content_offset=puffin.FIRST_BLOB_OFFSET,
                content_size_bytes=len(blob),
            )
        else:
            data = _position_file(in_order, codec)
            # Most readers tell a file-scoped delete by these bounds.
            metrics = Metrics(
                lower_bounds={DELETED_PATH_FIELD_ID: first.location.encode()},
                upper_bounds={DELETED_PATH_FIELD_ID: last.location.encode()},
            )
        storage.write_bytes(io, location, data)
        return NewFile(replace(entry, size_bytes=len(data)), metrics)


def windows(rows: BitMap64) -> Iterator[range]:
    """Stretches that cover these rows, each small enough to be held as an array."""
    for start in range(rows.min(), rows.max() + 1, _WINDOW_ROWS) if rows else ():
        if rows.range_cardinality(start, start + _WINDOW_ROWS):
            yield range(start, start + _WINDOW_ROWS)


def _position_file(files: Sequence[tuple[Entry, BitMap64]], codec: str) -> bytes:
    def column(name: str, kind: pa.DataType, field_id: int) -> pa.Field:
        return pa.field(name, kind, False, {FIELD_ID: str(field_id)})

    paths = column(PATH_COLUMN, pa.dictionary(pa.int32(), pa.string()), DELETED_PATH_FIELD_ID)
    schema = pa.schema([paths, column(POSITION_COLUMN, pa.int64(), DELETED_POSITION_FIELD_ID)])
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=[PATH_COLUMN],
        compression=codec,
        data_page_version="1.0",
        store_schema=False,
        # pyarrow's level of 9 takes about a second for 200,000 positions.
        compression_level=1 if codec == "gzip" else None,
    ) as writer:
        for file, rows in files:
            for positions in (numbers_in(rows, window) for window in windows(rows)):
                indices = np.zeros(len(positions), np.int32)
                named = pa.DictionaryArray.from_arrays(indices, [file.location])
                writer.write_table(pa.table([named, positions], schema=schema))
    return bytes(sink.getvalue())
