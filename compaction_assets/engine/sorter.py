"""Sort and merge streams of batches within a memory limit.

A batch's first columns are its keys. The last key is the row's number in its group, so no two rows
tie, and the result is stable however the rows were split into runs.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from compaction_assets.engine.ordering import Position, SortKey, position_of
from compaction_assets.engine.packed_sort import fast_sorting_indices
from compaction_assets.engine.row_sizes import pieces, row_bytes
from compaction_assets.engine.spill import SpilledRun
from compaction_assets.parquet.limits import Limits

Run = Iterator[pa.RecordBatch]
"""Sorted, with no empty batch. It should open nothing until it is read."""

_BYTES_PER_RUN = 4 * 2**20
_BYTES_PER_OPEN_COLUMN = 2**18
_INDEX_BYTES_PER_ROW = 32
_QUICK_RUN_BYTES = 64 * 2**20
_SPILLS_PER_LEVEL = 64


def merge_bytes(limits: Limits) -> int:
    """What all open runs may hold together."""
    return int(0.2 * limits.work_bytes)


def fan_in_limit(limits: Limits, columns: int) -> int:
    return max(2, merge_bytes(limits) // (_BYTES_PER_RUN + columns * _BYTES_PER_OPEN_COLUMN))


@dataclass(slots=True)
class Sorter:
    keys: Sequence[SortKey]
    limits: Limits
    fan_in: int
    heartbeat: Callable[[int], None]
    is_tight: Callable[[], bool] = lambda: False
    peak_fan_in: int = field(default=0, init=False)

    def runs_of(self, unsorted: Iterable[pa.RecordBatch], share: float = 1) -> list[Run]:
        """Sorts rows, given in the order of their numbers, in this share of the memory.

        Only the last run stays in memory.
        """
        levels: list[list[Run]] = [[]]
        held: list[pa.RecordBatch] = []
        size_bytes = spills = 0
        for batch in unsorted:
            if size_bytes > self._run_bytes(spills, share) / (4 if self.is_tight() else 1):
                self._spill(self._sorted(held), levels)
                size_bytes, spills = 0, spills + 1
            held.append(batch)
            size_bytes += batch.get_total_buffer_size() + _INDEX_BYTES_PER_ROW * len(batch)
            size_bytes += 700 * batch.num_columns
            self.heartbeat(0)
        runs = [run for level in levels for run in level]
        return [*runs, self._sorted(held)] if held else runs

    def merged(self, runs: list[Run]) -> Run:
        while len(runs) > self.fan_in:
            # No more than it takes, so that as few rows as possible are spilled twice.
            count = min(self.fan_in, len(runs) - self.fan_in + 1)
            runs = [*runs[count:], SpilledRun(self._in_pieces(self._merge(runs[:count]))).batches()]
        return self._merge(runs)

    def _spill(self, run: Run, levels: list[list[Run]]) -> None:
        """Each spill keeps a file open, so a full level is merged into one run of the next."""
        for level in levels:
            level.append(SpilledRun(run).batches())
            if len(level) < max(_SPILLS_PER_LEVEL, self.fan_in):
                return
            run = self._in_pieces(self.merged(level.copy()))
            level.clear()
        levels.append([SpilledRun(run).batches()])

    def _run_bytes(self, runs: int, share: float) -> float:
        """Short runs sort faster, as they reuse memory. Long ones put off a second merge pass."""
        most = 0.2 * self.limits.work_bytes * share
        return min(most, _QUICK_RUN_BYTES) if runs < self.fan_in * share // 2 else most

    @property
    def _piece_bytes(self) -> int:
        return min(self.limits.batch_bytes, merge_bytes(self.limits) // (3 * self.fan_in))

    def _in_pieces(self, run: Run) -> Run:
        for batch in run:
            yield from (batch.slice(*at) for at in pieces(row_bytes(batch), self._piece_bytes))

    def _sorted(self, held: list[pa.RecordBatch]) -> Run:
        """Empties `held` once it is read."""
        schema, sizes = held[0].schema, np.concatenate([row_bytes(batch) for batch in held])
        columns = deque(zip(*(batch.columns for batch in held), strict=True))
        held.clear()
        # The rows are in the order of their last key already.
        keys = self.keys[:-1]
        indices = fast_sorting_indices(
            keys, [pa.concat_arrays(columns[n]) for n in range(len(keys))]
        )
        cuts = list(pieces(sizes[indices.to_numpy()], self._piece_bytes))
        taken: list[list[pa.Array]] = []
        # A column at a time stays in the processor's cache, and its memory serves the next.
        while columns:
            taken.append(_taken(pa.concat_arrays(columns.popleft()), indices, cuts))
            self.heartbeat(0)
        del sizes, indices
        for piece in zip(*taken, strict=True):
            yield pa.RecordBatch.from_arrays(list(piece), schema=schema)

    def _merge(self, runs: Sequence[Run]) -> Run:
        self.peak_fan_in = max(self.peak_fan_in, len(runs))
        heads = [head for run in runs if (head := _Head(run, self.keys)).advance()]
        while len(heads) > 1:
            # No run can still have a row that comes before the lowest of their last rows.
            bound = min(head.last for head in heads)
            parts = [part for head in heads if (part := head.take_through(bound)) is not None]
            if len(parts) == 1:
                yield _copied(parts.pop())
            else:
                rows = pa.concat_batches(parts)
                parts.clear()
                keys = rows.columns[: len(self.keys)]
                yield rows.take(fast_sorting_indices(self.keys, keys, has_runs=True))
                del rows, keys
            heads = [head for head in heads if head.batch is not None or head.advance()]
            self.heartbeat(0)
        for head in heads:
            yield _copied(head.take_through(head.last))
            yield from map(_copied, head.run)


def _taken(column: pa.Array, indices: pa.Array, cuts: Sequence[tuple[int, int]]) -> list[pa.Array]:
    if column.type.num_fields:
        # Arrow needs an index for each item of each list, which may be far larger than the items.
        return [column.take(indices.slice(*cut)) for cut in cuts]
    ordered = column.take(indices)
    return [ordered.slice(*cut) for cut in cuts]


def _copied(piece: pa.RecordBatch) -> pa.RecordBatch:
    """Any one column of a piece would keep all that it was cut from alive."""
    return pa.concat_batches([piece])


class _Head:
    """The unmerged rest of a run's current batch."""

    def __init__(self, run: Run, keys: Sequence[SortKey]) -> None:
        self.run, self._keys = run, keys

    def advance(self) -> bool:
        self.batch = next(self.run, None)
        if self.batch is None:
            return False
        self._columns, self._start = self.batch.columns[: len(self._keys)], 0
        self._first, self.last = self._position(0), self._position(len(self.batch) - 1)
        return True

    def take_through(self, bound: Position) -> pa.RecordBatch | None:
        if self.batch is None or self._first > bound:
            return None
        start, rows = self._start, len(self.batch)
        self._start = bisect_right(range(rows), bound, start, key=self._position)
        taken = self.batch.slice(start, self._start - start)
        if self._start == rows:
            self.batch = None
        else:
            self._first = self._position(self._start)
        return taken

    def _position(self, row: int) -> Position:
        return position_of(self._keys, self._columns, row)
