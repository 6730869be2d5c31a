"""Carry a file's columns into those of its file group's union."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from compaction_assets.directory.schema.column_types import TICKS_PER_SECOND, as_carrier
from compaction_assets.directory.schema.reconciling import is_float, ticks_in_one
from compaction_assets.directory.schema.shapes import Column, Shape
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.structs import FileMetaData
from compaction_assets.parquet.read.nulls import null_array, without_nulls
from compaction_assets.parquet.read.source import ColumnMapping, MappingError
from compaction_assets.parquet.read.text import check_utf8

_Convert = Callable[[Any, int], Any]


def as_carriers(footer: FileMetaData) -> FileMetaData:
    """The footer by which pyarrow reads every leaf as its carrier."""
    schema = [e if e.num_children or e.type is None else as_carrier(e) for e in footer.schema]
    row_groups = footer.row_groups
    if any(element.type == structs.INT96 for element in footer.schema):
        row_groups = [replace(group, columns=[*map(_fixed, group.columns)]) for group in row_groups]
    # An old parquet-rs left the footer's own count at 0.
    rows = sum(group.num_rows for group in row_groups)
    return replace(
        footer, schema=schema, num_rows=rows, row_groups=row_groups, key_value_metadata=None
    )


def mappings_for(shape: Shape, union: Shape, carriers: pa.Schema) -> list[ColumnMapping]:
    places = {column.name: position for position, column in enumerate(shape)}

    def mapping(wanted: Column, carrier: Any) -> ColumnMapping:
        position = places.get(wanted.name)
        stored = None if position is None else shape[position]
        convert = _converter(stored, wanted, carrier, wanted.name)
        is_verbatim = (
            stored is not None
            and [*stored.leaves()] == [*wanted.leaves()]
            and stored.meaning == wanted.meaning
        )
        return ColumnMapping(position, lambda array, rows: convert(array, len(rows)), is_verbatim)

    return [mapping(wanted, field.type) for wanted, field in zip(union, carriers, strict=True)]


def _fixed(chunk: structs.ColumnChunk) -> structs.ColumnChunk:
    if not chunk.meta_data or chunk.meta_data.type != structs.INT96:
        return chunk
    meta = replace(chunk.meta_data, type=structs.FIXED_LEN_BYTE_ARRAY)
    return replace(chunk, meta_data=meta)


def _converter(stored: Column | None, wanted: Column, carrier: Any, path: str) -> _Convert:
    if stored is None or (stored.leaf and stored.leaf.is_null):
        return lambda _, size: null_array(carrier, size)
    if is_float(stored) and not (is_float(wanted) and _bits(stored) <= _bits(wanted)):
        return _only_nulls(carrier, wanted, path)
    if stored.leaf:
        return _leaf(stored, wanted, carrier, path)
    places = {child.name: position for position, child in enumerate(stored.children)}
    fields = [child.carrier() for child in wanted.children]
    parts = []
    for child, field in zip(wanted.children, fields, strict=True):
        at = places.get(child.name)
        below = None if at is None else stored.children[at]
        parts.append((at, _converter(below, child, field.type, f"{path}.{child.name}")))

    def as_struct(array: Any, size: int) -> Any:
        values = [part(None if at is None else array.field(at), size) for at, part in parts]
        values = [
            v if f.nullable else without_nulls(v) for v, f in zip(values, fields, strict=True)
        ]
        mask = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(values, fields=fields, mask=mask)

    def as_repeated(array: Any, size: int) -> Any:
        convert = parts[0][1] if wanted.kind == "list" else as_struct
        items = convert(array.values, len(array.values))
        buffers = array.buffers()[:2]
        return pa.Array.from_buffers(carrier, size, buffers, offset=array.offset, children=[items])

    return as_struct if wanted.kind == "struct" else as_repeated


def _bits(column: Column) -> int:
    assert column.leaf
    return int(column.leaf.details[0])


def _only_nulls(carrier: Any, wanted: Column, path: str) -> _Convert:
    def convert(array: Any, size: int) -> Any:
        if array.null_count < len(array):
            raise MappingError(
                f"its column {path!r} has floats, though its statistics say that it is empty, and "
                f"is {wanted} in {wanted.origin}. Keep the two files in separate folders"
            )
        return null_array(carrier, size)

    return convert


def _leaf(stored: Column, wanted: Column, carrier: Any, path: str) -> _Convert:
    assert stored.leaf
    assert wanted.leaf
    factor = ticks_in_one(stored, wanted)
    if stored.leaf.name in ("time", "timestamp"):
        units = stored.leaf.details[0], wanted.leaf.details[0]
        factor = TICKS_PER_SECOND[units[1]] // TICKS_PER_SECOND[units[0]]

    is_text = wanted.leaf.is_text

    def convert(array: Any, _: int) -> Any:
        if is_text:
            check_utf8(array.cast(pa.large_binary()))
        try:
            if array.type != carrier:
                array = array.cast(carrier)
            return array if factor == 1 else pc.multiply_checked(array, factor)
        except pa.ArrowInvalid as error:
            raise MappingError(
                f"its column {path!r} has a value that does not fit {wanted}, the type in "
                f"{wanted.origin}. Give both files one type, or keep them in separate folders"
            ) from error

    return convert
