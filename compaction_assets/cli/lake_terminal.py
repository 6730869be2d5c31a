"""Runs over many tables, and their health, for people."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import click
from rich.cells import cell_len

from compaction_assets.cli.messages import printable
from compaction_assets.lake.health import LakeHealth, TableHealth
from compaction_assets.lake.history import TREND_DAYS
from compaction_assets.lake.results import LakeRun, TableRun
from compaction_assets.report import format_count as count
from compaction_assets.report import format_size as size

HEADINGS = (
    "Table",
    "Status",
    "Files",
    "Small",
    "Size",
    "Delete files",
    "Deleted rows",
    "Manifests",
    "Snapshots",
    "Expiry frees",
    "Compacted",
)
_MAX_NAMED = 20
_SECTIONS = {
    "failed": "Failed",
    "conflict": "Not committed, because of a conflict",
    "deferred": "Left to a later run",
    "busy": "Busy",
    "paused": "Paused",
}
_OTHER_STEPS = {
    "rewrite_manifests": "manifests merged",
    "compute_stats": "distinct values counted",
    "compute_partition_stats": "partitions counted",
    "clean_expired_metadata": "unused metadata removed",
}
_BLOCKS = " ▁▂▃▄▅▆▇█"


def print_run(run: LakeRun) -> None:
    _print(_run(run))


def print_health(health: LakeHealth) -> None:
    _print(_health(health))


def outcome_of(result: TableRun) -> str:
    return "; ".join(filter(None, [*_work(result), result.error and f"failed: {result.error}"]))


def cells_of(table: TableHealth, now: float) -> list[str]:
    """Under `HEADINGS`."""
    if table.error:
        return [table.table, table.status, *["-"] * (len(HEADINGS) - 2)]
    counts = (table.delete_files, table.deleted_rows, table.manifests, table.snapshots)
    return [
        *(table.table, table.status, f"{table.files:,}", f"{table.small_files:,}"),
        size(table.size_bytes),
        *(f"{number:,}" for number in counts),
        size(table.expirable_bytes),
        ago(table.last_compacted_at, now),
    ]


def ago(moment: float | None, now: float) -> str:
    if moment is None:
        return "-"
    for seconds, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if now - moment >= seconds:
            return f"{(now - moment) // seconds:.0f} {unit} ago"
    return "just now"


def _print(lines: Iterator[str]) -> None:
    headline, *others = map(printable, lines)
    click.echo("\n".join([click.style(headline, bold=True), *others]))


def _tally(statuses: dict[str, int]) -> str:
    each = ", ".join(f"{number:,} {status}" for status, number in statuses.items() if number)
    return count(sum(statuses.values()), "table") + (f": {each}" if each else "")


def _work(done: TableRun) -> Iterator[str]:
    if done.files_removed:
        files = count(done.files_removed, "file")
        yield f"{files} into {done.files_added:,} ({size(done.bytes_removed)})"
    if done.delete_files_removed:
        yield f"{count(done.delete_files_removed, 'delete file')} applied"
    yield from (_OTHER_STEPS[step] for step in done.steps if step in _OTHER_STEPS)
    if done.snapshots_expired or "expire" in done.steps:
        yield f"{count(done.snapshots_expired, 'snapshot')} expired"
    if done.files_freed:
        yield f"{count(done.files_freed, 'file')} erased ({size(done.bytes_freed)})"


def _run(run: LakeRun) -> Iterator[str]:
    if run.skipped:
        yield f"{run.skipped} Nothing was done."
        return
    if run.dry_run:
        yield f"A dry run of {_tally(run.statuses)}. Nothing was changed."
        for each in (each for each in run.tables if each.has_work or each.status == "due"):
            yield f"  {each.table}: {'; '.join(_work(each)) or each.reason}"
    else:
        yield f"{_tally(run.statuses)}, in {run.seconds:.1f} s."
    totals: dict[str, Any] = run.totals
    if total := "; ".join(_work(TableRun(table="", **totals))):
        yield f"Total: {total}"
    for status, heading in _SECTIONS.items():
        if tables := [each for each in run.tables if each.status == status]:
            yield f"{heading}:"
            # Whoever reads a mail from cron must find every failure in it.
            named = tables if status == "failed" else tables[:_MAX_NAMED]
            yield from (f"  {each.table}: {each.error or each.reason}" for each in named)
            if len(named) < len(tables):
                yield f"  and {len(tables) - len(named):,} more; --json lists all"


def _health(health: LakeHealth) -> Iterator[str]:
    if not health.tables:
        yield f"No table was found in the catalog {health.catalog!r}. Check that, and the pattern."
        return
    yield f"{_tally(health.statuses)}."
    now = time.time()
    yield from _aligned([HEADINGS, *(cells_of(table, now) for table in health.tables)])
    for table in (table for table in health.tables if table.error or table.findings):
        yield ""
        yield f"{table.table}:"
        if table.error:
            runs = f" It failed in its last {count(table.failed_runs, 'run')}."
            yield f"  {table.error}{runs if table.failed_runs else ''}"
        commands = [*(finding.command for finding in table.findings[1:]), None]
        for finding, following in zip(table.findings, commands, strict=False):
            yield f"  {finding.text}"
            if finding.command and finding.command != following:
                yield f"    {finding.command}"
    if days := health.trend:
        yield ""
        last = f"the last run {ago(health.last_run_at, now)}" if health.last_run_at else "no run"
        yield f"In the last {TREND_DAYS} days, with {last}:"
        for label, values, text in (
            ("Fewer files", [day.files_saved for day in days], "{:,}".format),
            ("Storage freed", [day.bytes_freed for day in days], size),
            ("Failures", [day.failures for day in days], "{:,}".format),
        ):
            yield f"  {label:<14}|{_sparkline(values)}| {text(sum(values))}"


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Rich would take seconds for each thousand rows."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        pairs = enumerate(zip(row, gaps, strict=True))
        yield "  ".join(cell + gap if at < 2 else gap + cell for at, (cell, gap) in pairs)


def _sparkline(values: Sequence[int]) -> str:
    most = max(*values, 1)
    return "".join(_BLOCKS[-(-max(value, 0) * (len(_BLOCKS) - 1) // most)] for value in values)
