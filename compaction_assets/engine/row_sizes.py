"""The bytes that each decoded row really has. An average hides a run of large rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_OFFSET_BYTES = 8


def row_bytes(batch: pa.RecordBatch) -> np.ndarray:
    sizes = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        sizes += _value_bytes(column)
    return sizes


def pieces(sizes: np.ndarray, most_bytes: int) -> Iterator[tuple[int, int]]:
    """The start and the length of each stretch of rows that fits. A larger row is one alone."""
    ends, start = np.cumsum(sizes), 0
    while start < len(ends):
        fitting = ends.searchsorted(ends[start] - sizes[start] + most_bytes, "right")
        stop = max(int(fitting), start + 1)
        yield start, stop - start
        start = stop


def _value_bytes(values: Any) -> Any:
    """One number for each value, or one for all."""
    values = getattr(values, "storage", values)
    kind = values.type
    if pa.types.is_struct(kind):
        return sum(_value_bytes(values.field(n)) for n in range(kind.num_fields))
    if kind in (pa.large_string(), pa.large_binary(), pa.string(), pa.binary()):
        return _OFFSET_BYTES + pc.binary_length(values).fill_null(0).to_numpy()
    if pa.types.is_large_list(kind) or pa.types.is_list(kind) or pa.types.is_map(kind):
        offsets = values.offsets.to_numpy().astype(np.int64)
        each = _value_bytes(values.values[offsets[0] : offsets[-1]])
        offsets -= offsets[0]
        ends = np.append(0, np.cumsum(each))[offsets] if np.ndim(each) else each * offsets
        return _OFFSET_BYTES + np.diff(ends)
    return -(-values.nbytes // max(len(values), 1))
