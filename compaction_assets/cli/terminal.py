"""Plans and reports for people. Each list is cut to a screenful; `--json` has all of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from rich import box
from rich.console import Console
from rich.table import Column, Table

from compaction_assets.cli.messages import printable
from compaction_assets.cli.options import naming_flags
from compaction_assets.planning.plan import PartitionPlan, Plan
from compaction_assets.report import (
    TRANSCODED,
    Freed,
    MaintenanceReport,
    PartitionReport,
    Report,
    Work,
    format_count,
    format_size,
)

if TYPE_CHECKING:
    from compaction_assets.lake.ranking import Ranking

_MAX_ROWS = 20
_MAX_REASONS = 10
_PIPE_WIDTH = 1000

_Part = TypeVar("_Part", PartitionPlan, PartitionReport)


Result: TypeAlias = "Plan | Report | MaintenanceReport | Ranking"


def print_result(result: Result) -> None:
    match result:
        case Plan():
            print_plan(result)
        case Report():
            print_report(result)
        case MaintenanceReport():
            print_maintenance(result)
        case _:
            print_ranking(result)


def print_plan(plan: Plan) -> None:
    console = _console()
    taken = [part for part in plan.partitions if part.groups]
    if taken:
        files = format_count(_files_to_rewrite(taken), "file")
        target = format_size(plan.target_file_bytes)
        _line(console, f"{plan.table}: would rewrite {files}, aiming at {target} each.", "bold")
        headers = ("Partition", "Files", "Size", "To rewrite", "File groups")
        console.print(_table(headers, plan.partitions, taken, _plan_cells, _files_to_rewrite))
        _print_runs(console, plan.runs, plan.peak_fan_in)
        memory = plan.memory
        _line(
            console,
            f"Memory: about {format_size(memory.expected_peak_bytes)} "
            f"of {format_size(memory.budget_bytes)}, "
            f"with {format_count(memory.groups_at_once, 'file group')} at once",
        )
        _reasons(console, "Selected", ((part.key, part.reason) for part in taken))
    else:
        _line(console, f"{plan.table}: {_nothing(plan.partitions)}.", "bold")
    skipped = ((part.key, part.reason) for part in plan.partitions if not part.groups)
    _reasons(console, "Skipped", skipped)


def print_ranking(ranking: "Ranking") -> None:
    console, name, everything = _console(), ranking.pattern, ranking.tables
    due = [each for each in everything if each.gain.score]
    _line(
        console,
        f"{name}: {len(due):,} of {format_count(len(everything), 'table')} to compact.",
        "bold",
    )
    if due:
        table = _grid(("Table", "Files", "Size", "To rewrite", "Files removed", "Per GiB"))
        for each in due[:_MAX_ROWS]:
            table.add_row(
                printable(each.table),
                f"{each.files:,}",
                format_size(each.size_bytes),
                format_size(each.gain.bytes_to_rewrite),
                f"{each.gain.files_removed:,}",
                f"{each.gain.score:,.1f}",
            )
        console.print(table)
        if len(due) > _MAX_ROWS:
            _line(console, f"And {len(due) - _MAX_ROWS:,} more; --json lists all")
    broken = ((each.table, each.error) for each in everything if each.error)
    _reasons(console, "Not planned", broken)


def print_report(report: Report) -> None:
    console = _console()
    parts = report.partitions
    if taken := [part for part in parts if part.work.groups]:
        work = report.work
        done = f"{format_count(work.files_removed, 'file')} into {work.files_added:,}"
        rows = format_count(work.rows_written, "row")
        _line(
            console, f"{report.table}: rewrote {done}, {rows}, in {report.seconds:.1f} s.", "bold"
        )
        headers = (
            "Partition",
            "Files before",
            "Files after",
            "Size before",
            "Size after",
        )
        console.print(_table(headers, parts, taken, _report_cells, _files_removed))
    else:
        outcome = (
            "nothing was committed" if report.conflicts or report.failures else _nothing(parts)
        )
        _line(console, f"{report.table}: {outcome}.", "bold")
    _print_runs(console, report.work.runs, report.work.peak_fan_in)
    if duplicates := report.work.rows_deduplicated:
        _line(console, f"Dropped {format_count(duplicates, 'duplicate row')}")
    _print_copying(console, report.work)
    _print_commit(console, report)
    if taken:
        _line(console, f"Memory: peaked at {format_size(report.peak_memory_bytes)}")
    _reasons(console, "Skipped", ((part.key, part.skipped) for part in parts if part.skipped))
    _reasons(console, "Not committed, because of a conflict", report.conflicts.items())


def _nothing(parts: Sequence[object]) -> str:
    # On S3, a mistyped prefix is just an empty folder.
    return "nothing to compact" if parts else "nothing to compact: found no Parquet files"


def print_maintenance(report: MaintenanceReport) -> None:
    console, verb = _console(), "would free" if report.dry_run else "freed"
    freed = f"{format_count(report.files_freed, 'file')}, {format_size(report.bytes_freed)}"
    _line(console, f"{report.table}: {verb} {freed}.", "bold")
    if merged := report.manifests:
        change = f"into {merged.after:,}" if merged.after != merged.before else "left as they are"
        _line(console, f"Manifests: {merged.before:,} {change}")
    steps: list[tuple[str, Freed]] = []
    if expiry := report.expiry:
        refs = "".join(f"the ref {name}, " for name in expiry.refs)
        snapshots = format_count(len(expiry.snapshot_ids), "snapshot")
        cutoff = f" older than {expiry.cutoff}" if expiry.cutoff else ""
        steps.append((f"Expiry: {snapshots}{cutoff}, {refs}", expiry))
    if report.orphans:
        steps.append(("Orphans: ", report.orphans))
    for label, step in steps:
        _line(
            console,
            f"{label}{format_count(len(step.files), 'file')}, {format_size(step.size_bytes)}",
        )
        for location in step.files[:_MAX_ROWS] if report.dry_run else ():
            _line(console, f"  {location}")
        if report.dry_run and len(step.files) > _MAX_ROWS:
            _line(console, f"  and {len(step.files) - _MAX_ROWS:,} more; --json lists all")


def _print_runs(console: Console, runs: int, peak_fan_in: int) -> None:
    if runs:
        _line(
            console, f"Sorting: {format_count(runs, 'run')}, at most {peak_fan_in:,} open at once"
        )


def _print_copying(console: Console, work: Work) -> None:
    if work.groups:
        reasons = sorted(work.bytes_not_copied.items(), key=lambda item: -item[1])
        ways = [f"{format_size(work.bytes_copied)} copied"]
        if work.bytes_transcoded:
            ways.append(f"{format_size(work.bytes_transcoded)} transcoded")
        ways += [f"{format_size(n)} decoded ({why})" for why, n in reasons if why != TRANSCODED]
        _line(console, f"Pages: {'; '.join(ways)}")


def _print_commit(console: Console, report: Report) -> None:
    cost = report.commit
    if ids := report.snapshot_ids:
        label = "Snapshot" if len(ids) == 1 else "Snapshots"
        _line(console, f"{label}: {', '.join(map(str, ids))}")
    if cost.attempts:
        _line(
            console,
            f"Commit: {format_count(cost.attempts, 'attempt')}; manifests: "
            f"{cost.manifests_read:,} read, {cost.manifests_written:,} written, "
            f"{cost.manifests_reused:,} reused",
        )
    if cost.left_fast_path:
        _line(
            console,
            f"Another writer changed the table meanwhile, so the commit was checked again: "
            f"{'; '.join(cost.left_fast_path)}",
        )


def _table(
    headers: Sequence[str],
    everything: Sequence[_Part],
    taken: Sequence[_Part],
    cells: Callable[[Sequence[_Part]], Sequence[str]],
    weight: Callable[[Sequence[_Part]], int],
) -> Table:
    """The heaviest partitions by name, the others summed, and a total that they add up to."""
    table = _grid(headers)
    ranked = sorted(taken, key=lambda part: -weight([part]))
    for part in sorted(ranked[:_MAX_ROWS], key=lambda part: part.key):
        table.add_row(printable(part.key), *cells([part]))
    if rest := ranked[_MAX_ROWS:]:
        table.add_row(f"({len(rest):,} more)", *cells(rest))
    keys = {part.key for part in taken}
    if untouched := [part for part in everything if part.key not in keys]:
        table.add_row(f"({len(untouched):,} left alone)", *cells(untouched), style="dim")
    if len(everything) > 1:
        table.add_section()
        table.add_row("Total", *cells(everything), style="bold")
    return table


def _grid(headers: Sequence[str]) -> Table:
    return Table(
        Column(headers[0], overflow="fold"),
        *(Column(header, justify="right", no_wrap=True) for header in headers[1:]),
        box=box.HORIZONTALS,
    )


def _plan_cells(parts: Sequence[PartitionPlan]) -> Sequence[str]:
    return (
        f"{sum(part.files for part in parts):,}",
        format_size(sum(part.size_bytes for part in parts)),
        f"{_files_to_rewrite(parts):,}",
        f"{sum(len(part.groups) for part in parts):,}",
    )


def _report_cells(parts: Sequence[PartitionReport]) -> Sequence[str]:
    return (
        f"{sum(part.files_before for part in parts):,}",
        f"{sum(part.files_after for part in parts):,}",
        format_size(sum(part.bytes_before for part in parts)),
        format_size(sum(part.bytes_after for part in parts)),
    )


def _files_to_rewrite(parts: Sequence[PartitionPlan]) -> int:
    return sum(len(group.locations) for part in parts for group in part.groups)


def _files_removed(parts: Sequence[PartitionReport]) -> int:
    return sum(part.work.files_removed for part in parts)


def _reasons(console: Console, heading: str, reason_by_key: Iterable[tuple[str, str]]) -> None:
    keys_by_reason: dict[str, list[str]] = defaultdict(list)
    for key, reason in reason_by_key:
        keys_by_reason[reason].append(key)
    if not keys_by_reason:
        return
    _line(console, f"{heading}:", "bold")
    ranked = sorted(keys_by_reason.items(), key=lambda item: -len(item[1]))
    for reason, (first, *others) in ranked[:_MAX_REASONS]:
        more = f" and {len(others):,} more" if others else ""
        _line(console, f"  {first}{more}: {naming_flags(reason)}")
    if unlisted := sum(len(keys) for _, keys in ranked[_MAX_REASONS:]):
        _line(console, f"  {unlisted:,} more for other reasons; --json lists all")


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        # A log has no edge, and a folded key cannot be searched for.
        console.width = _PIPE_WIDTH
    return console


def _line(console: Console, text: str, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)
