"""Poll many tables at once, for a limited time. No poll may use Dagster's context."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple

from compaction_assets import storage

BUDGET_SECONDS = 18
"""Dagster ends a tick after 60 s, and forgets all that it did."""

_AT_ONCE = 8
# A sensor that was switched off for a while should not act on what it saw before.
_FRESH_SECONDS = 600


class _Poll(NamedTuple):
    outcome: Future[Any]
    started_at: float


class Poller:
    """A poll that outlasts its tick goes on, and a later tick takes its result."""

    def __init__(self) -> None:
        self._running: dict[str, _Poll] = {}

    @property
    def unfinished(self) -> list[str]:
        return list(self._running)

    def take(
        self, names: Iterator[str], poll: Callable[[str], Any], deadline: float
    ) -> Iterator[tuple[str, Future[Any]]]:
        """Results as they come. Names that there was no time for stay in the iterator."""
        oldest = time.monotonic() - _FRESH_SECONDS
        self._running = {n: old for n, old in self._running.items() if old.started_at > oldest}
        seen = set(self._running)
        for name in [name for name, old in self._running.items() if old.outcome.done()]:
            yield name, self._running.pop(name).outcome
        ours: dict[Future[Any], str] = {}
        while True:
            for name in names if len(ours) < _AT_ONCE else ():
                if name not in seen:
                    seen.add(name)
                    outcome = storage.in_background(partial(poll, name))
                    self._running[name], ours[outcome] = _Poll(outcome, time.monotonic()), name
                    if len(ours) == _AT_ONCE:
                        break
            if not ours:
                return
            for outcome in wait(ours, deadline - time.monotonic(), FIRST_COMPLETED).done:
                del self._running[ours[outcome]]
                yield ours.pop(outcome), outcome
            if time.monotonic() >= deadline:
                return
