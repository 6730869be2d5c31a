"""Move position deletes that landed on a rewrite's inputs over to its outputs.

A rewrite that keeps order leaves out only the rows that it dropped. So an input row's place in the
outputs is its number in the group, less the number of dropped rows before it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from pyroaring import BitMap64

from compaction_assets.iceberg.deletes.writing import windows
from compaction_assets.iceberg.manifests.entries import (
    Entry,
)
from compaction_assets.parquet.read.mask import bitmap_of, numbers_in


def positions_in_outputs(
    late: BitMap64, dropped: BitMap64, outputs: Sequence[Entry]
) -> Iterator[tuple[Entry, BitMap64]]:
    """The outputs that hold any of these input rows, none of which was dropped."""
    places = BitMap64()
    for window in windows(late):
        rows = numbers_in(late, window)
        earlier = dropped.range_cardinality(0, window.start)
        places |= bitmap_of(rows - earlier - np.searchsorted(numbers_in(dropped, window), rows))
    first = 0
    for output in outputs:
        positions = BitMap64()
        for window in windows(inside := places & BitMap64(range(first, first + output.rows))):
            positions |= bitmap_of(numbers_in(inside, window) - first)
        if positions:
            yield output, positions
        first += output.rows
