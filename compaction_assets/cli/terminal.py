"""Plans and reports for people. Each list is cut to a screenful; `--json` has all of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from rich import box
from rich.console import Console
from rich.table import Column, Table

from compaction_assets.cli.messages import printable
from compaction_assets.model import Kind
from compaction_assets.planning.plan import PartitionPlan, Plan
from compaction_assets.report import (
    TRANSCODED,
    Freed,
    MaintenanceReport,
    PartitionReport,
    Report,
    Work,
)

if TYPE_CHECKING:
    from compaction_assets.lake.ranking import Ranking

_MAX_ROWS = 20
_MAX_REASONS = 10
_PIPE_WIDTH = 1000

_Part = TypeVar("_Part", PartitionPlan, PartitionReport)


class _Words(NamedTuple):
    partition: str
    group: str
    groups: str
    committed: str


_WORDS = {
    "table": _Words("partition", "group", "groups", "committed"),
    "directory": _Words("group", "batch", "batches", "swapped in"),
}


def print_plan(plan: Plan) -> None:
    console, words = _console(), _WORDS[plan.kind]
    taken = [part for part in plan.partitions if part.groups]
    if taken:
        files = _count(_files_to_rewrite(taken), "file")
        target = _size(plan.target_file_bytes)
        _line(console, f"{plan.table}: would rewrite {files}, aiming at {target} each.", "bold")
        headers = (words.partition.title(), "Files", "Size", "To rewrite", words.groups.title())
        console.print(_table(headers, plan.partitions, taken, _plan_cells, _files_to_rewrite))
        _print_runs(console, plan.runs, plan.peak_fan_in)
        memory = plan.memory
        at_once = words.group if memory.groups_at_once == 1 else words.groups
        _line(
            console,
            f"Memory: about {_mib(memory.expected_peak_bytes)} of {_mib(memory.budget_bytes)}, "
            f"with {memory.groups_at_once:,} {at_once} at once",
        )
        _reasons(console, words, "Taken", ((part.key, part.reason) for part in taken))
    else:
        _line(console, f"{plan.table}: {_nothing(plan.kind, plan.partitions)}.", "bold")
    skipped = ((part.key, part.reason) for part in plan.partitions if not part.groups)
    _reasons(console, words, "Skipped", skipped)


def print_ranking(name: str, ranking: "Ranking") -> None:
    console, everything = _console(), ranking.tables
    due = [each for each in everything if each.gain.score]
    _line(
        console, f"{name}: {len(due):,} of {_count(len(everything), 'table')} to compact.", "bold"
    )
    if due:
        table = _grid(("Table", "Files", "Size", "To rewrite", "Files removed", "Per GiB"))
        for each in due[:_MAX_ROWS]:
            table.add_row(
                printable(each.table),
                f"{each.files:,}",
                _size(each.size_bytes),
                _size(each.gain.bytes_to_rewrite),
                f"{each.gain.files_removed:,}",
                f"{each.gain.score:,.1f}",
            )
        console.print(table)
        if len(due) > _MAX_ROWS:
            _line(console, f"And {len(due) - _MAX_ROWS:,} more; --json lists all")
    broken = ((each.table, each.error) for each in everything if each.error)
    _reasons(console, _WORDS["table"]._replace(partition="table"), "Not planned", broken)


def print_report(report: Report, kind: Kind = "table") -> None:
    console, words = _console(), _WORDS[kind]
    parts = report.partitions
    if taken := [part for part in parts if part.work.groups]:
        work = report.work
        done = f"{_count(work.files_removed, 'file')} into {work.files_added:,}"
        rows = _count(work.rows_written, "row")
        _line(
            console, f"{report.table}: rewrote {done}, {rows}, in {report.seconds:.1f} s.", "bold"
        )
        headers = (
            words.partition.title(),
            "Files before",
            "Files after",
            "Size before",
            "Size after",
        )
        console.print(_table(headers, parts, taken, _report_cells, _files_removed))
    else:
        outcome = f"nothing was {words.committed}" if report.conflicts else _nothing(kind, parts)
        _line(console, f"{report.table}: {outcome}.", "bold")
    _print_runs(console, report.work.runs, report.work.peak_fan_in)
    if duplicates := report.work.rows_deduplicated:
        _line(console, f"Dropped {_count(duplicates, 'duplicate row')}")
    _print_copying(console, report.work)
    _print_commit(console, report)
    if taken:
        _line(console, f"Memory: peaked at {_mib(report.peak_memory_bytes)}")
    _reasons(
        console, words, "Skipped", ((part.key, part.skipped) for part in parts if part.skipped)
    )
    _reasons(
        console, words, f"Not {words.committed}, because of a conflict", report.conflicts.items()
    )


def _nothing(kind: Kind, parts: Sequence[object]) -> str:
    # On S3, a mistyped prefix is just an empty folder.
    is_empty = kind == "directory" and not parts
    return "found no Parquet files to compact" if is_empty else "nothing to compact"


def print_maintenance(report: MaintenanceReport) -> None:
    console, verb = _console(), "would free" if report.dry_run else "freed"
    freed = f"{_count(report.files_freed, 'file')}, {_size(report.bytes_freed)}"
    _line(console, f"{report.table}: {verb} {freed}.", "bold")
    if merged := report.manifests:
        change = f"into {merged.after:,}" if merged.after != merged.before else "left as they are"
        _line(console, f"Manifests: {merged.before:,} {change}")
    steps: list[tuple[str, Freed]] = []
    if expiry := report.expiry:
        refs = "".join(f"the ref {name}, " for name in expiry.refs)
        snapshots = _count(len(expiry.snapshot_ids), "snapshot")
        cutoff = f" older than {expiry.cutoff}" if expiry.cutoff else ""
        steps.append((f"Expiry: {snapshots}{cutoff}, {refs}", expiry))
    if report.orphans:
        steps.append(("Orphans: ", report.orphans))
    for label, step in steps:
        _line(console, f"{label}{_count(len(step.files), 'file')}, {_size(step.size_bytes)}")
        for location in step.files[:_MAX_ROWS] if report.dry_run else ():
            _line(console, f"  {location}")
        if report.dry_run and len(step.files) > _MAX_ROWS:
            _line(console, f"  and {len(step.files) - _MAX_ROWS:,} more; --json lists all")


def _print_runs(console: Console, runs: int, peak_fan_in: int) -> None:
    if runs:
        _line(console, f"Sorting: {_count(runs, 'run')}, at most {peak_fan_in:,} open at once")


def _mib(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.0f} MiB"


def _print_copying(console: Console, work: Work) -> None:
    if work.groups:
        reasons = sorted(work.bytes_not_copied.items(), key=lambda item: -item[1])
        ways = [f"{_size(work.bytes_copied)} copied"]
        ways += [f"{_size(work.bytes_transcoded)} transcoded"] if work.bytes_transcoded else []
        ways += [f"{_size(size)} decoded ({why})" for why, size in reasons if why != TRANSCODED]
        _line(console, f"Pages: {'; '.join(ways)}")


def _print_commit(console: Console, report: Report) -> None:
    cost = report.commit
    if ids := report.snapshot_ids:
        label = "Snapshot" if len(ids) == 1 else "Snapshots"
        _line(console, f"{label}: {', '.join(map(str, ids))}")
    if cost.attempts:
        _line(
            console,
            f"Commit: {_count(cost.attempts, 'attempt')}; manifests: {cost.manifests_read:,} read, "
            f"{cost.manifests_written:,} written, {cost.manifests_reused:,} reused",
        )
    if cost.left_fast_path:
        _line(console, f"Left the fast path: {'; '.join(cost.left_fast_path)}")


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
        _size(sum(part.size_bytes for part in parts)),
        f"{_files_to_rewrite(parts):,}",
        f"{sum(len(part.groups) for part in parts):,}",
    )


def _report_cells(parts: Sequence[PartitionReport]) -> Sequence[str]:
    return (
        f"{sum(part.files_before for part in parts):,}",
        f"{sum(part.files_after for part in parts):,}",
        _size(sum(part.bytes_before for part in parts)),
        _size(sum(part.bytes_after for part in parts)),
    )


def _files_to_rewrite(parts: Sequence[PartitionPlan]) -> int:
    return sum(len(group.locations) for part in parts for group in part.groups)


def _files_removed(parts: Sequence[PartitionReport]) -> int:
    return sum(part.work.files_removed for part in parts)


def _reasons(
    console: Console, words: _Words, heading: str, reason_by_key: Iterable[tuple[str, str]]
) -> None:
    keys_by_reason: dict[str, list[str]] = defaultdict(list)
    for key, reason in reason_by_key:
        keys_by_reason[reason].append(key)
    if not keys_by_reason:
        return
    _line(console, f"{heading}:", "bold")
    ranked = sorted(keys_by_reason.items(), key=lambda item: -len(item[1]))
    for reason, (first, *others) in ranked[:_MAX_REASONS]:
        more = f" and {len(others):,} more" if others else ""
        _line(console, f"  {first}{more}: {reason}")
    if unlisted := sum(len(keys) for _, keys in ranked[_MAX_REASONS:]):
        _line(console, f"  {_count(unlisted, words.partition)} for other reasons; --json lists all")


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        # A log has no edge, and a folded key cannot be searched for.
        console.width = _PIPE_WIDTH
    return console


def _line(console: Console, text: str, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _size(size_bytes: int) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >= 2**power:
            return f"{size_bytes / 2**power:,.1f} {unit}"
    return f"{size_bytes} B"
