"""Nulls as pyarrow's writer takes them: never in a required field, even below a null struct."""

from typing import Any

import pyarrow as pa


def null_array(wanted: Any, size: int) -> Any:
    if not pa.types.is_struct(wanted):
        return pa.nulls(size, wanted)
    below = [null_array(field.type, size) for field in wanted]
    below = [a if f.nullable else without_nulls(a) for a, f in zip(below, wanted, strict=True)]
    return pa.StructArray.from_arrays(below, fields=list(wanted), mask=pa.repeat(True, size))


def without_nulls(array: Any) -> Any:
    """For values that a null parent hides."""
    if pa.types.is_nested(array.type) or not array.null_count:
        return array
    storage = getattr(array, "storage", array)
    buffers = [None, *storage.buffers()[1:]]
    valid = pa.Array.from_buffers(storage.type, len(array), buffers, 0, storage.offset)
    return valid if storage is array else pa.ExtensionArray.from_storage(array.type, valid)
