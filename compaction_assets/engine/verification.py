"""Check outputs with the ordinary reader before they are committed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io import FileIO

from compaction_assets.engine.ordering import float_bits
from compaction_assets.errors import CompactionError
from compaction_assets.parquet.format.leaves import as_lists
from compaction_assets.parquet.format.structs import FileMetaData
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.input_file import InputFile
from compaction_assets.parquet.read.reader import Batch, scan
from compaction_assets.parquet.read.source import BadFileError, ColumnMapping, Source, reading
from compaction_assets.parquet.write.output import WrittenFile


def _bad_output(location: str, problem: str) -> CompactionError:
    return CompactionError(
        f"The new file {location} failed its check: {problem}. It was removed, and no data "
        "was changed. Check the storage and the inputs, and try with copy_pages off."
    )


def check_footer(io: FileIO, file: WrittenFile) -> None:
    stored = InputFile(io, file.location, file.size_bytes)
    with closing(stored), _checking(file.location), reading(file.location):
        metadata = pq.read_metadata(pa.BufferReader(stored.tail()))
    if stored.size_bytes != file.size_bytes:
        raise _bad_output(file.location, "its size is not the one that was written")
    found = metadata.num_rows, metadata.num_row_groups, metadata.num_columns
    if found != (file.rows, len(file.row_group_offsets), len(file.columns)):
        raise _bad_output(file.location, "its footer is not the one that was written")


def check_content(
    io: FileIO,
    files: Sequence[WrittenFile],
    expected: Iterable[Batch],
    limits: Limits,
    heartbeat: Callable[[int], None],
    relabel: Callable[[FileMetaData], FileMetaData] | None = None,
) -> None:
    """Prove that the files hold exactly these rows, in this order."""
    wanted = _Rows(iter(expected))
    sources = [
        Source(
            location=f.location,
            size_bytes=f.size_bytes,
            rows=f.rows,
            map_columns=_as_stored,
            relabel=relabel,
        )
        for f in files
    ]
    for file, batches in zip(files, scan(io, sources, limits), strict=True):
        done = 0
        for rows, arrays in _checked(file.location, batches):
            start = 0
            while start < rows:
                count, originals = wanted.take(rows - start)
                if not count:
                    raise _bad_output(file.location, "it has more rows than its inputs")
                for column, original in originals.items():
                    if not _same(original, arrays[column].slice(start, count)):
                        place = f"column {column + 1}, at or after row {done + start:,}"
                        raise _bad_output(file.location, f"it differs from its inputs in {place}")
                start += count
            done += rows
            heartbeat(0)
    if wanted.take(1)[0]:
        raise _bad_output(files[-1].location if files else "set", "rows are missing from its end")


class _Rows:
    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches, self._start = batches, 0
        self._batch: Batch = 0, {}

    def take(self, most: int) -> Batch:
        if self._start == self._batch[0]:
            self._batch, self._start = next(self._batches, (0, {})), 0
        (rows, arrays), start = self._batch, self._start
        count = min(most, rows - start)
        self._start += count
        return count, {column: array.slice(start, count) for column, array in arrays.items()}


@contextmanager
def _checking(location: str) -> Iterator[None]:
    try:
        yield
    except BadFileError as error:
        raise _bad_output(location, error.problem) from error


def _checked(location: str, batches: Iterator[Batch]) -> Iterator[Batch]:
    with _checking(location):
        yield from batches


def _as_stored(schema: pa.Schema) -> list[ColumnMapping]:
    return [ColumnMapping(position, lambda array, _: array) for position in range(len(schema))]


def _same(first: Any, second: Any) -> bool:
    """Unlike Arrow's `equals`, NaN equals NaN and -0.0 differs from 0.0."""
    first, second = _plain(first), _plain(second)
    if pa.types.is_struct(first.type):
        children = map(_same, first.flatten(), second.flatten())
        return first.is_valid().equals(second.is_valid()) and all(children)
    if pa.types.is_nested(first.type):
        lengths = [pc.list_value_length(lists).cast("int64") for lists in (first, second)]
        return lengths[0].equals(lengths[1]) and _same(first.flatten(), second.flatten())
    if pa.types.is_floating(first.type):
        first, second = float_bits(first), float_bits(second)
    return bool(first.equals(second.cast(first.type)))


def _plain(array: Any) -> Any:
    array = as_lists(getattr(array, "storage", array))
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
