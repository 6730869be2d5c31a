"""What the UI shows of a compaction. Users' text goes in as plain text, never as Markdown."""

import re
from typing import Any

from pydantic import ByteSize

from compaction_assets.iceberg.notes import shared_notes
from compaction_assets.planning.plan import Plan
from compaction_assets.report import PartitionReport, Report
from compaction_assets.target import RewrittenGroup


def of_partition(part: PartitionReport) -> dict[str, Any]:
    before = _files(part.files_before, part.bytes_before)
    after = _files(part.files_after, part.bytes_after)
    return {
        "summary": f"{before}, left alone: {part.skipped}"
        if part.skipped
        else f"{before} → {after}",
        "files_before": part.files_before,
        "files_after": part.files_after,
        "bytes_before": part.bytes_before,
        "bytes_after": part.bytes_after,
        "rows_rewritten": part.work.rows_written,
        "rows_deleted": part.work.rows_deleted,
        "rows_deduplicated": part.work.rows_deduplicated,
        "sorted_runs": part.work.runs,
        "peak_fan_in": part.work.peak_fan_in,
        "bytes_copied": part.work.bytes_copied,
        **({"bytes_not_copied": reasons} if (reasons := part.work.bytes_not_copied) else {}),
        "step_peak_memory_bytes": part.work.peak_memory_bytes,
        "rewrite_seconds": round(part.work.rewrite_seconds, 3),
    }


def of_snapshot_read(plan: Plan) -> dict[str, Any]:
    """For a materialization that made no snapshot of its own."""
    snapshot_id = shared_notes(plan.notes).base_snapshot_id
    return {} if snapshot_id is None else {"snapshot_id": str(snapshot_id)}


def of_commit(part: PartitionReport, report: Report) -> dict[str, Any]:
    """The figures of the whole commit, which its partitions share."""
    cost = report.commit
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


def progress(rewritten: RewrittenGroup, number: int, total: int) -> str:
    work = rewritten.work
    return (
        f"Group {number} of {total}, in {rewritten.group.partition}: "
        f"{_files(work.files_removed, work.bytes_removed)} → "
        f"{_files(work.files_added, work.bytes_added)} in {work.rewrite_seconds:.1f} s. "
        f"This step's memory has peaked at {work.peak_memory_bytes / 2**20:,.0f} MiB."
    )


def outcome(report: Report) -> str:
    if report.snapshot_id is None:
        return f"Nothing was committed to {report.table}."
    work = report.work
    return (
        f"Snapshot {report.snapshot_id} of {report.table}: "
        f"{_files(work.files_removed, work.bytes_removed)} → "
        f"{_files(work.files_added, work.bytes_added)}."
    )


def as_markdown(text: str) -> str:
    """Text that Markdown shows as it is. In a code span, not even a bare URL becomes a link."""
    fence = "`" * (max(map(len, re.findall(r"`+", text)), default=0) + 1)
    return f"{fence} {' '.join(text.splitlines())} {fence}"


def _files(count: int, size_bytes: int) -> str:
    size = ByteSize(size_bytes).human_readable(decimal=True, separator=" ")
    return f"{count:,} {'file' if count == 1 else 'files'} ({size})"
