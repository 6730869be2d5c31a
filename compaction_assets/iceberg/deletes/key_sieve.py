"""Rule out most rows that no delete key matches, for less than looking them up costs.

It never holds back a row that matches. It goes by the key's integer and time columns, and
passes every row if there are none.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from compaction_assets.parquet.read.mask import Numbers

# A byte each, rounded up to a power of two, so at most one in eight other keys gets through.
_SLOTS_PER_KEY = 8
# Odd, and 2**64 over the golden ratio: it spreads keys that count up evenly over the slots.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class KeySieve:
    def __init__(self, batches: Iterable[Sequence[Any]], count: int) -> None:
        """From `count` delete keys, as batches of columns."""
        self._bits = max(count * _SLOTS_PER_KEY, 1).bit_length()
        self._taken = np.zeros(2**self._bits, bool)
        for columns in batches:
            # A key with a null takes an arbitrary slot, which no row that matches it relies on.
            if numeric := _numeric(columns):
                self._taken[self._slots(numeric)] = True

    def passing(self, columns: Sequence[Any]) -> Numbers | None:
        """The positions of the rows that may match, or None if it cannot tell."""
        numeric = _numeric(columns)
        if not numeric or any(column.null_count for column in numeric):
            return None
        return np.flatnonzero(self._taken.take(self._slots(numeric)))

    def _slots(self, columns: Sequence[Any]) -> Numbers:
        hashes = _values(columns[0]) * _MULTIPLIER
        for column in columns[1:]:
            hashes += _values(column)
            hashes *= _MULTIPLIER
        hashes >>= np.uint64(64 - self._bits)
        slots: Numbers = hashes.view(np.int64)
        return slots


def taken(column: Any, positions: Numbers) -> Any:
    """Arrow's `take` would cost more than the sieve saves on a small batch."""
    if column.null_count or not _is_numeric(column):
        return column.take(positions)
    values = pa.py_buffer(_values(column)[positions])
    return pa.Array.from_buffers(column.type, len(positions), [None, values], null_count=0)


def _numeric(columns: Sequence[Any]) -> list[Any]:
    return list(filter(_is_numeric, columns))


def _is_numeric(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_temporal(column.type))


def _values(column: Any) -> Any:
    stored = np.frombuffer(
        column.buffers()[1], f"u{column.type.byte_width}", column.offset + len(column)
    )
    return stored[column.offset :]
