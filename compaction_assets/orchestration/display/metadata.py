"""What the UI shows of a compaction. Users' text goes in as plain text, never as Markdown."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from compaction_assets import histogram
from compaction_assets.model import RewrittenGroup
from compaction_assets.orchestration.display.histogram import as_markdown_image
from compaction_assets.pipeline.driver import describe_failures, what_stays
from compaction_assets.planning.plan import Plan
from compaction_assets.report import (
    PartitionReport,
    Report,
    Work,
    format_count,
    format_size,
)

LEFT_ALONE, LAST_WORK = "left_alone", "last_work"


def of_partition(part: PartitionReport) -> dict[str, Any]:
    before = files(part.files_before, part.bytes_before)
    after = files(part.files_after, part.bytes_after)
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
        **({LEFT_ALONE: part.skipped} if part.skipped else {}),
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


def of_idle(part: PartitionReport, last_work: str | None) -> dict[str, Any]:
    entries = of_partition(part)
    if last_work:
        entries |= {"summary": f"{entries['summary']}. Last compacted {last_work}"}
        entries |= {LAST_WORK: last_work}
    return entries


def setbacks(failed: Mapping[str, str], refused: Mapping[str, str], committed: Report) -> str:
    """What a run fails with. The reasons are by partition."""
    texts = [describe_failures(failed, committed)] if failed else []
    if refused:
        (key, reason), *others = refused.items()
        more = f" So were {len(others):,} more." if others else ""
        stays = "" if failed else what_stays(committed)
        texts.append(
            f"The partition {key} of {committed.table} was refused: {reason}.{more}{stays}"
        )
    return " ".join(texts)


def progress(rewritten: RewrittenGroup, number: int, total: int) -> str:
    work, group = rewritten.work, rewritten.group
    done = change(work) if work.groups else "found no row to purge"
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
    return f"{snapshot}{report.table}: {change(work)}.{deletes}"


def change(work: Work) -> str:
    before = files(work.files_removed, work.bytes_removed)
    return f"{before} → {files(work.files_added, work.bytes_added)}"


def files(count: int, size_bytes: int) -> str:
    return f"{format_count(count, 'file')} ({format_size(size_bytes)})"
