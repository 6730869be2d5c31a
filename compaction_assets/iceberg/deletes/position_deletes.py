"""Read position delete files and deletion vectors, each file once.

A group's rows are numbered from 0 across all its inputs, so that one bitmap covers the group.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.io import FileIO
from pyroaring import BitMap64

from compaction_assets.iceberg import compat
from compaction_assets.iceberg.deletes import vectors
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex, is_older
from compaction_assets.iceberg.manifests.entries import Entry
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.input_file import InputFile, fetch
from compaction_assets.parquet.read.mask import Numbers, bitmap_of, numbers_in
from compaction_assets.parquet.read.source import reading
from compaction_assets.report import format_size

PATH_COLUMN, POSITION_COLUMN = "file_path", "pos"

_WINDOW_ROWS = 2**22
_BATCH_ROWS = 2**16


def is_readable(delete: Entry) -> bool:
    """As it lies there, with no conversion."""
    return delete.format in ("PARQUET", "PUFFIN") and not delete.is_encrypted


def first_rows(inputs: Sequence[Entry]) -> list[int]:
    """The number of each input's first row."""
    return list(accumulate((entry.rows for entry in inputs[:-1]), initial=0))


def rows_deleted_by_position(
    io: FileIO,
    inputs: Sequence[Entry],
    deletes: Sequence[Entry],
    limits: Limits,
    heartbeat: Callable[[int], None] = lambda _: None,
) -> BitMap64:
    """`deletes` are the position files and vectors that apply to any input."""
    placed = {e.location: (e, first) for e, first in zip(inputs, first_rows(inputs), strict=True)}
    with_vector = {delete.referenced_location for delete in deletes if delete.is_vector}
    listed_in: dict[str, list[Entry]] = defaultdict(list)
    for delete in deletes:
        listed_in[delete.location].append(delete)

    def span(path: str, delete: Entry) -> tuple[int, int]:
        """The first row and row count of the input at a path, if this delete applies to it."""
        if path in placed and path not in with_vector:
            entry, first = placed[path]
            only = delete.referenced_location
            covers = only == path if only else delete.partition_id == entry.partition_id
            if covers and is_older(entry.sequence_number, delete):
                return first, entry.rows
        return 0, 0

    deleted = BitMap64()
    with closing(fetch(io, [listed[0] for listed in listed_in.values()], limits)) as files:
        for first_listed, file in files:
            with closing(file), reading(first_listed.location):
                for delete in listed_in[first_listed.location]:
                    if delete.is_vector:
                        entry, first = placed[delete.referenced_location or ""]
                        for positions in _vector_positions(file, delete, entry.rows):
                            deleted |= bitmap_of(positions + first)
                        continue
                    for paths, codes, positions in _file_positions(file, delete):
                        firsts, counts = np.array([span(path, delete) for path in paths]).T
                        inside = (positions >= 0) & (positions < counts[codes])
                        deleted |= bitmap_of((positions + firsts[codes])[inside])
            heartbeat(0)
    return deleted


def by_file(rows: BitMap64, inputs: Sequence[Entry]) -> dict[str, BitMap64]:
    """A group's rows as positions in the inputs that have any, by location."""
    found: dict[str, BitMap64] = defaultdict(BitMap64)
    for entry, first in zip(inputs, first_rows(inputs), strict=False):
        for start in range(first, first + entry.rows, _WINDOW_ROWS):
            stop = min(start + _WINDOW_ROWS, first + entry.rows)
            if rows.range_cardinality(start, stop):
                found[entry.location] |= bitmap_of(numbers_in(rows, range(start, stop)) - first)
    return dict(found)


