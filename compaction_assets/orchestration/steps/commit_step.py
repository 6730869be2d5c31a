"""Commit a table's staged rewrites in one snapshot, and tell Dagster what became of them."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from compaction_assets.engine.machine import this_machine
from compaction_assets.orchestration import backoff
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.display.progress import logging_progress
from compaction_assets.orchestration.lake import Lake, LakeTable, overridden
from compaction_assets.orchestration.steps import checks
from compaction_assets.planning.plan import make_plan
from compaction_assets.report import PartitionReport, Report
from compaction_assets.staging import committing, recovery


def commit_staged(
    context: dg.OpExecutionContext,
    lake: Lake,
    table: LakeTable,
    options: Mapping[str, Any],
    keys: Sequence[str] | None,
) -> tuple[Report, list[dg.AssetCheckResult]]:
    """Commit every record, or those that touch `keys`. Finding none is no error."""
    # The size check asks what is still fragmented, not what would be rewritten right now.
    policy = overridden(table.policy, {**options, "rewrite_all": False, "quiet_period": None})
    store = lake.open(table, policy)
    found = recovery.survey(store)
    for warning in found.warnings:
        context.log.warning(warning)
    records = [
        record
        for record in found.staged
        if keys is None or not record.rewrite.partitions.keys().isdisjoint(keys)
    ]
    with logging_progress(context, lambda: f"Committing to {table.name}"):
        report = committing.commit(store, records) if records else Report(table=table.name)
    for warning in report.warnings:
        context.log.warning(warning)
    context.log.info(metadata.outcome(report))

    def materialize(part: PartitionReport, shared: Mapping[str, Any]) -> None:
        entries = {**metadata.of_partition(part), **shared}
        context.log_event(
            dg.AssetMaterialization(table.compacted, partition=part.key, metadata=entries)
        )

    # Conflicts go first: until they are logged, the rewrite sensor sees no reason to wait.
    for part in sorted(report.partitions, key=lambda part: not part.conflict):
        if part.work.groups:
            materialize(part, metadata.of_commit(part, report))
        if part.conflict:
            context.log_event(backoff.setback(table, part.key, backoff.CONFLICT, part.conflict))
            context.log.warning(f"{part.key} was not committed: {part.conflict}.")

    reported = {part.key for part in report.partitions}
    idle = [key for key in keys or () if key not in reported]
    if not reported and keys is None:
        return report, []
    store.target.reload()
    inventory = store.target.inventory(reported.union(idle))
    after = make_plan(table.name, inventory, policy, this_machine(), held=(), now=time.time())
    current = {part.key: part for part in after.partitions}
    snapshot = metadata.of_snapshot_read(after)
    for key in idle:
        now = current.get(key)
        materialize(
            PartitionReport(
                key=key,
                files_before=now.files if now else 0,
                bytes_before=now.size_bytes if now else 0,
                sizes=now.sizes if now else (),
                skipped="nothing was staged" if now else f"the {table.kind} has no such partition",
            ),
            snapshot,
        )
    groups = (group for record in records for group in record.groups)
    return report, [
        checks.rows_kept(table, store.target.io, groups, inventory, report),
        checks.file_sizes(table, after),
    ]
