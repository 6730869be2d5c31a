"""What the UI shows of a table's maintenance."""

from typing import Any

from compaction_assets.orchestration.display.metadata import files
from compaction_assets.report import MaintenanceReport, format_count

_MAX_NAMED = 200
# Dagster plots numbers by their name, so what only would happen has names of its own.
_IN_A_DRY_RUN = {
    "files_freed": "files_to_free",
    "bytes_freed": "bytes_to_free",
    "snapshots_expired": "snapshots_to_expire",
    "orphans_removed": "orphans_to_remove",
    "manifests_before": "manifests_now",
    "manifests_after": "manifests_if_merged",
}


def of_report(report: MaintenanceReport) -> dict[str, Any]:
    entries: dict[str, Any] = {"summary": _summary(report)}
    entries |= {"files_freed": report.files_freed, "bytes_freed": report.bytes_freed}
    if expiry := report.expiry:
        entries["snapshots_expired"] = len(expiry.snapshot_ids)
        lists = {
            "snapshot_ids": [*map(str, expiry.snapshot_ids)],
            "expired_refs": expiry.refs,
            "older_snapshots_held_by": expiry.held_by,
        }
        entries |= {name: list(items[:_MAX_NAMED]) for name, items in lists.items() if items}
        entries |= {"expiry_cutoff": expiry.cutoff} if expiry.cutoff else {}
    if report.orphans:
        entries["orphans_removed"] = len(report.orphans.files)
    if merged := report.manifests:
        entries |= {"manifests_before": merged.before, "manifests_after": merged.after}
    for name, found in (("stats", report.stats), ("partition_stats", report.partition_stats)):
        if found:
            entries[f"{name}_files_read"] = found.files_read
    if report.stats and report.stats.distinct_values:
        entries["distinct_values"] = dict([*report.stats.distinct_values.items()][:_MAX_NAMED])
    if cleaned := report.cleaned:
        entries["unused_schemas"] = len(cleaned.schema_ids)
        entries["unused_partition_specs"] = len(cleaned.spec_ids)
    if report.requests.total:
        entries["requests"] = report.requests.total
    if report.warnings:
        entries["warnings"] = " ".join(report.warnings)
    if not report.dry_run:
        return entries | {"seconds": round(report.seconds, 3)}
    freed = [file for step in (report.expiry, report.orphans) if step for file in step.files]
    renamed = {_IN_A_DRY_RUN.get(name, name): value for name, value in entries.items()}
    return renamed | {"first_files": freed[:_MAX_NAMED]}


def _summary(report: MaintenanceReport) -> str:
    if report.skipped:
        return f"left alone: {report.skipped}"
    done: list[str] = []

    def say(verb: str, past: str, what: str) -> None:
        done.append(f"would {verb} {what}" if report.dry_run else f"{past} {what}")

    say("free", "freed", files(report.files_freed, report.bytes_freed))
    if (expiry := report.expiry) and (expiry.cutoff or expiry.snapshot_ids):
        age = f" older than {expiry.cutoff}" if expiry.cutoff else ""
        say("expire", "expired", format_count(len(expiry.snapshot_ids), "snapshot") + age)
    if report.orphans and report.orphans.files:
        say("remove", "removed", format_count(len(report.orphans.files), "orphan"))
    if (merged := report.manifests) and merged.after != merged.before:
        say("merge", "merged", f"{merged.before:,} manifests into {merged.after:,}")
    for what, found in (("", report.stats), ("partition ", report.partition_stats)):
        if found and found.files_read and not found.was_current:
            say("compute", "computed", f"{what}statistics")
    if (cleaned := report.cleaned) and (unused := len(cleaned.schema_ids + cleaned.spec_ids)):
        say("drop", "dropped", f"{unused:,} unused schemas or partition specs")
    return "; ".join(done)