def positions_by_file(
    io: FileIO,
    inputs: Sequence[Entry],
    index: DeleteIndex,
    limits: Limits,
    heartbeat: Callable[[int], None] = lambda _: None,
) -> tuple[dict[str, BitMap64], dict[str, BitMap64]]:
    """What each input's own position deletes remove, and what shared ones do."""

    def deleted(files: Sequence[Entry], deletes: Sequence[Entry]) -> dict[str, BitMap64]:
        return by_file(rows_deleted_by_position(io, files, deletes, limits, heartbeat), files)

    if not inputs:
        return {}, {}
    own = deleted(inputs, [delete for entry in inputs for delete in index.file_scoped(entry)])
    if not (exposed := [entry for entry in inputs if not index.has_vector(entry)]):
        return own, {}
    return own, deleted(
        exposed, [d for d in index.applying_to(exposed) if not d.referenced_location]
    )


class NamedFiles:
    """Which data files the position delete files name, where their metadata does not say."""

    def __init__(self, io: FileIO) -> None:
        self._io = io
        self._named: dict[str, set[str]] = {}

    def read(self, deletes: Iterable[Entry]) -> None:
        unread = [delete for delete in deletes if delete.location not in self._named]
        with closing(fetch(self._io, unread, Limits())) as files:
            for delete, file in files:
                with closing(file), reading(delete.location):
                    batches = _file_positions(file, delete)
                    named = {sys.intern(path) for paths, _, _ in batches for path in paths}
                self._named[delete.location] = named

    def __getitem__(self, delete: Entry) -> set[str]:
        return self._named[delete.location]


def _vector_positions(file: InputFile, delete: Entry, rows: int) -> Iterator[Numbers]:
    start = delete.content_offset or 0
    end = start + (delete.content_size_bytes or 0)
    if file.size_bytes < end:
        raise ValueError(f"it is cut off: it should be {format_size(delete.size_bytes)} long")
    vector = vectors.decode_vector(file.read(start, end), delete.rows)
    for first in range(0, rows, _WINDOW_ROWS):
        yield numbers_in(vector, range(first, min(first + _WINDOW_ROWS, rows)))


def _file_positions(file: InputFile, delete: Entry) -> Iterator[tuple[list[str], Numbers, Numbers]]:
    """Batches of the distinct paths, each row's index into them, and each row's position."""
    file.correct_size()
    stream = file.for_pyarrow(0, file.size_bytes)
    # The path nearly always comes first, and opening a small file costs more than decoding it.
    reader = _open(stream, path_leaf=0)
    leaves = {".".join(path): leaf for leaf, path in enumerate(reader.column_paths)}
    if not {PATH_COLUMN, POSITION_COLUMN} <= leaves.keys():
        raise ValueError(f"it lacks the columns {PATH_COLUMN} and {POSITION_COLUMN}")
    wanted = [leaves[PATH_COLUMN], leaves[POSITION_COLUMN]]
    if wanted[0] != 0:
        reader = _open(stream, path_leaf=wanted[0])
    rows, row_groups = 0, range(reader.num_row_groups)
    for batch in reader.iter_batches(_BATCH_ROWS, row_groups, wanted, use_threads=False):
        paths, positions = batch[PATH_COLUMN], batch[POSITION_COLUMN]
        if not pa.types.is_dictionary(paths.type):
            paths = paths.dictionary_encode()
        if paths.null_count or positions.null_count:
            raise ValueError("it has a null path or position")
        rows += len(batch)
        names = _as(paths.dictionary, pa.string()).to_pylist()
        yield names, paths.indices.to_numpy(), _as(positions, pa.int64()).to_numpy()
    if rows != delete.rows:
        raise ValueError(f"it holds {rows:,} rows where the table records {delete.rows:,}")


def _open(stream: Any, path_leaf: int) -> Any:
    reader = compat.ParquetReader()
    reader.open(
        stream,
        read_dictionary=[path_leaf],
        pre_buffer=False,
        buffer_size=2**20,
        page_checksum_verification=True,
    )
    return reader


def _as(array: Any, wanted: Any) -> Any:
    return array if array.type == wanted else array.cast(wanted)
