"""Read a group's rows as batches that begin with their sort keys and their number in the group."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import pyarrow as pa

from compaction_assets.engine.concatenation import Job
from compaction_assets.engine.ordering import Position, SortKey, is_sorted, position_of
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.reader import scan
from compaction_assets.parquet.read.source import ColumnMapping, Source

KeyValues = Callable[[Mapping[int, Any]], list[Any]]
"""Works out the keys from a batch's arrays by output column."""


def values_of(keys: Sequence[SortKey]) -> KeyValues:
    return lambda arrays: [key.values(arrays) for key in keys]


class KeyedRows:
    def __init__(
        self, job: Job, key_values: KeyValues, columns: Sequence[int], *, keep: bool
    ) -> None:
        """Only `columns` are read. With `keep`, they follow the keys and the number."""
        self._job, self._key_values, self._columns, self._keep = job, key_values, columns, keep
        self.first_rows = list(accumulate((source.rows for source in job.sources), initial=0))

    def of(self, inputs: Sequence[int], limits: Limits) -> Iterator[Iterator[pa.RecordBatch]]:
        """The batches of each of these sources, which are read ahead."""
        sources = [self._numbered(index) for index in inputs]
        return (map(self._keyed, batches) for batches in scan(self._job.io, sources, limits))

    def _numbered(self, index: int) -> Source:
        source, first = self._job.sources[index], self.first_rows[index]
        numbers = ColumnMapping(
            None, lambda _, rows: pa.arange(first + rows.start, first + rows.stop)
        )

        def map_columns(schema: pa.Schema) -> list[ColumnMapping]:
            mappings = source.map_columns(schema)
            return [*(mappings[column] for column in self._columns), numbers]

        return replace(source, map_columns=map_columns)

    def _keyed(self, batch: tuple[int, dict[int, Any]]) -> pa.RecordBatch:
        *values, numbers = batch[1].values()
        keys = self._key_values(dict(zip(self._columns, values, strict=True)))
        arrays = [*keys, numbers, *(values if self._keep else ())]
        self._job.heartbeat(0)
        return pa.RecordBatch.from_arrays(arrays, [str(number) for number in range(len(arrays))])


def sorted_range(
    keys: Sequence[SortKey], batches: Iterator[pa.RecordBatch]
) -> tuple[Position, Position] | None:
    """The first and the last position of some rows, if they are in order."""
    first = last = None
    for batch in batches:
        columns = batch.columns[: len(keys)]
        start = position_of(keys, columns, 0)
        if (last is not None and start < last) or not is_sorted(keys, columns):
            return None
        first, last = first or start, position_of(keys, columns, len(batch) - 1)
    return (first, last) if first and last else None
