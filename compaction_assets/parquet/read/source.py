"""A source is a file, a column mapping and a mask. Schema evolution and deletes end with it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from compaction_assets.errors import CompactionError, UnsupportedTableError, describe
from compaction_assets.parquet.format.structs import FileMetaData
from compaction_assets.parquet.read.mask import RowMask


class BadFileError(CompactionError):
    """An input is cut off, corrupt, or not what it was said to be."""

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(
            f"Cannot use {location}: {problem}. It was left as it is. "
            "Restore the file, or take it out of the table or directory."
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
    verbatim: bool = False
    """Whether `convert` keeps every value, and every leaf in its place."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    location: str
    size_bytes: int
    rows: int
    map_columns: Callable[[pa.Schema], Sequence[ColumnMapping]]
    """Given the file's own schema."""
    mask: RowMask | None = None
    relabel: Callable[[FileMetaData], FileMetaData] | None = None
    """Gives the footer to read it by, in place of its own."""
    on_other_size: Callable[[str, int, int], None] | None = None
    """Told its location, `size_bytes` and its true size, if it is sound but these two differ."""

    def live_rows(self, rows: range | None = None) -> int:
        rows = range(self.rows) if rows is None else rows
        return len(rows) - (self.mask.count(rows) if self.mask else 0)


@contextmanager
def reading(location: str) -> Iterator[None]:
    """Blame the file for whatever goes wrong while it is decoded."""
    try:
        yield
    except MappingError as error:
        raise UnsupportedTableError(
            f"Cannot rewrite {location}: {error}. It was left as it is."
        ) from error
    except (pa.ArrowException, OSError, ValueError) as error:
        raise BadFileError(location, describe(error).rstrip(".")) from error
