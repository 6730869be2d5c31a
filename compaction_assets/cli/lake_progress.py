"""The progress of a run over many tables, on standard error: a line for each, and a bar."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from compaction_assets.cli import messages
from compaction_assets.cli.lake_terminal import outcome_of
from compaction_assets.cli.messages import printable
from compaction_assets.lake.results import TableRun
from compaction_assets.model import Heartbeat
from compaction_assets.planning.plan import Plan

logger = logging.getLogger(__name__)


class _Watcher:
    def __init__(self, bar: Progress, tables: int, dry_run: bool) -> None:
        self._bar, self._tables, self._dry_run, self._ended = bar, tables, dry_run, 0
        self._task = bar.add_task("Planning", total=tables)

    def planned(self) -> None:
        self._bar.advance(self._task)

    def begun(self, plan: Plan) -> Heartbeat:
        total = sum(group.size_bytes for group in plan.groups)
        text = f"[{self._ended + 1}/{self._tables}] {printable(plan.table)}"
        self._bar.reset(self._task, total=total, description=text)
        return lambda bytes_done: self._bar.advance(self._task, bytes_done)

    def ended(self, result: TableRun) -> None:
        self._ended += 1
        for warning in result.warnings:
            logger.warning(
                "%s", warning if result.table in warning else f"{result.table}: {warning}"
            )
        # A dry run's summary has all of this.
        if not self._dry_run and (result.has_work or result.status == "failed"):
            messages.say(
                f"[{self._ended}/{self._tables}] {printable(result.table)}", outcome_of(result)
            )


@contextmanager
def watching(tables: int, dry_run: bool) -> Iterator[_Watcher]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    console, is_log = Console(stderr=True), not sys.stderr.isatty()
    with Progress(*columns, console=console, transient=True, disable=is_log) as bar:
        yield _Watcher(bar, tables, dry_run)
