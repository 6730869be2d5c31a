"""Stage what a run's rewrite steps wrote, or else remove it all, and tell Dagster."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import dagster as dg
from msgspec.structs import asdict

from compaction_assets.errors import CancelledError, CompactionError, cleaning_up
from compaction_assets.model import Rewrite, RewrittenGroup, StagedRecord, Verdict
from compaction_assets.orchestration import backoff, run_config
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.location import AssetTable, Location
from compaction_assets.orchestration.names import node_name
from compaction_assets.orchestration.steps.step_values import Planned, Share, TaskResult
from compaction_assets.pipeline.driver import Compaction, describe_failures
from compaction_assets.report import PartitionReport, Report, combine
from compaction_assets.staging import committing, intents
from compaction_assets.staging.records import STAGED, STARTED

# Dagster reads every key of the table again for each partition that is given metadata.
MAX_DESCRIBED_PARTITIONS = 1000


def stage_results(
    context: dg.OpExecutionContext, lake: Location, planned: Planned, results: Sequence[TaskResult]
) -> None:
    """After a failed group, the run fails in its last step: here, or once the rest is committed."""
    table = lake.table(planned.table)
    # Steps that it cancelled have no error of their own.
    first = next((result.error for result in results if result.error), None)
    failed = [*(error for result in results for error in result.failed_groups), first]
    failures = {error.partition: error.message for error in failed if error and error.partition}
    for key, message in failures.items():
        context.log_event(backoff.failure(table, key, backoff.FAILED, message))
    records, problem = _stage_all(lake, planned, results)
    if first and problem and not isinstance(problem, CancelledError):
        context.log.warning(f"Clean-up is left to the sweep sensor. {lake.explain(problem)}")
    state = "The rest is staged." if records else f"Nothing was staged; {table.name} is unchanged."
    if first:
        problem = CompactionError(f"{first.message} {state}")
    elif failures and not problem and not (records and _is_commit_in_run(context, lake, table)):
        problem = CompactionError(
            f"{describe_failures(failures, Report(table=table.name))} {state}"
        )
    _announce(context, table, planned, records, failures, succeeds=not problem)
    if problem:
        raise problem


def _stage_all(
    lake: Location, planned: Planned, results: Sequence[TaskResult]
) -> tuple[list[StagedRecord], CompactionError | None]:
    """The run's records that still wait for their commit, and why a batch was not staged."""
    records, problem = list[StagedRecord | None](), None
    shares = [share for result in results for share in result.rewritten]
    staged = {rewrite_id for result in results for rewrite_id in result.staged}
    has_failures = any(result.failed_groups for result in results)
    opened = cache(lambda: lake.open(lake.table(planned.table), planned.options))
    for rewrite_id, count in planned.shares.items():
        try:
            if rewrite_id in staged:
                records.append(opened().staging.get(rewrite_id, STAGED, StagedRecord))
            else:
                own = [share for share in shares if share.rewrite_id == rewrite_id]
                records.append(stage_shares(opened(), rewrite_id, own, count, has_failures))
        except CompactionError as error:
            problem = problem or error
    return list(filter(None, records)), problem


def stage_shares(
    compaction: Compaction,
    rewrite_id: str,
    shares: Sequence[Share],
    expected: int,
    has_failures: bool,
) -> StagedRecord | None:
    staging = compaction.staging
    rewrite = staging.get(rewrite_id, STARTED, Rewrite)
    handed = [staging.get(rewrite_id, share.step_file, list[RewrittenGroup]) for share in shares]
    try:
        # After a partial re-execution, Dagster passes only the results that there are.
        if not rewrite or len(handed) != expected or None in handed:
            raise CancelledError(
                f"This rewrite of {compaction.target.name} was cancelled or has already ended. "
                "Start a new run: its steps cannot be executed again one by one."
            )
        groups = [group for some in handed for group in some or ()]
        record = compaction.stage(rewrite, groups, has_failures)
    except CancelledError:
        with cleaning_up():
            discard_unless_staged(compaction, rewrite_id)
        raise
    with cleaning_up():
        staging.remove_step_files(rewrite_id)
    return record


def discard_unless_staged(compaction: Compaction, rewrite_id: str) -> None:
    """The outputs are looked for in storage, since a step that was killed reported none."""
    if rewrite := compaction.staging.get(rewrite_id, STARTED, Rewrite):
        intents.discard(compaction.staging, rewrite)


def _is_commit_in_run(context: dg.OpExecutionContext, lake: Location, table: AssetTable) -> bool:
    is_backfill = context.job_name == lake.name_for("backfill")
    return is_backfill or context.job_def.has_node_named(node_name(*table.compacted.path))


def _announce(
    context: dg.OpExecutionContext,
    table: AssetTable,
    planned: Planned,
    records: Sequence[StagedRecord],
    failures: Mapping[str, str],
    *,
    succeeds: bool,
) -> None:
    reports = (committing.report_of(table.name, r, Verdict(snapshot_id=None)) for r in records)
    idle = [PartitionReport(**asdict(part)) for part in planned.left_alone if succeeds]
    parts = [*combine(table.name, reports).partitions, *idle]

    def entries(part: PartitionReport) -> dict[str, Any]:
        return {**metadata.of_partition(part), **planned.shared_metadata}

    if run_config.selected_keys(context) is None or not succeeds:
        for part in parts:
            context.log_event(
                dg.AssetMaterialization(table.rewritten, partition=part.key, metadata=entries(part))
            )
        return
    # In an asset run, the op's output marks every selected partition.
    asset_context = dg.AssetExecutionContext.get()
    # Repartitioned rows land in partitions that the run has not selected.
    selected = set(run_config.selected_keys(context) or ())
    for part in [part for part in parts if part.key in selected][:MAX_DESCRIBED_PARTITIONS]:
        asset_context.add_asset_metadata(entries(part), table.rewritten, part.key)
    for key, message in list(failures.items())[:MAX_DESCRIBED_PARTITIONS]:
        asset_context.add_asset_metadata({"summary": f"failed: {message}"}, table.rewritten, key)
