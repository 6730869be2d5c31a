"""The leaf columns of a Parquet schema, and how their bounds compare."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.structs import SchemaElement

Bound = bool | int | float | bytes

_MAX_DEPTH = 200
_INTEGERS = {
    16: (pa.int16(), pa.uint16()),
    32: (pa.int32(), pa.uint32()),
    64: (pa.int64(), pa.uint64()),
}
_NUMBERS = {
    structs.BOOLEAN: struct.Struct("<?"),
    structs.INT32: struct.Struct("<i"),
    structs.INT64: struct.Struct("<q"),
    structs.FLOAT: struct.Struct("<f"),
    structs.DOUBLE: struct.Struct("<d"),
}


class Zeros(Flag):
    """A float's two zeros, which Parquet's bounds do not tell apart and a table's do."""

    NEITHER = 0
    NEGATIVE = auto()
    POSITIVE = auto()
    BOTH = NEGATIVE | POSITIVE


@dataclass(frozen=True, slots=True)
class LeafColumn:
    element: SchemaElement
    path: list[bytes]
    repetitions: tuple[int | None, ...]
    """Of each step of the path. They decide what the levels in a page mean."""

    @property
    def is_repeated(self) -> bool:
        return structs.REPEATED in self.repetitions

    @property
    def max_definition(self) -> int:
        return len(self.repetitions) - self.repetitions.count(structs.REQUIRED)

    @property
    def layout(self) -> tuple[object, ...]:
        """Equal for two leaves whose pages mean the same."""
        return self.element.type, self.width, self.repetitions

    @property
    def is_float(self) -> bool:
        logical = self.element.logical_type
        is_half = logical is not None and logical.float16 is not None
        return is_half or self.element.type in (structs.FLOAT, structs.DOUBLE)

    @property
    def is_decimal(self) -> bool:
        return self.element.precision is not None

    @property
    def width(self) -> int | None:
        """Bytes per value, if all take the same."""
        number = _NUMBERS.get(self.element.type or 0)
        if self.element.type == structs.BYTE_ARRAY:
            return None
        return number.size if number else self.element.type_length or 12

    def physical_value(self, bound: bytes) -> Bound:
        number = _NUMBERS.get(self.element.type or 0)
        return number.unpack(bound)[0] if number else bound

    def sort_key(self) -> Callable[[bytes], Any]:
        logical = self.element.logical_type or structs.LogicalType()
        if logical.integer and not logical.integer.is_signed:
            return lambda bound: int.from_bytes(bound, "little")
        if logical.float16:
            return lambda bound: struct.unpack("<e", bound)[0]
        if logical.decimal and self.element.type not in _NUMBERS:
            return lambda bound: int.from_bytes(bound, signed=True)
        return self.physical_value


def leaves_by_column(schema: Sequence[SchemaElement]) -> list[list[LeafColumn]]:
    """The leaves under each top-level column, in the order that row groups list them."""
    elements = iter(schema[1:])

    def below(path: list[bytes], repetitions: tuple[int | None, ...]) -> list[LeafColumn]:
        element = next(elements, None)
        if element is None or len(path) > _MAX_DEPTH:
            raise ValueError("its schema is cut off, or nested too deeply")
        path, repetitions = [*path, element.name], (*repetitions, element.repetition_type)
        if element.type is not None and not element.num_children:
            return [LeafColumn(element, path, repetitions)]
        return [leaf for _ in range(element.num_children or 0) for leaf in below(path, repetitions)]

    return [below([], ()) for _ in range(schema[0].num_children or 0)]


def survey_floats(values: Any, leaf: int = 0) -> Iterator[tuple[int, int, Zeros]]:
    """(leaf, NaNs, the zeros that it holds) for each float leaf of a column."""
    if pa.types.is_floating(values.type):
        yield leaf, pc.sum(pc.is_nan(values)).as_py() or 0, _zeros_in(values)
    elif pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from survey_floats(child, leaf)
            leaf += leaf_count(child.type)
    elif values.type.num_fields and _has_floats(values.type):
        yield from survey_floats(pc.list_flatten(as_lists(values)), leaf)


def _zeros_in(floats: Any) -> Zeros:
    found, bits = Zeros.NEITHER, floats.type.bit_width
    signed, unsigned = _INTEGERS[bits]
    for part in floats.chunks if isinstance(floats, pa.ChunkedArray) else [floats]:
        # The bits of -0.0 are the least signed integer, and those of 0.0 the least unsigned one.
        if pc.min(part.view(signed)).as_py() == -(2 ** (bits - 1)):
            found |= Zeros.NEGATIVE
        if pc.min(part.view(unsigned)).as_py() == 0:
            found |= Zeros.POSITIVE
    return found


def _has_floats(arrow_type: Any) -> bool:
    below = (arrow_type.field(child).type for child in range(arrow_type.num_fields))
    return pa.types.is_floating(arrow_type) or any(map(_has_floats, below))


def values_per_row(values: Any) -> Iterator[Any]:
    """For each leaf, what its pages count in each row, where a null or an empty list takes one."""
    if pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from values_per_row(child)
    elif pa.types.is_nested(values.type):
        lists = as_lists(values)
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        for per_item in values_per_row(pc.list_flatten(lists)):
            counts = lengths
            if per_item.max(initial=1) > 1:
                before = np.concatenate([[0], np.cumsum(per_item)])
                counts = np.diff(before[np.cumsum(lengths)], prepend=0)
            yield np.maximum(counts, 1)
    else:
        yield np.ones(len(values), np.int8)


def as_lists(values: Any) -> Any:
    """Arrow's list functions do not take maps."""
    if not pa.types.is_map(values.type):
        return values
    return values.cast(pa.list_(pa.struct([values.type.key_field, values.type.item_field])))


def leaf_count(arrow_type: Any) -> int:
    """How many Parquet columns store a value of this type."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        arrow_type = arrow_type.storage_type
    children = range(arrow_type.num_fields)
    return sum(leaf_count(arrow_type.field(child).type) for child in children) or 1
