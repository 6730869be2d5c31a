"""Sort by integer keys several times as fast as Arrow does, by packing each row into one word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from compaction_assets.engine.ordering import SortKey, sorting_indices


def fast_sorting_indices(
    keys: Sequence[SortKey], columns: Sequence[Any], *, has_runs: bool = False
) -> Any:
    """What `sorting_indices` gives, for at least one row."""
    rows = len(columns[0])
    index_bits = rows.bit_length()
    words, free_bits, packed = np.arange(rows, dtype=np.uint64), 64 - index_bits, 0
    for key, column in zip(keys, columns, strict=True):
        if column.null_count or not pa.types.is_integer(column.type):
            break
        values = column.to_numpy()
        least, most = int(values.min()), int(values.max())
        free_bits -= (most - least).bit_length()
        if free_bits < 0:
            break
        # Both steps wrap around, which leaves the true distance from the least.
        ranks = values.astype(np.uint64)
        ranks -= np.uint64(least % 2**64)
        if key.descending:
            np.subtract(np.uint64(most - least), ranks, out=ranks)
        ranks <<= np.uint64(free_bits + index_bits)
        words |= ranks
        packed += 1
        del ranks
    if packed:
        # The stable sort is the one that merges runs which it finds.
        words.sort(stable=has_runs)
        if packed == len(keys) or not _has_ties(words >> np.uint64(index_bits)):
            words &= np.uint64(2**index_bits - 1)
            return pa.array(words)
    del words
    return sorting_indices(keys, columns)


def _has_ties(in_order: Any) -> bool:
    return bool((in_order[1:] == in_order[:-1]).any())
