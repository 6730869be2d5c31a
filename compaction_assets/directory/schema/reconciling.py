"""Settle clashes between top-level columns that their types alone would not allow to unite.

pandas causes most of these: it makes floats of integers with a gap, and of a column with no value.
The footer's statistics decide. They may lie, so the conversion checks every value again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from compaction_assets.directory.schema.column_types import LeafType
from compaction_assets.directory.schema.shapes import Column, Shape
from compaction_assets.parquet.format.structs import ColumnMetaData, FileMetaData, Statistics

_INT64, _DOUBLE = LeafType("int", (64,)), LeafType("float", (64,))
_EXACT_IN_A_DOUBLE = 2**53
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True, slots=True)
class Contents:
    """What some files may hold, by column name."""

    floats: frozenset[str] = frozenset()
    """A float, be it NaN."""
    large: frozenset[str] = frozenset()
    """An integer beyond the range in which a double has them all."""

    def __or__(self, other: "Contents") -> "Contents":
        return Contents(self.floats | other.floats, self.large | other.large)


def places_of(shape: Shape) -> Iterator[tuple[int, Column]]:
    """The columns whose contents matter, each with its place among the leaves."""
    place = 0
    for column in shape:
        if is_float(column) or column.leaf == _INT64:
            yield place, column
        place += len([*column.leaves()])


def contents_of(footer: FileMetaData, places: list[tuple[int, Column]]) -> Contents:
    floats, large = set(), set()
    for group in (group for group in footer.row_groups if group.num_rows):
        for place, column in places:
            meta = group.columns[place].meta_data if place < len(group.columns) else None
            if meta and meta.statistics and meta.statistics.null_count == meta.num_values:
                continue
            if is_float(column):
                floats.add(column.name)
            elif not (meta and _fits_a_double(meta)):
                large.add(column.name)
    return Contents(frozenset(floats), frozenset(large))


def adapted(shape: Shape, contents: Contents, other: Shape, its_contents: Contents) -> Shape:
    """The shape, with the types that its columns can take to go with the other's."""
    rivals = {column.name: column for column in other}

    def adapt(column: Column) -> Column:
        name, rival = column.name, rivals.get(column.name)
        if not rival or (rival.leaf and rival.leaf.is_null):
            return column
        if is_float(column) and not is_float(rival) and name not in contents.floats:
            return replace(column, leaf=LeafType("unknown", ()))
        is_exact = column.leaf == _INT64 and not column.meaning and name not in contents.large
        if is_exact and is_float(rival) and name in its_contents.floats:
            double = pa.float64()
            return replace(column, leaf=_DOUBLE, shown=double, declared=double, origin=rival.origin)
        if ticks_in_one(column, rival) > 1:
            return replace(rival, nullable=column.nullable, metadata=column.metadata)
        return column

    return tuple(map(adapt, shape))


def is_float(column: Column) -> bool:
    return bool(column.leaf and column.leaf.name == "float")


def ticks_in_one(coarse: Column, fine: Column) -> int:
    """For two durations, how many of the second's units make one of the first's. Otherwise 1."""
    if not all(c.shown is not None and pa.types.is_duration(c.shown) for c in (coarse, fine)):
        return 1
    return _TICKS_PER_SECOND[fine.shown.unit] // _TICKS_PER_SECOND[coarse.shown.unit]


def _fits_a_double(meta: ColumnMetaData) -> bool:
    known = meta.statistics or Statistics()
    return all(
        bound and abs(int.from_bytes(bound, "little", signed=True)) <= _EXACT_IN_A_DOUBLE
        for bound in (known.min_value or known.min, known.max_value or known.max)
    )
