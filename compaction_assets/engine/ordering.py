"""The order of rows, stated once for Arrow's kernels and for Python's comparisons.

Text and binary compare as unsigned bytes. Floats have -0.0 before 0.0, and NaN last.
"""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import total_ordering
from itertools import accumulate, takewhile
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from compaction_assets.parquet.format.leaves import leaf_count
from compaction_assets.parquet.format.structs import SortingColumn

Position = tuple[Any, ...]
"""A place in the order. Positions compare as their rows do."""

BEFORE_ALL, AFTER_ALL = (-2,), (2,)
_MAGNITUDE = 2**63 - 1


@dataclass(frozen=True, slots=True)
class SortKey:
    column: int
    """Among the output's top-level columns."""
    extract: Callable[[Any], Any] = lambda values: values
    descending: bool = False
    nulls_first: bool = True
    is_plain: bool = False
    """Whether it is a whole top-level column, of a type that Parquet orders as we do."""

    def values(self, arrays: Mapping[int, Any]) -> Any:
        """The key as integers, decimals, booleans or bytes, which Arrow and Python order alike."""
        values = self.extract(arrays[self.column])
        values = getattr(values, "storage", values)
        if pa.types.is_floating(values.type):
            bits = float_bits(values)
            return pc.if_else(pc.less(bits, 0), pc.bit_wise_xor(bits, _MAGNITUDE), bits)
        if pa.types.is_temporal(values.type):
            return values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
        if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
            return values.cast(pa.large_binary())
        return values

    def place(self, value: Any) -> tuple[Any, ...]:
        """This key's part of a `Position`."""
        if value is None:
            return (-1,) if self.nulls_first else (1,)
        if isinstance(value, float):
            (bits,) = struct.unpack(
                "<q", struct.pack("<d", math.nan if math.isnan(value) else value)
            )
            value = bits ^ _MAGNITUDE if bits < 0 else bits
        elif isinstance(value, str):
            value = value.encode()
        return 0, _Reversed(value) if self.descending else value


@dataclass(frozen=True, slots=True, kw_only=True)
class Arrangement:
    """How a group's rows are to be ordered, and which of them are duplicates."""

    strategy: Literal["binpack", "sort", "zorder"] = "binpack"
    keys: Sequence[SortKey] = ()
    unique_keys: Sequence[SortKey] = ()
    latest: SortKey | None = None

    def sorting_columns(self, schema: pa.Schema) -> tuple[SortingColumn, ...]:
        """The leading keys that a footer can declare."""
        if self.strategy != "sort":
            return ()
        first_leaves = [0, *accumulate(leaf_count(field.type) for field in schema)]
        return tuple(
            SortingColumn(first_leaves[key.column], key.descending, key.nulls_first)
            for key in takewhile(lambda key: key.is_plain, self.keys)
        )


@total_ordering
@dataclass(frozen=True, slots=True)
class _Reversed:
    value: Any

    def __lt__(self, other: "_Reversed") -> bool:
        return bool(other.value < self.value)


def float_bits(floats: Any) -> Any:
    """Integers that are equal where the floats are, if NaN equals NaN and -0.0 differs from 0.0."""
    doubles = floats.cast("float64")
    return pc.if_else(pc.is_nan(doubles), math.nan, doubles).view(pa.int64())


def position_of(keys: Sequence[SortKey], columns: Sequence[Any], row: int) -> Position:
    """`columns` are the keys' values."""
    return tuple([key.place(c[row].as_py()) for key, c in zip(keys, columns, strict=True)])


def sorting_indices(keys: Sequence[SortKey], columns: Sequence[Any]) -> Any:
    """Stable."""
    names = [str(number) for number in range(len(keys))]
    order = [
        (
            name,
            "descending" if key.descending else "ascending",
            "at_start" if key.nulls_first else "at_end",
        )
        for name, key in zip(names, keys, strict=True)
    ]
    return pc.sort_indices(pa.table(list(columns), names), order)


def is_sorted(keys: Sequence[SortKey], columns: Sequence[Any]) -> bool:
    indices = sorting_indices(keys, columns)
    return bool(indices.equals(pa.arange(0, len(indices)).cast(indices.type)))


def starts_of_ties(columns: Sequence[Any], previous: Sequence[Any] | None) -> Any:
    """For sorted rows, whether each differs from the one before. `previous` is one row long."""
    differs = pa.repeat(False, len(columns[0]))
    for number, column in enumerate(columns):
        first = column.slice(0, 1) if previous is None else previous[number]
        before = pa.concat_arrays([first, column.slice(0, len(column) - 1)])
        one_is_null = pc.xor(column.is_null(), before.is_null())
        differs = pc.or_(differs, pc.coalesce(pc.not_equal(column, before), one_is_null))
    starts = differs.to_numpy(zero_copy_only=False, writable=True)
    starts[0] |= previous is None
    return starts
