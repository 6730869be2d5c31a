"""The schema by which Arrow's readers restore time zones, dictionaries and extension types."""

import base64
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from compaction_assets.directory.schema.shapes import Column, Shape, children_of


def encoded(
    union: Shape, plain: pa.Schema, entries: Mapping[bytes, bytes], categories: Mapping[str, int]
) -> bytes:
    """`plain` is how the output reads without one, and `categories` counts each column's."""
    pairs = zip(union, plain, strict=True)
    fields = [_field(column, field, categories.get(column.name)) for column, field in pairs]
    return base64.b64encode(pa.schema(fields, entries).serialize())


def _field(column: Column, plain: pa.Field, categories: int | None = None) -> pa.Field:
    shown = _type(column, plain.type, categories)
    return pa.field(plain.name, shown, column.nullable, dict(column.metadata) or None)


def _type(column: Column, plain: Any, categories: int | None) -> Any:
    shown = column.shown if column.declared is None else column.declared
    if shown is not None and pa.types.is_dictionary(shown):
        # pyarrow cannot read a file that has more values than its indices can count.
        bits = shown.index_type.bit_width
        most = 2 ** (bits - pa.types.is_signed_integer(shown.index_type))
        # An enum's values are fixed by its meaning, which all inputs share.
        fits = bits >= 32 or column.meaning or (categories is not None and categories <= most)
        return shown if fits else pa.dictionary(pa.int32(), shown.value_type, shown.ordered)
    if column.leaf or isinstance(shown, pa.BaseExtensionType):
        return plain if shown is None else shown
    pairs = zip(column.children, children_of(plain), strict=True)
    below = [_field(child, field) for child, field in pairs]
    if column.kind == "struct":
        return pa.struct(below)
    if column.kind == "map":
        return pa.map_(*below, keys_sorted=shown is not None and shown.keys_sorted)
    if shown is not None and pa.types.is_fixed_size_list(shown):
        return pa.list_(below[0], shown.list_size)
    makers = {pa.LargeListType: pa.large_list, pa.ListViewType: pa.list_view}
    makers[pa.LargeListViewType] = pa.large_list_view
    return makers.get(type(shown), pa.list_)(below[0])
