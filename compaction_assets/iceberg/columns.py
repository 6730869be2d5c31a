"""A table's schema as Arrow types with field ids, and as the leaf columns that Parquet stores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyiceberg.types import (
    DecimalType,
    FixedType,
    IcebergType,
    ListType,
    MapType,
    NestedField,
    StructType,
    UnknownType,
)

from compaction_assets.errors import UnsupportedTableError
from compaction_assets.iceberg.compat.types import OpaqueType
from compaction_assets.iceberg.refusals import unsupported
from compaction_assets.iceberg.values import kind_of
from compaction_assets.parquet.format.leaves import leaf_count

FIELD_ID = b"PARQUET:field_id"
MAX_COLUMNS, MAX_DEPTH = 100_000, 40

# Large offsets, because one batch of a column may decode to more than 2 GiB.
_ARROW_TYPES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz_ns": pa.timestamp("ns", "UTC"),
    "string": pa.large_string(),
    "binary": pa.large_binary(),
    "uuid": pa.uuid(),
}


@dataclass(frozen=True, slots=True)
class Leaf:
    field_id: int
    name: str
    """Dotted, as table properties spell it."""
    kind: str
    is_repeated: bool
    depth: int


@dataclass(frozen=True, slots=True)
class Column:
    """A primitive that has one value in each row."""

    name: str
    field: NestedField
    path: tuple[int, ...]


def stored(fields: Iterable[NestedField]) -> list[NestedField]:
    """Columns of the type `unknown` hold only nulls, and are not written."""
    return [field for field in fields if not isinstance(field.field_type, UnknownType)]


def children(iceberg_type: IcebergType) -> list[NestedField]:
    if isinstance(iceberg_type, StructType):
        return stored(iceberg_type.fields)
    if isinstance(iceberg_type, ListType):
        return [iceberg_type.element_field]
    if isinstance(iceberg_type, MapType):
        return [iceberg_type.key_field, iceberg_type.value_field]
    return []


def arrow_schema(fields: Iterable[NestedField]) -> pa.Schema:
    return pa.schema(map(_arrow_field, fields))


def _arrow_field(field: NestedField) -> pa.Field:
    metadata = {FIELD_ID: str(field.field_id)}
    return pa.field(field.name, _arrow_type(field), not field.required, metadata)


def leaves(
    fields: Iterable[NestedField], prefix: str = "", repeated: bool = False, depth: int = 0
) -> Iterator[Leaf]:
    for field in fields:
        name, field_type = prefix + field.name, field.field_type
        if isinstance(field_type, OpaqueType):
            count = leaf_count(_arrow_type(field))
            yield from [Leaf(field.field_id, name, "opaque", repeated, depth)] * count
        elif field_type.is_primitive:
            yield Leaf(field.field_id, name, kind_of(field_type), repeated, depth)
        else:
            below = repeated or not isinstance(field_type, StructType)
            yield from leaves(children(field_type), f"{name}.", below, depth + 1)


def comparable(
    fields: Sequence[NestedField], prefix: str = "", path: tuple[int, ...] = ()
) -> Iterator[Column]:
    for position, field in enumerate(fields):
        if field.field_type.is_primitive and not isinstance(field.field_type, OpaqueType):
            yield Column(prefix + field.name, field, (*path, position))
        elif isinstance(field.field_type, StructType):
            below = children(field.field_type)
            yield from comparable(below, f"{prefix}{field.name}.", (*path, position))


def refuse_beyond_limits(found: Sequence[Leaf]) -> None:
    deepest = max(found, key=lambda leaf: leaf.depth, default=None)
    if len(found) > MAX_COLUMNS:
        problem = f"has {len(found):,} columns, and the limit is {MAX_COLUMNS:,}"
    elif deepest and deepest.depth > MAX_DEPTH:
        top = deepest.name.partition(".")[0]
        problem = f"nests {top!r} {deepest.depth} levels deep, and the limit is {MAX_DEPTH}"
    else:
        return
    raise UnsupportedTableError(
        f"The table {problem}. Nothing was written; compact it with another engine."
    )


def _arrow_type(field: NestedField) -> pa.DataType:
    field_type = field.field_type
    if isinstance(field_type, OpaqueType):
        return pa.large_binary() if field_type.stored is None else field_type.stored
    if isinstance(field_type, DecimalType):
        return pa.decimal128(field_type.precision, field_type.scale)
    if isinstance(field_type, FixedType):
        return pa.binary(len(field_type))
    if below := [_arrow_field(child) for child in children(field_type)]:
        if isinstance(field_type, StructType):
            return pa.struct(below)
        return pa.large_list(*below) if isinstance(field_type, ListType) else pa.map_(*below)
    if str(field_type) not in _ARROW_TYPES:
        raise unsupported(f"The column {field.name!r} has the type {field_type}")
    return _ARROW_TYPES[str(field_type)]
