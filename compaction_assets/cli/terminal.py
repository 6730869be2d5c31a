"""Plans and reports for people. Each list is cut to a screenful; `--json` has all of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from rich import box
from rich.console import Console
from rich.table import Column, Table

from compaction_assets.cli.messages import printable
from compaction_assets.cli.options import naming_flags
from compaction_assets.planning.plan import PartitionPlan, Plan
from compaction_assets.planning.rules import AWAITING_COMMIT
from compaction_assets.report import (
    TRANSCODED,
    MaintenanceReport,
    PartitionReport,
    Report,
    Statistics,
    Undone,
    Work,
)
from compaction_assets.report import format_count as count
from compaction_assets.report import format_size as size

if TYPE_CHECKING:
    from compaction_assets.lake.ranking import Ranking

_MAX_ROWS = 20
_MAX_REASONS = 10
_PIPE_WIDTH = 1000

_Part = TypeVar("_Part", PartitionPlan, PartitionReport)

_Lines: TypeAlias = Iterator[str | Table]
"""The first line is the headline."""
Result: TypeAlias = "Plan | Report | MaintenanceReport | Ranking | Undone"


def print_result(result: Result) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        # A log has no edge, and a folded key cannot be searched for.
        console.width = _PIPE_WIDTH
    for number, line in enumerate(_lines(result)):
        if isinstance(line, Table):
            console.print(line)
        else:
            console.print(printable(line), style=None if number else "bold", soft_wrap=True)


def _lines(result: Result) -> _Lines:
    if isinstance(result, Plan):
        return _plan(result)
    if isinstance(result, Undone):
        return _restoring(result)
    if isinstance(result, Report):
        return _report(result)
    return _maintenance(result) if isinstance(result, MaintenanceReport) else _ranking(result)


def _ranking(ranking: "Ranking") -> _Lines:
    due = [each for each in ranking.tables if each.gain.score]
    yield f"{ranking.pattern}: {len(due):,} of {count(len(ranking.tables), 'table')} to compact."
    if due:
        table = _grid(("Table", "Files", "Size", "To rewrite", "Files removed", "Removed per GiB"))
        for each in due[:_MAX_ROWS]:
            sizes = size(each.size_bytes), size(each.gain.bytes_to_rewrite)
            gain = f"{each.gain.files_removed:,}", f"{each.gain.score:,.1f}"
            table.add_row(printable(each.table), f"{each.files:,}", *sizes, *gain)
        yield table
        if len(due) > _MAX_ROWS:
            yield f"And {len(due) - _MAX_ROWS:,} more; --json lists all"
    yield from _reasons("Not planned", ((e.table, e.error) for e in ranking.tables if e.error))
    yield from _reasons("Warnings", ((e.table, w) for e in ranking.tables for w in e.warnings))


def _plan(plan: Plan) -> _Lines:
    if taken := [part for part in plan.partitions if part.is_taken]:
        memory, steps = plan.memory, []
        if files := _files_to_rewrite(taken):
            steps.append(
                f"rewrite {count(files, 'file')}, aiming at {size(plan.target_file_bytes)} each"
            )
        if deletes := {path for g in plan.groups if g.tier == "light" for path in g.locations}:
            steps.append(f"merge or drop {count(len(deletes), 'delete file')}")
        yield f"{plan.table}: would {', and '.join(steps)}."
        headers = ("Partition", "Files", "Size", "To rewrite", "File groups")
        shown = [part for part in plan.partitions if part.files or part.is_taken]
        yield _table(headers, shown, taken, _plan_cells, _files_to_rewrite)
        if any(part.files_to_move for part in taken):
            yield "Files that move are pooled, and their file group counts in its first partition"
        yield from _sorting(plan)
        peak = f"about {size(memory.expected_peak_bytes)} of {size(memory.budget_bytes)}"
        yield f"Memory: {peak}, with {count(memory.groups_at_once, 'file group')} at once"
        if memory.may_take_more:
            yield "  A plan cannot know how far values expand. Large ones may fill the budget."
        yield from _reasons("Selected", ((part.key, part.reason) for part in taken))
    elif any(AWAITING_COMMIT in part.reason for part in plan.partitions):
        yield f"{plan.table}: a staged rewrite awaits its commit; nothing else to compact."
    else:
        yield f"{plan.table}: {_nothing(plan.partitions)}."
    yield from _left_alone([part.as_report() for part in plan.partitions])
    if plan.options:
        yield "Options:"
    for name, setting in plan.options.items():
        yield f"  {name}: {_shown(name, setting.value)}, from {setting.source}"


def _shown(name: str, value: object) -> str:
    if isinstance(value, int) and name.endswith(("_size", "_budget", "bytes_per_run")):
        return size(value)
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _restoring(undone: Undone) -> _Lines:
    done = f"{count(undone.files_restored, 'file')} in place of {undone.files_removed:,}"
    verb = "would restore" if undone.dry_run else "restored"
    if undone.files_restored or undone.left:
        yield f"{undone.table}: {verb} {done}."
    else:
        yield f"{undone.table}: nothing to undo. None of its originals are in {undone.location}."
        yield "If they lie elsewhere, give --originals-location. If it was moved, move it back."
    yield from _reasons("Not restored", ((each.folder, each.reason) for each in undone.left))


def _report(report: Report) -> _Lines:
    parts, work = report.partitions, report.work
    if taken := [part for part in parts if part.work.is_any]:
        done = f"{count(work.files_removed, 'file')} into {work.files_added:,}"
        rows = count(work.rows_written, "row")
        done = f"rewrote {done}, {rows}" if work.files_removed else "rewrote no data file"
        yield f"{report.table}: {done}, in {report.seconds:.1f} s."
        headers = ("Partition", "Files before", "Files after", "Size before", "Size after")
        # Deletes that apply to the whole table are a partition with no data file.
        shown = [part for part in parts if part.files_before or part.work.is_any]
        yield _table(headers, shown, taken, _report_cells, _files_removed)
        yield from _sorting(work)
        if work.rows_deduplicated:
            yield f"Dropped {count(work.rows_deduplicated, 'duplicate row')}"
        if report.delete_files_before or report.delete_files_after:
            before, after = report.delete_files_before, report.delete_files_after
            yield f"Delete files: {before:,} before, {after:,} after"
        if work.files_removed:
            yield f"Pages: {'; '.join(_ways(work))}"
    else:
        was_tried = report.conflicts or report.failures
        yield f"{report.table}: {'nothing was committed' if was_tried else _nothing(parts)}."
    yield from _commit(report)
    if taken:
        yield f"Memory: peaked at {size(report.peak_memory_bytes)}"
    if report.requests.total:
        yield f"Requests: {report.requests}"
    yield from _left_alone(parts)
    yield from _reasons("Not committed, because of a conflict", report.conflicts.items())
    yield from _reasons("Failed", ((key, "see the error below") for key in report.failures))


def _maintenance(report: MaintenanceReport) -> _Lines:
    if report.skipped:
        yield f"{report.table}: nothing was done: {report.skipped}."
        return
    freed = f"{count(report.files_freed, 'file')}, {size(report.bytes_freed)}"
    yield f"{report.table}: {'would free' if report.dry_run else 'freed'} {freed}."
    if merged := report.manifests:
        change = f"into {merged.after:,}" if merged.after != merged.before else "left as they are"
        yield f"Manifests: {merged.before:,} {change}"
    yield from _statistics("Distinct counts", "data file", report.stats, report.dry_run)
    yield from _statistics(
        "Partition statistics", "manifest", report.partition_stats, report.dry_run
    )
    if cleaned := report.cleaned:
        schemas, specs = count(len(cleaned.schema_ids), "schema"), len(cleaned.spec_ids)
        yield f"Unused metadata: {schemas} and {count(specs, 'partition spec')}"
    expired = ""
    if expiry := report.expiry:
        refs = "".join(f"the ref {name}, " for name in expiry.refs)
        cutoff = f" older than {expiry.cutoff}" if expiry.cutoff else ""
        cutoff = f" named or{cutoff}" if cutoff and expiry.named_ids else cutoff
        expired = f"Expiry: {count(len(expiry.snapshot_ids), 'snapshot')}{cutoff}, {refs}with "
    for label, step in ((expired, expiry), ("Orphans: ", report.orphans)):
        if step:
            yield f"{label}{count(len(step.files), 'file')}, {size(step.size_bytes)}"
        if step is expiry and expiry and expiry.held_by:
            yield f"Older snapshots and their files stay for {_listed(expiry.held_by)}"
        if step and report.dry_run:
            yield from (f"  {location}" for location in step.files[:_MAX_ROWS])
            if len(step.files) > _MAX_ROWS:
                yield f"  and {len(step.files) - _MAX_ROWS:,} more; --json lists all"
    if report.requests.total:
        yield f"Requests: {report.requests}"


def _statistics(label: str, noun: str, found: Statistics | None, dry_run: bool) -> _Lines:
    if found is None:
        return
    done = f"{'would read' if dry_run else 'read'} {count(found.files_read, noun)}"
    done += ", on top of earlier statistics" if found.is_incremental else ""
    current = "up to date" if found.snapshot_id else "none, as the table has no snapshot"
    yield f"{label}: {current if found.was_current else done}"
    counts = list(found.distinct_values.items())
    yield from (f"  {name}: {number:,}" for name, number in counts[:_MAX_ROWS])
    if len(counts) > _MAX_ROWS:
        yield f"  and {len(counts) - _MAX_ROWS:,} more; --json lists all"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_REASONS:,} more" if len(names) > _MAX_REASONS else ""
    return ", ".join(names[:_MAX_REASONS]) + more


def _left_alone(parts: Sequence[PartitionReport]) -> _Lines:
    for heading, refused in (("Skipped", False), ("Refused", True)):
        own = (part for part in parts if part.refused == refused)
        yield from _reasons(heading, ((part.key, part.skipped) for part in own if part.skipped))


def _nothing(parts: Sequence[object]) -> str:
    # On S3, a mistyped prefix is just an empty folder.
    return (
        "nothing to compact"
        if parts
        else "nothing to compact: found no Parquet files, or none that a filter selects"
    )


def _sorting(of: Plan | Work) -> _Lines:
    if of.runs:
        yield f"Sorting: {count(of.runs, 'sorted run')}, at most {of.peak_fan_in:,} open at once"


def _ways(work: Work) -> Iterator[str]:
    yield f"{size(work.bytes_copied)} copied"
    if work.bytes_transcoded:
        yield f"{size(work.bytes_transcoded)} transcoded"
    reasons = sorted(work.bytes_not_copied.items(), key=lambda item: -item[1])
    yield from (f"{size(n)} decoded ({why})" for why, n in reasons if why != TRANSCODED)


def _commit(report: Report) -> _Lines:
    if ids := report.snapshot_ids:
        yield f"{'Snapshot' if len(ids) == 1 else 'Snapshots'}: {', '.join(map(str, ids))}"
    if (cost := report.commit).attempts:
        yield (
            f"Commit: {count(cost.attempts, 'attempt')}; manifests: {cost.manifests_read:,} read, "
            f"{cost.manifests_written:,} written, {cost.manifests_reused:,} reused"
        )
    if why := "; ".join(cost.left_fast_path):
        yield f"Another writer changed the table meanwhile, so the commit was checked again: {why}"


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
        table.add_row(f"({len(untouched):,} unchanged)", *cells(untouched), style="dim")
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
        size(sum(part.size_bytes for part in parts)),
        f"{_files_to_rewrite(parts):,}",
        f"{sum(len(part.groups) for part in parts):,}",
    )


def _report_cells(parts: Sequence[PartitionReport]) -> Sequence[str]:
    return (
        f"{sum(part.files_before for part in parts):,}",
        f"{sum(part.files_after for part in parts):,}",
        size(sum(part.bytes_before for part in parts)),
        size(sum(part.bytes_after for part in parts)),
    )


def _files_to_rewrite(parts: Sequence[PartitionPlan]) -> int:
    in_place = (
        g for part in parts for g in part.groups if g.tier == "rewrite" and not g.moved_from
    )
    return sum(len(group.locations) for group in in_place) + sum(p.files_to_move for p in parts)


def _files_removed(parts: Sequence[PartitionReport]) -> int:
    return sum(part.work.files_removed for part in parts)


def _reasons(heading: str, reason_by_key: Iterable[tuple[str, str]]) -> _Lines:
    keys_by_reason: dict[str, list[str]] = defaultdict(list)
    for key, reason in reason_by_key:
        keys_by_reason[reason].append(key)
    if keys_by_reason:
        yield f"{heading}:"
    ranked = sorted(keys_by_reason.items(), key=lambda item: -len(item[1]))
    for reason, (first, *others) in ranked[:_MAX_REASONS]:
        more = f" and {len(others):,} more, each" if others else ""
        yield f"  {first}{more}: {naming_flags(reason)}"
    if unlisted := sum(len(keys) for _, keys in ranked[_MAX_REASONS:]):
        yield f"  {unlisted:,} more for other reasons; --json lists all"
