"""Z-order: interleave the bits of each column's rank, so that every column counts the same.

Ranks come from a sample of the group, which makes skewed values and long shared prefixes harmless.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from compaction_assets.engine.concatenation import Job
from compaction_assets.engine.keyed_rows import KeyedRows, KeyValues
from compaction_assets.engine.ordering import SortKey

MAX_COLUMNS = 8

_SAMPLE_ROWS = 20_000
_PREFIX_BYTES = 128


def z_values(job: Job, keys: Sequence[SortKey]) -> KeyValues:
    def rankable(arrays: Mapping[int, Any]) -> list[Any]:
        return [_rankable(key.values(arrays)) for key in keys]

    rows = KeyedRows(job, rankable, sorted({key.column for key in keys}), keep=False)
    share, random = _SAMPLE_ROWS / max(job.live_rows, 1), np.random.default_rng(0)
    batches = chain.from_iterable(rows.of(range(len(job.sources)), job.limits))
    sample = [batch.filter(pa.array(random.random(len(batch)) < share)) for batch in batches]
    ladders = [
        pa.concat_arrays([batch.column(n) for batch in sample]).drop_null().sort()
        for n in range(len(keys) if sample else 0)
    ]
    bits = min(63 // len(keys), 16)
    steps = np.arange(2**bits, dtype=np.int64)
    spread = sum((steps >> bit & 1) << bit * len(keys) for bit in range(bits))

    def interleaved(arrays: Mapping[int, Any]) -> list[Any]:
        z = 0
        for ladder, values in zip(ladders, rankable(arrays), strict=True):
            ranks = pc.search_sorted(ladder, values).fill_null(0).to_numpy().astype(np.int64)
            z = z << 1 | spread[ranks * 2**bits // (len(ladder) + 1)]  # type: ignore[index]
        return [pa.array(z)]

    return interleaved


def _rankable(values: Any) -> Any:
    if pa.types.is_decimal(values.type):
        return values.cast("float64", safe=False)
    if pa.types.is_boolean(values.type):
        return values.cast("int8")
    if pa.types.is_integer(values.type):
        return values
    return pc.binary_slice(values.cast(pa.large_binary()), 0, _PREFIX_BYTES)
