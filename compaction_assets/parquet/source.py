"""Read one input as batches in the output's schema. Schema evolution ends here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.errors import CompactionError, UnsupportedTableError, describe
from compaction_assets.parquet.output import leaf_count

_BATCH_BYTES = 8 * 2**20
_MAX_BATCH_ROWS = 65_536
_SMALL_FILE_BYTES = 8 * 2**20


class BadFileError(CompactionError):
    """An input is cut off, corrupt, or not what the table says it is."""

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(
            f"Cannot use {location}: {problem}. The table is unchanged. "
            "Restore the file, or take it out of the table."
        )
        self.location, self.problem = location, problem

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.location, self.problem)


class MappingError(Exception):
    """A sound file's values cannot be carried over exactly. Says why, and what to do."""


@dataclass(frozen=True, slots=True)
class ColumnMapping:
    """Where one top-level output column comes from."""

    position: int | None
    """Among the file's top-level columns; None if the file lacks it."""
    convert: Callable[[pa.Array | None, range], pa.Array]
    """Given the file's values, and their row positions in the file."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    location: str
    size_bytes: int
    rows: int
    map_columns: Callable[[pa.Schema], Sequence[ColumnMapping]]
    """Given the file's own schema."""


class SourceReader:
    def __init__(self, source: Source, file: pa.NativeFile) -> None:
        self.source = source
        self._reader = pq.ParquetReader()
        self._reader.open(
            file,
            pre_buffer=False,
            buffer_size=2**20,
            binary_type=pa.large_binary(),
            list_type=pa.LargeListType,
            # As nanoseconds, dates past the year 2262 overflow without an error.
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
        self.metadata = self._reader.metadata
        if self.metadata.num_rows != source.rows:
            raise BadFileError(
                source.location,
                f"it holds {self.metadata.num_rows:,} rows where {source.rows:,} are recorded",
            )

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        # Errors in the caller's loop do not pass through here, so they are not blamed on the file.
        with reading(self.source.location):
            yield from self._batches(schema)

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        file_schema = self._reader.schema_arrow
        mappings = self.source.map_columns(file_schema)
        wanted = sorted({m.position for m in mappings if m.position is not None})
        first_leaf = [0, *accumulate(leaf_count(field.type) for field in file_schema)]
        leaves = [leaf for at in wanted for leaf in range(first_leaf[at], first_leaf[at + 1])]
        row_groups = range(self.metadata.num_row_groups)
        decoded_bytes = sum(self.metadata.row_group(n).total_byte_size for n in row_groups)
        batch_rows = _BATCH_BYTES * self.source.rows // max(decoded_bytes, 1)
        start = 0
        for batch in self._reader.iter_batches(
            max(1, min(batch_rows, _MAX_BATCH_ROWS)), row_groups, leaves, use_threads=False
        ):
            rows = range(start, start + batch.num_rows)
            stored = dict(zip(wanted, batch.columns, strict=True))
            columns = [m.convert(stored.get(m.position), rows) for m in mappings]  # type: ignore[arg-type]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)
            start = rows.stop
        if start != self.source.rows:
            raise BadFileError(self.source.location, f"it ends after {start:,} rows")


@contextmanager
def reading(location: str) -> Iterator[None]:
    """Blame the file for whatever goes wrong while it is decoded."""
    try:
        yield
    except MappingError as error:
        raise UnsupportedTableError(
            f"Cannot rewrite {location}: {error}. The table is unchanged."
        ) from error
    except (pa.ArrowException, OSError, ValueError) as error:
        raise BadFileError(location, describe(error).rstrip(".")) from error


@contextmanager
def open_source(io: FileIO, source: Source) -> Iterator[SourceReader]:
    if source.size_bytes <= _SMALL_FILE_BYTES:
        stream = pa.BufferReader(storage.read_bytes(io, source.location))
    else:
        with storage.accessing(source.location, "read"):
            stream = io.new_input(source.location).open()
    with closing(stream):
        with reading(source.location):
            reader = SourceReader(source, stream)
        yield reader
