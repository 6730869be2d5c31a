"""Commit a table's staged rewrites and tell Dagster what became of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from compaction_assets.orchestration import backoff
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.display.progress import logging_progress
from compaction_assets.orchestration.location import AssetTable, Location
from compaction_assets.orchestration.partition_keys import register
from compaction_assets.orchestration.steps import checks
from compaction_assets.pipeline.driver import describe_failures
from compaction_assets.report import PartitionReport, Report


def commit_staged(
    context: dg.OpExecutionContext,
    lake: Location,
    table: AssetTable,
    options: Mapping[str, Any],
    keys: Sequence[str] | None,
) -> tuple[Report, list[dg.AssetCheckResult]]:
    """Commit every record, or those that touch `keys`. Finding none is no error."""
    # The size check asks what is still fragmented, not what would be rewritten right now.
    compaction = lake.open(table, {**options, "rewrite_all": False, "quiet_period": None})
    found = compaction.survey()
    for warning in found.warnings:
        context.log.warning(warning)
    records = [
        record
        for record in found.staged
        if keys is None or not record.rewrite.partitions.keys().isdisjoint(keys)
    ]
    with logging_progress(context, lambda: f"Committing to {table.name}"):
        report = compaction.commit(records)
    for warning in report.warnings:
        context.log.warning(warning)
    context.log.info(metadata.outcome(report))

    if any(record.rewrite.repartitions for record in records):
        register(context.instance, table, (p.key for p in report.partitions if p.work.files_added))

    def materialize(part: PartitionReport, shared: Mapping[str, Any]) -> None:
        entries = {**metadata.of_partition(part), **shared}
        context.log_event(
            dg.AssetMaterialization(table.compacted, partition=part.key, metadata=entries)
        )

    # Conflicts go first: until they are logged, the rewrite sensor sees no reason to wait.
    for part in sorted(report.partitions, key=lambda part: not part.conflict):
        if part.work.is_any:
            materialize(part, metadata.of_commit(part, report))
        if part.conflict:
            context.log_event(backoff.failure(table, part.key, backoff.CONFLICT, part.conflict))
            context.log.warning(f"{part.key} was not committed: {part.conflict}.")

    reported = {part.key for part in report.partitions if part.work.is_any or part.conflict}
    failed = backoff.failed_in_run(context, table)
    for key in reported.intersection(failed):
        # Its materialization has just ended its back-off.
        context.log_event(backoff.failure(table, key, backoff.FAILED, failed[key]))
    if not reported and keys is None:
        return report, []
    # The commit sensor takes the early batches of a long run.
    taken, dropped = backoff.settled_during_run(context, table) if keys else (set(), {})
    lost = (
        PartitionReport(key=key, files_before=0, bytes_before=0, conflict=reason)
        for key, reason in dropped.items()
        if key not in reported
    )
    report = replace(report, partitions=(*report.partitions, *lost))
    idle = [key for key in keys or () if not (key in reported or key in failed or key in dropped)]
    compaction.target.reload()
    inventory = compaction.inventory(reported.union(idle, failed))
    after = compaction.plan(inventory=inventory)
    current = {part.key: part for part in after.partitions}
    snapshot = metadata.of_snapshot_read(after)
    for key in idle:
        now = current.get(key)
        why = "another run has just committed it" if key in taken else "nothing was staged"
        materialize(
            PartitionReport(
                key=key,
                files_before=now.files if now else 0,
                bytes_before=now.size_bytes if now else 0,
                sizes=now.sizes if now else (),
                delete_files_before=now.delete_files if now else 0,
                skipped=why if now else f"the {after.kind} has no such partition",
            ),
            snapshot,
        )
    groups = [group for record in records for group in record.groups]
    rows = inventory.rows_from(groups, report.snapshot_ids)
    return report, [checks.rows_kept(table, rows, report.work), checks.file_sizes(table, after)]


def fail_for_failed_groups(
    context: dg.OpExecutionContext, table: AssetTable, report: Report
) -> None:
    if failures := backoff.failed_in_run(context, table):
        raise dg.Failure(describe_failures(failures, report), allow_retries=False)
