"""Sets of row numbers, as Roaring bitmaps."""

from array import array
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap64

Numbers = NDArray[np.int64]


def bitmap_of(numbers: Numbers) -> BitMap64:
    return BitMap64(array("Q", numbers.astype(np.uint64).tobytes()))


def numbers_in(bitmap: BitMap64, rows: range) -> Numbers:
    return np.frombuffer((bitmap & BitMap64(rows)).to_array(), np.int64)


@dataclass(frozen=True, slots=True)
class RowMask:
    """The rows to drop from one file, within a bitmap over several files."""

    dropped: BitMap64
    first_row: int

    def count(self, rows: range) -> int:
        return self.dropped.range_cardinality(*self._bounds(rows))

    def kept(self, rows: range) -> pa.Array:
        return pa.array(self.flags(rows))

    def flags(self, rows: range) -> NDArray[np.bool_]:
        """True for each row that is kept."""
        start, stop = self._bounds(rows)
        keep = np.ones(len(rows), bool)
        keep[numbers_in(self.dropped, range(start, stop)) - start] = False
        return keep

    def _bounds(self, rows: range) -> tuple[int, int]:
        return self.first_row + rows.start, self.first_row + rows.stop
