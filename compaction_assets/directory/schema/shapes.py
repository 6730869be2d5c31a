"""A file's columns as a tree, and the union of two such trees by name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, Literal

import pyarrow as pa

from compaction_assets.directory.footers import declared_schema
from compaction_assets.directory.schema import nesting
from compaction_assets.directory.schema.column_types import (
    LeafType,
    UnknownTypeError,
    leaf_type,
    widened,
)
from compaction_assets.parquet.format.structs import FileMetaData, SchemaElement

FIELD_ID = b"PARQUET:field_id"
_MEANINGFUL_KEYS = (b"ARROW:extension:", b"_PL_ENUM")
_UNITS = ("s", "ms", "us", "ns")

_Field = tuple[pa.Field, Any]
"""As pyarrow shows it, with its declared type if it has one."""


class ClashError(Exception):
    """Two files cannot share an output. Says which, and in what."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Column:
    name: str
    kind: Literal["leaf", "struct", "list", "map"]
    nullable: bool
    leaf: LeafType | None = None
    children: tuple["Column", ...] = ()
    shown: Any = None
    """Its type to Arrow's readers, such as a time zone or a dictionary, if the inputs agree."""
    declared: Any = None
    """A leaf's type in the stored Arrow schema, if the inputs agree. Polars follows it closely."""
    meaning: str = ""
    """What only Arrow's readers know of the values, such as a duration's unit."""
    metadata: tuple[tuple[bytes, bytes], ...] = ()
    elements: nesting.Elements = ()
    """How a nested top-level column is stored, if the inputs agree."""
    origin: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.meaning or str(self.leaf or self.kind)

    def leaves(self, prefix: str = "") -> Iterator[tuple[str, LeafType]]:
        if self.leaf:
            yield prefix + self.name, self.leaf
        for child in self.children:
            yield from child.leaves(f"{prefix}{self.name}.")

    def carrier(self) -> pa.Field:
        below = [child.carrier() for child in self.children]
        if self.leaf:
            carrier = self.leaf.carrier
        else:
            makers = {"struct": lambda *fields: pa.struct(fields), "list": pa.large_list}
            carrier = makers.get(self.kind, pa.map_)(*below)
        field_id = {key: value for key, value in self.metadata if key == FIELD_ID}
        return pa.field(self.name, carrier, self.nullable, field_id or None)


Shape = tuple[Column, ...]


def shape_of(footer: FileMetaData, shown: pa.Schema, origin: str) -> Shape:
    """`shown` is pyarrow's reading of the file, which has sorted out the old list layouts."""
    for element in footer.schema:
        logical = element.logical_type
        if element.num_children and logical and logical.list is None and logical.map is None:
            raise _unknown(element)
    elements = (e for e in footer.schema[1:] if e.type is not None and not e.num_children)
    if not (shape := _columns(_paired(shown, declared_schema(footer)), elements, origin)):
        raise ValueError("it has no columns")
    pairs = zip(shape, nesting.by_column(footer.schema), strict=True)
    return tuple(replace(c, elements=stored) if c.children else c for c, stored in pairs)


def children_of(arrow_type: Any) -> list[pa.Field]:
    stored = getattr(arrow_type, "storage_type", arrow_type)
    if pa.types.is_map(stored):
        return [stored.key_field, stored.item_field]
    return [stored.field(n) for n in range(stored.num_fields)]


def united(first: Shape, second: Shape, path: str = "") -> Shape:
    if first == second:
        return first
    others = {column.name: column for column in second}
    columns = [
        _united(column, other, path + column.name)
        if (other := others.pop(column.name, None))
        else _optional(column)
        for column in first
    ]
    # Spark and DuckDB take these for one column, and could not read a file with both.
    folded = {column.name.lower(): column for column in first}
    for column in others.values():
        if twin := folded.get(column.name.lower()):
            raise ClashError(
                f"the column {path + twin.name!r} of {twin.origin} is spelled "
                f"{column.name!r} in {column.origin}"
            )
    return (*columns, *map(_optional, others.values()))


def _optional(column: Column) -> Column:
    return column if column.nullable else replace(column, nullable=True)


