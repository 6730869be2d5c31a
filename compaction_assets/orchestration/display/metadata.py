"""What the UI shows of a compaction. Users' text goes in as plain text, never as Markdown."""

import re
from typing import Any

import dagster as dg

from compaction_assets import histogram
from compaction_assets.model import RewrittenGroup
from compaction_assets.orchestration.display.histogram import as_markdown_image
from compaction_assets.planning.plan import Plan
from compaction_assets.report import (
    MaintenanceReport,
    PartitionReport,
    Report,
    Work,
    format_count,
    format_size,
)

_MAX_NAMED_FILES = 200


def of_partition(part: PartitionReport) -> dict[str, Any]:
    before = _files(part.files_before, part.bytes_before)
    after = _files(part.files_after, part.bytes_after)
    deletes = {}
    if part.delete_files_before or part.delete_files_after:
        deletes["delete_files_before"] = part.delete_files_before
        # Until the commit, it is not known which will leave.
        if part.snapshot_id or part.skipped:
            deletes["delete_files_after"] = part.delete_files_after
            after += f"; delete files: {part.delete_files_before:,} → {part.delete_files_after:,}"
    return {
        "summary": f"{before}, left alone: {part.skipped}"
        if part.skipped
        else f"{before} → {after}",
        **_file_sizes(part),
        "files_before": part.files_before,
        "files_after": part.files_after,
        "bytes_before": part.bytes_before,
        "bytes_after": part.bytes_after,
        **deletes,
        "mean_file_bytes_after": part.bytes_after // max(part.files_after, 1),
        "rows_rewritten": part.work.rows_written,
        "rows_deleted": part.work.rows_deleted,
        "rows_deduplicated": part.work.rows_deduplicated,
        "sorted_runs": part.work.runs,
        "peak_fan_in": part.work.peak_fan_in,
        "bytes_copied": part.work.bytes_copied,
        "bytes_transcoded": part.work.bytes_transcoded,
        **({"bytes_not_copied": reasons} if (reasons := part.work.bytes_not_copied) else {}),
        "step_peak_memory_bytes": part.work.peak_memory_bytes,
        "rewrite_seconds": round(part.work.rewrite_seconds, 3),
    }


def _file_sizes(part: PartitionReport) -> dict[str, Any]:
    if not any(part.sizes):
        return {}
    after = histogram.plus(part.sizes, part.work.size_changes)
    return {"file_sizes": dg.MetadataValue.md(as_markdown_image(part.sizes, after))}


def of_snapshot_read(plan: Plan) -> dict[str, Any]:
    """For a materialization that made no snapshot of its own."""
    return {} if plan.base_snapshot_id is None else {"snapshot_id": str(plan.base_snapshot_id)}


def of_commit(part: PartitionReport, report: Report) -> dict[str, Any]:
    """The figures of the whole commit, which its partitions share."""
    cost = report.commit
    if part.snapshot_id is None:
        return {"commit_seconds": round(report.seconds, 3)}
    return {
        # As a number, it would be plotted.
        "snapshot_id": str(part.snapshot_id),
        "commit_seconds": round(report.seconds, 3),
        "commit_attempts": cost.attempts,
        "manifests_read": cost.manifests_read,
        "manifests_written": cost.manifests_written,
        "manifests_reused": cost.manifests_reused,
        **({"left_fast_path": "; ".join(cost.left_fast_path)} if cost.left_fast_path else {}),
    }


def of_maintenance(report: MaintenanceReport) -> dict[str, Any]:
    freed = _files(report.files_freed, report.bytes_freed)
    entries: dict[str, Any] = {"summary": f"{'would free' if report.dry_run else 'freed'} {freed}"}
    if (expiry := report.expiry) and expiry.cutoff:
        count = len(expiry.snapshot_ids)
        entries["summary"] += (
            f"; {'would expire' if report.dry_run else 'expired'} "
            f"{format_count(count, 'snapshot')} older than {expiry.cutoff}"
        )
        entries["expiry_cutoff"] = expiry.cutoff
        if expiry.held_by:
            entries["older_snapshots_held_by"] = list(expiry.held_by[:_MAX_NAMED_FILES])
        if report.dry_run:
            entries["snapshots_to_expire"] = count
    for name, found in (("stats", report.stats), ("partition_stats", report.partition_stats)):
        if found:
            entries[f"{name}_files_read"] = found.files_read
    if report.stats and report.stats.distinct_values:
        entries["distinct_values"] = dict(
            [*report.stats.distinct_values.items()][:_MAX_NAMED_FILES]
        )
    if cleaned := report.cleaned:
        entries["unused_schemas"] = len(cleaned.schema_ids)
        entries["unused_partition_specs"] = len(cleaned.spec_ids)
    if report.dry_run:
        files = [file for step in (report.expiry, report.orphans) if step for file in step.files]
        return entries | {"first_files": files[:_MAX_NAMED_FILES]}
    entries |= {"files_freed": report.files_freed, "bytes_freed": report.bytes_freed}
    if report.expiry:
        entries["snapshots_expired"] = len(report.expiry.snapshot_ids)
    if report.orphans:
        entries["orphans_removed"] = len(report.orphans.files)
    if merged := report.manifests:
        entries |= {"manifests_before": merged.before, "manifests_after": merged.after}
    return entries | {"seconds": round(report.seconds, 3)}


def progress(rewritten: RewrittenGroup, number: int, total: int) -> str:
    work, group = rewritten.work, rewritten.group
    done = _change(work) if work.groups else "found no row to purge"
    if group.tier == "light":
        done = f"read {format_count(len(group.locations), 'delete file')}"
    return (
        f"File group {number} of {total}, in {group.partition}: "
        f"{done} in {work.rewrite_seconds:.1f} s. "
        f"This step's memory has peaked at {format_size(work.peak_memory_bytes)}."
    )


def outcome(report: Report) -> str:
    if not (work := report.work).groups:
        return f"Nothing was committed to {report.table}."
    snapshot = f"Snapshot {report.snapshot_id} of " if report.snapshot_id else ""
    removed, added = work.delete_files_removed, work.delete_files_added
    deletes = f" Delete files: {removed:,} → {added:,}." if removed or added else ""
    return f"{snapshot}{report.table}: {_change(work)}.{deletes}"


def _change(work: Work) -> str:
    before = _files(work.files_removed, work.bytes_removed)
    return f"{before} → {_files(work.files_added, work.bytes_added)}"


def as_markdown(text: str) -> str:
    """Text that Markdown shows as it is. In a code span, not even a bare URL becomes a link."""
    fence = "`" * (max(map(len, re.findall(r"`+", text)), default=0) + 1)
    line = " ".join(text.splitlines())
    # The asset list shows Markdown raw, so pad only where the span needs it.
    pad = "" if line and line == line.strip("` ") else " "
    return f"{fence}{pad}{line}{pad}{fence}"


def _files(count: int, size_bytes: int) -> str:
    return f"{format_count(count, 'file')} ({format_size(size_bytes)})"
