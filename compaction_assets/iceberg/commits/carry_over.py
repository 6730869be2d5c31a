"""Move position deletes that landed on a rewrite's inputs over to its outputs.

A rewrite that keeps order leaves out only the rows that it dropped. So an input row's place in the
outputs is its number in the group, less the number of dropped rows before it.
"""

import uuid
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace
from pyiceberg.io import FileIO
from pyroaring import BitMap64

from compaction_assets import storage
from compaction_assets.iceberg.columns import FIELD_ID
from compaction_assets.iceberg.deletes import puffin
from compaction_assets.iceberg.deletes.position_deletes import PATH_COLUMN, POSITION_COLUMN
from compaction_assets.iceberg.manifests.entries import (
    DELETED_PATH_FIELD_ID,
    DELETED_POSITION_FIELD_ID,
    POSITION_DELETES,
    Entry,
)
from compaction_assets.iceberg.manifests.manifest_writer import NewFile
from compaction_assets.iceberg.metrics import Metrics
from compaction_assets.parquet.read.mask import Numbers, bitmap_of, numbers_in

_WINDOW_ROWS = 2**20


def positions_in_outputs(
    late: BitMap64, dropped: BitMap64, outputs: Sequence[Entry]
) -> Iterator[tuple[Entry, BitMap64]]:
    """The outputs that hold any of these input rows, none of which was dropped."""
    places = BitMap64()
    for window in _windows(late):
        rows = numbers_in(late, window)
        earlier = dropped.range_cardinality(0, window.start)
        places |= bitmap_of(rows - earlier - np.searchsorted(numbers_in(dropped, window), rows))
    first = 0
    for output in outputs:
        positions = BitMap64()
        for window in _windows(inside := places & BitMap64(range(first, first + output.rows))):
            positions |= bitmap_of(numbers_in(inside, window) - first)
        if positions:
            yield output, positions
        first += output.rows


def delete_location(output: Entry, format_version: int) -> str:
    extension = "puffin" if format_version > 2 else "parquet"
    return f"{output.location.rpartition('/')[0]}/{uuid.uuid4()}-deletes.{extension}"


def write_deletes(
    io: FileIO, location: str, output: Entry, positions: BitMap64, format_version: int
) -> NewFile:
    """A deletion vector, or before version 3 a position delete file, for one output."""
    entry = replace(
        output,
        location=location,
        rows=len(positions),
        content=POSITION_DELETES,
        referenced_location=output.location,
        sequence_number=-1,
    )
    metrics = Metrics()
    if format_version > 2:
        blob = puffin.encode_vector(positions)
        data = puffin.file_of(blob, output.location, len(positions))
        entry = replace(
            entry,
            format="PUFFIN",
            content_offset=puffin.FIRST_BLOB_OFFSET,
            content_size_bytes=len(blob),
        )
    else:
        data = _position_file(
            output.location, (numbers_in(positions, w) for w in _windows(positions))
        )
        # Most readers tell a file-scoped delete by these bounds.
        path = {DELETED_PATH_FIELD_ID: output.location.encode()}
        metrics = Metrics(lower_bounds=path, upper_bounds=path)
    storage.write_bytes(io, location, data)
    return NewFile(replace(entry, size_bytes=len(data)), metrics)


def _windows(rows: BitMap64) -> Iterator[range]:
    for start in range(rows.min(), rows.max() + 1, _WINDOW_ROWS) if rows else ():
        if rows.range_cardinality(start, start + _WINDOW_ROWS):
            yield range(start, start + _WINDOW_ROWS)


def _position_file(path: str, batches: Iterator[Numbers]) -> bytes:
    def column(name: str, kind: pa.DataType, field_id: int) -> pa.Field:
        return pa.field(name, kind, False, {FIELD_ID: str(field_id)})

    paths = column(PATH_COLUMN, pa.dictionary(pa.int32(), pa.string()), DELETED_PATH_FIELD_ID)
    schema = pa.schema([paths, column(POSITION_COLUMN, pa.int64(), DELETED_POSITION_FIELD_ID)])
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=[PATH_COLUMN],
        compression="gzip",
        data_page_version="1.0",
        store_schema=False,
    ) as writer:
        for positions in batches:
            named = pa.DictionaryArray.from_arrays(np.zeros(len(positions), np.int32), [path])
            writer.write_table(pa.table([named, positions], schema=schema))
    return bytes(sink.getvalue())
