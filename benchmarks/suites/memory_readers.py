"""Reach into a sort, to measure its readers and to give it something worse to be compared with."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import pyarrow as pa

from compaction_assets.engine import arranging
from compaction_assets.engine.sorter import Run, merge_bytes

_Rows = arranging._OrderedRows


class _Drained(BaseException):
    """Ends a rewrite whose rows were only read."""


@contextmanager
def one_stream_per_file() -> Iterator[None]:
    """Open every file at once, each with the batch and read-ahead sizes of one of two runs."""
    chained = _Rows._chained

    def as_one_of_two(rows: Any, inputs: Sequence[int], _: int) -> Run:
        return chained(rows, inputs, merge_bytes(rows._job.limits) // 2)

    with (
        patch.object(arranging, "runs_of", lambda ranges: [[n] for n in range(len(ranges))]),
        patch.object(arranging, "fan_in_limit", lambda *_: 1_000),
        patch.object(_Rows, "_chained", as_one_of_two),
    ):
        yield


def bytes_held_by_readers(compact: Callable[[], object]) -> int:
    """The most that Arrow has allocated just after a read, in a merge whose output is dropped."""
    chained, samples = _Rows._chained, []

    def sampled(*arguments: Any) -> Run:
        for batch in chained(*arguments):
            samples.append(pa.total_allocated_bytes())
            yield batch

    def drain(rows: Any, _: object) -> None:
        deque(rows._batches(), maxlen=0)
        raise _Drained

    before = pa.total_allocated_bytes()
    with (
        patch.object(_Rows, "_chained", sampled),
        patch.object(_Rows, "write", drain),
        suppress(_Drained),
    ):
        compact()
    return int(max(samples) - before)
