"""What the outputs should look like, and what is known of them once written."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from compaction_assets.parquet.format.leaves import Bound
from compaction_assets.parquet.format.structs import FileMetaData, SortingColumn


@dataclass(frozen=True, slots=True, kw_only=True)
class BloomFilter:
    false_positive_rate: float
    distinct_values: int | None
    max_bytes: int

    @property
    def capacity(self) -> int:
        """The most distinct values that it can be sized for. Sizes are powers of two."""
        size_bytes = 1 << (self.max_bytes.bit_length() - 1)
        return int(size_bytes * -math.log1p(-(self.false_positive_rate ** (1 / 8))))


@dataclass(frozen=True, slots=True, kw_only=True)
class OutputFormat:
    schema: pa.Schema
    codec: str | None
    """One of pyarrow's names. None keeps the first input's, so that its readers can read ours."""
    codec_level: int | None = None
    row_group_bytes: int = 128 * 2**20
    row_group_rows: int | None = None
    page_bytes: int = 2**20
    page_rows: int = 20_000
    dictionary_bytes: int = 2 * 2**20
    bloom_filters: Mapping[int, BloomFilter] = field(default_factory=dict)
    """By the leaf column's position in the file."""
    dictionary_columns: frozenset[int] = frozenset()
    """Top-level primitive columns that get a dictionary even where it saves nothing."""
    categories: Mapping[int, Any] = field(default_factory=dict)
    """What every dictionary of a top-level column begins with, since its order has a meaning."""
    decimals_as_integers: bool = True
    """For those of up to 18 digits."""
    unordered_leaves: frozenset[int] = frozenset()
    """Leaves that get no bounds: none are wanted, or `relabel` gives them a type with no order."""
    sorting_columns: tuple[SortingColumn, ...] = ()
    """The order that the rows come in. Each file declares as much of it as holds in Parquet's."""
    proves_copies: bool = False
    """Whether copied pages without a checksum are decoded once, as their originals will go."""
    text_leaves: frozenset[int] = frozenset()
    """Those whose stored values must be UTF-8. Readers refuse a whole file for one that is not."""
    relabel: Callable[[FileMetaData], FileMetaData] | None = None
    """Gives the footer to write, in place of the one that `schema` makes."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnSummary:
    """One leaf column of a file. None means unknown."""

    size_bytes: int
    values: int
    nulls: int | None
    nans: int | None
    bounds: tuple[Bound, ...] | None
    """Physical values that enclose all others, NaN aside. Their order is the reader's to know."""

    def __add__(self, other: "ColumnSummary") -> "ColumnSummary":
        both = ((getattr(self, name), getattr(other, name)) for name in ColumnSummary.__slots__)
        sums: list[Any] = [None if a is None or b is None else a + b for a, b in both]
        return ColumnSummary(**dict(zip(ColumnSummary.__slots__, sums, strict=True)))


@dataclass(frozen=True, slots=True, kw_only=True)
class WrittenFile:
    location: str
    size_bytes: int
    rows: int
    row_group_offsets: tuple[int, ...]
    columns: tuple[ColumnSummary, ...]
