"""Many requests at once, with their results in order."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

MAX_CONCURRENT_REQUESTS = 32
_SLOW_REQUEST_SECONDS = 0.008

Item = TypeVar("Item")
Result = TypeVar("Result")
Results = Generator[Result, None, None]


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """For a call that may hang. A pool's thread would then keep the process from ending."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="compaction-call", daemon=True).start()
    return outcome


def concurrently(
    request: Callable[[Item], Result], items: Iterable[Item], limit: int = MAX_CONCURRENT_REQUESTS
) -> Results[Result]:
    """Results in order, with at most `limit` of them under way or waiting to be taken."""
    items = iter(items)
    first = list(islice(items, limit))
    if len(first) < 2:
        yield from (request(first.pop()) for _ in range(len(first)))
        yield from map(request, items)
        return
    with ThreadPoolExecutor(len(first), thread_name_prefix="compaction-io") as pool:
        pending: deque[Future[Result]] = deque(pool.submit(request, item) for item in first)
        first.clear()
        try:
            while pending:
                yield pending.popleft().result()
                pending.extend(pool.submit(request, item) for item in islice(items, 1))
        finally:
            pool.shutdown(cancel_futures=True)


def read_ahead(
    request: Callable[[Item], Result],
    items: Iterable[Item],
    size_of_item: Callable[[Item], int],
    limit_bytes: int,
    *,
    is_slow: bool,
) -> Results[Result]:
    """Results in order. Where requests are slow, later ones start early, up to these bytes."""
    waiting = deque(items)
    # Threads only cost time on a fast disk, so it has to prove slow several times in a row.
    slow_in_a_row = 0
    while waiting and not is_slow:
        # The thread's clock is a system call, so it is read only once a request has seemed slow.
        clock = time.thread_time if slow_in_a_row else lambda: 0.0
        started, busy = time.perf_counter(), clock()
        result = request(waiting.popleft())
        idle = time.perf_counter() - started - (clock() - busy)
        slow_in_a_row = slow_in_a_row + 1 if idle > _SLOW_REQUEST_SECONDS else 0
        is_slow = slow_in_a_row == 3
        yield result
    pending: deque[tuple[Future[Result], int]] = deque()
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, thread_name_prefix="compaction-io") as pool:
        try:
            while waiting or pending:
                while waiting and len(pending) < MAX_CONCURRENT_REQUESTS:
                    size = size_of_item(waiting[0])
                    if len(pending) > 1 and size > limit_bytes:
                        break
                    pending.append((pool.submit(request, waiting.popleft()), size))
                    limit_bytes -= size
                limit_bytes += pending[0][1]
                yield pending.popleft()[0].result()
        finally:
            pool.shutdown(cancel_futures=True)
