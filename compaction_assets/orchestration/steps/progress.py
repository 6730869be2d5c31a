"""A step's signs of life: people see how far it has come, and a sensor that its worker is there."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

import dagster as dg

from compaction_assets.model import FileGroup
from compaction_assets.orchestration import compat, run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.report import format_size

EVERY_SECONDS = 30.0
ALIVE = "alive_in"
"""Marks a sign of life, and holds the id of the lake."""

_LOOKS_PER_SIGN = 6


@contextmanager
def signs_of_life(
    context: dg.OpExecutionContext, lake: Location, status: Callable[[], str]
) -> Iterator[threading.Event]:
    """The event is set once the run is being ended, which not every executor tells its steps."""
    started, ended, is_ending = time.monotonic(), threading.Event(), threading.Event()
    instance, run = context.instance, context.run

    def report() -> None:
        looks = 0
        while not ended.wait(EVERY_SECONDS / _LOOKS_PER_SIGN):
            looks += 1
            # A database that is away for a moment must not silence the step for good.
            with suppress(Exception):
                if looks % _LOOKS_PER_SIGN == 0:
                    spent = timedelta(seconds=round(time.monotonic() - started))
                    compat.note(context, f"{status()}, after {spent}.", {ALIVE: lake.id})
                now = instance.get_run_by_id(run.run_id)
                if now and (now.is_finished or now.status == dg.DagsterRunStatus.CANCELING):
                    is_ending.set()

    if run_config.WATCHED_TAG not in run.tags:
        instance.add_run_tags(run.run_id, {run_config.WATCHED_TAG: "true"})
    compat.note(context, f"{status()}.", {ALIVE: lake.id})
    reporter = threading.Thread(target=report, name="compaction-progress", daemon=True)
    reporter.start()
    try:
        yield is_ending
    finally:
        ended.set()
        reporter.join()


class BytesRead:
    """Of a step's inputs. A group that is read twice, to sort or to retry, counts once."""

    def __init__(self, groups: Sequence[FileGroup]) -> None:
        self._total = sum(group.size_bytes for group in groups)
        self.groups = len(groups)
        self._done = self._limit = self.begun = 0

    def begin(self, group: FileGroup) -> None:
        self._done, self._limit = self._limit, self._limit + group.size_bytes
        self.begun += 1

    def add(self, size_bytes: int) -> None:
        self._done = min(self._done + size_bytes, self._limit)

    def status(self) -> str:
        share = self._done / max(self._total, 1)
        return (
            f"In file group {self.begun} of {self.groups}, with "
            f"{format_size(self._done)} of {format_size(self._total)} read ({share:.0%})"
        )
