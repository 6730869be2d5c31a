"""Mask all but the latest row of each key, going by the key columns alone."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import pyarrow.compute as pc
from pyroaring import BitMap64

from compaction_assets.engine.concatenation import Job
from compaction_assets.engine.keyed_rows import KeyedRows, values_of
from compaction_assets.engine.ordering import SortKey, starts_of_ties
from compaction_assets.engine.sorter import Sorter, fan_in_limit
from compaction_assets.parquet.read.mask import RowMask, bitmap_of
from compaction_assets.parquet.read.source import Source


def without_duplicates(job: Job, unique: Sequence[SortKey], latest: SortKey) -> list[Source]:
    """Null keys are equal. A null `latest` is the oldest, and of equals the last row read stays."""
    keys = [*unique, latest]
    columns = sorted({key.column for key in keys})
    rows = KeyedRows(job, values_of(keys), columns, keep=False)
    ascending = [SortKey(0)] * (len(keys) + 1)
    sorter = Sorter(ascending, job.limits, fan_in_limit(job.limits, len(keys)), job.heartbeat)
    unsorted = chain.from_iterable(rows.of(range(len(job.sources)), job.limits))

    # The masks of one group share a bitmap.
    dropped = BitMap64(next((source.mask.dropped for source in job.sources if source.mask), ()))
    previous = None
    for batch in sorter.merged(sorter.runs_of(unsorted)):
        key_columns, numbers = batch.columns[: len(unique)], batch.column(len(keys))
        starts = starts_of_ties(key_columns, previous and previous[:-1])
        # A row is outdated when the next one has its key.
        if previous and not starts[0]:
            dropped.add(previous[-1][0].as_py())
        dropped |= bitmap_of(pc.filter(numbers[:-1], ~starts[1:]).to_numpy())
        previous = [column[-1:] for column in (*key_columns, numbers)]
    return [
        replace(source, mask=RowMask(dropped, first))
        for source, first in zip(job.sources, rows.first_rows, strict=False)
    ]
