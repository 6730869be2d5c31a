"""Say in a long step's log how far it has come, so that nobody takes it for stuck."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import dagster as dg

from compaction_assets.model import FileGroup
from compaction_assets.report import format_size

EVERY_SECONDS = 30.0


@contextmanager
def logging_progress(context: dg.OpExecutionContext, status: Callable[[], str]) -> Iterator[None]:
    started, ended, log = time.monotonic(), threading.Event(), context.log

    def report() -> None:
        while not ended.wait(EVERY_SECONDS):
            log.info(f"{status()}, after {timedelta(seconds=round(time.monotonic() - started))}.")

    reporter = threading.Thread(target=report, name="compaction-progress", daemon=True)
    reporter.start()
    try:
        yield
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