def _united(first: Column, second: Column, path: str) -> Column:
    if first == second:
        return first
    for empty, other in ((first, second), (second, first)):
        if empty.leaf and empty.leaf.is_null:
            return _optional(other)
    leaf = first.leaf and second.leaf and widened(first.leaf, second.leaf)
    if (first.kind, first.meaning) != (second.kind, second.meaning) or (first.leaf and not leaf):
        raise ClashError(
            f"the column {path!r} is {first} in {first.origin} and {second} in {second.origin}"
        )
    if first.leaf == second.leaf:
        shown = _common_type(first.shown, second.shown)
        declared = _common_type(first.declared, second.declared)
    else:
        shown = next((column.shown for column in (first, second) if column.leaf == leaf), None)
        declared = None
    return replace(
        second if leaf == second.leaf != first.leaf else first,
        nullable=first.nullable or second.nullable,
        leaf=leaf,
        children=united(first.children, second.children, f"{path}."),
        shown=shown,
        declared=declared,
        elements=first.elements if first.elements == second.elements else (),
        metadata=tuple(pair for pair in first.metadata if pair in second.metadata),
    )


def _common_type(first: Any, second: Any) -> Any:
    """Of two Arrow types for one Parquet type. For a list, it stands only for the kind of list."""
    if first is None or type(first) is not type(second):
        return None
    if first == second:
        return first
    if pa.types.is_dictionary(first):
        wider = max(first, second, key=lambda coded: coded.index_type.bit_width)
        return pa.dictionary(wider.index_type, wider.value_type, first.ordered and second.ordered)
    if pa.types.is_timestamp(first) and first.tz == second.tz:
        return max(first, second, key=lambda moment: _UNITS.index(moment.unit))
    if pa.types.is_fixed_size_list(first):
        return first if first.list_size == second.list_size else None
    return first if pa.types.is_large_list(first) else None


def _paired(fields: Sequence[pa.Field], declared: Sequence[pa.Field]) -> list[_Field]:
    types = [field.type for field in declared]
    return list(zip(fields, types if len(types) == len(fields) else repeat(None), strict=False))


def _columns(fields: Sequence[_Field], elements: Iterator[SchemaElement], origin: str) -> Shape:
    columns = tuple(_column(field, field[0].name, elements, origin) for field in fields)
    if len({column.name for column in columns}) < len(columns):
        raise ValueError("two of its columns have one name")
    return columns


def _column(pair: _Field, name: str, elements: Iterator[SchemaElement], origin: str) -> Column:
    field, declared = pair
    stored = getattr(field.type, "storage_type", field.type)
    below = _paired(children_of(field.type), [] if declared is None else children_of(declared))
    leaf, children = None, Shape()
    kind: Any = "struct" if pa.types.is_struct(stored) else "map" if len(below) == 2 else "list"
    if not below:
        if pa.types.is_struct(stored):
            raise ValueError(f"its column {name!r} is a struct with no fields")
        element, kind = next(elements), "leaf"
        try:
            leaf = leaf_type(element)
        except UnknownTypeError:
            raise _unknown(element) from None
    elif kind == "struct":
        children = _columns(below, elements, origin)
    else:
        names = ("key", "value") if kind == "map" else ("element",)
        pairs = zip(below, names, strict=True)
        children = tuple(_column(child, called, elements, origin) for child, called in pairs)
    for child in children:
        # Polars lists an enum's values in the schema. Others' order is only in the pages.
        if pa.types.is_dictionary(child.shown) and child.shown.ordered and not child.meaning:
            raise ValueError(
                f"the order of the categories inside its column {name!r} would be lost"
            )
    metadata = tuple(sorted((field.metadata or {}).items()))
    return Column(
        name=name,
        kind=kind,
        nullable=field.nullable,
        leaf=leaf,
        children=children,
        shown=field.type,
        declared=declared if leaf else None,
        meaning=_meaning(field.type, metadata),
        metadata=metadata,
        origin=origin,
    )


def _meaning(shown: Any, metadata: Sequence[tuple[bytes, bytes]]) -> str:
    # Parquet has types of its own for these two.
    is_own = isinstance(shown, pa.JsonType | pa.UuidType)
    if pa.types.is_duration(shown) or (isinstance(shown, pa.BaseExtensionType) and not is_own):
        return str(shown)
    values = (value for key, value in metadata if key.startswith(_MEANINGFUL_KEYS))
    return b" ".join(values).decode(errors="replace")


def _unknown(element: SchemaElement) -> ValueError:
    name = element.name.decode(errors="replace")
    return ValueError(f"its column {name!r} is a variant, or of a type that is not known")
