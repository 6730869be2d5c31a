"""End each table's rewrite: stage what is left, or remove it all, and tell Dagster."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
from msgspec.structs import asdict

from compaction_assets.errors import CancelledError, CompactionError, cleaning_up
from compaction_assets.lake.results import TableRun
from compaction_assets.lake.tables import Connect
from compaction_assets.model import Rewrite, RewrittenGroup, StagedRecord, Verdict
from compaction_assets.orchestration import backoff, run_config
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.orchestration.steps import ended_runs, outcomes
from compaction_assets.orchestration.steps.orders import Orders
from compaction_assets.orchestration.steps.progress import signs_of_life
from compaction_assets.orchestration.steps.step_values import (
    Planned,
    PlannedTable,
    PortionResult,
    TaskResult,
)
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.report import PartitionReport, Report, combine
from compaction_assets.staging import committing
from compaction_assets.staging.records import STAGED, STARTED

# Dagster reads every key of the table again for each partition that is given metadata.
MAX_DESCRIBED_PARTITIONS = 1000


def run(
    context: dg.OpExecutionContext, lake: Location, planned: Planned, results: Sequence[TaskResult]
) -> None:
    """After a failure, the run fails in its last step: here, or once the rest is committed."""
    ended, goes_on = list[TableRun](), False
    by_table = defaultdict(list)
    for portion in (portion for result in results for portion in result.portions):
        by_table[portion.table].append(portion)
    with signs_of_life(context, lake, lambda: "Staging"):
        with lake.failing_cleanly():
            orders = Orders(context, lake, [{"table": each.table} for each in planned.tables])
        lake, connect = orders.lake, orders.lake.connector()
        plans = {each.table: each for each in planned.tables}
        for table, _ in orders.entries:
            own, commits = by_table[table.name], orders.commits(table)
            try:
                _end_rewrite(context, lake, connect, table, plans[table.name], own, commits)
                goes_on |= commits
            except Exception as error:
                ended += outcomes.failed(context, lake, table.name, error)
        earlier = outcomes.of_run(context.instance, context.run.run_id, lake)
        errors = outcomes.errors_in([*earlier, *ended] if planned.is_shared else ended)
        outcomes.tell(context, lake, ended)
    if not goes_on:
        outcomes.fail_for(errors, is_shared=planned.is_shared)


def _end_rewrite(
    context: dg.OpExecutionContext,
    lake: Location,
    connect: Connect,
    table: AssetTable,
    planned: PlannedTable,
    results: Sequence[PortionResult],
    commits: bool,
) -> None:
    records, problem = list[StagedRecord](), None
    if planned.shares:
        records, problem = _stage_all(lake.open(table, planned.options, connect), planned, results)
    # Steps that it cancelled have no error of their own.
    first = next((result.error for result in results if result.error), None)
    failed = [*(error for result in results for error in result.failed_groups), first]
    failures = {error.partition: error.message for error in failed if error and error.partition}
    for kind, reasons in ((backoff.FAILED, failures), (backoff.REFUSED, planned.refused)):
        for key, message in reasons.items():
            for event in backoff.setbacks(table, key, kind, message):
                context.log_event(event)
    if first and problem and not isinstance(problem, CancelledError):
        context.log.warning(f"Clean-up is left to the sweep sensor. {lake.explain(problem)}")
    state = "The rest is staged." if records else f"Nothing was staged; {table.name} is unchanged."
    has_sound_part = records or planned.left_alone
    if first:
        problem = CompactionError(f"{first.message} {state}")
    elif (failures or planned.refused) and not problem and not (has_sound_part and commits):
        said = metadata.setbacks(failures, planned.refused, Report(table=table.name))
        problem = CompactionError(f"{said} {state}")
    _announce(context, table, planned, records, failures, succeeds=not problem)
    if problem:
        raise problem


def _stage_all(
    compaction: Compaction, planned: PlannedTable, results: Sequence[PortionResult]
) -> tuple[list[StagedRecord], CompactionError | None]:
    """The run's records that still wait for their commit, and why a batch was not staged."""
    problem, ids = None, [rewrite_id for result in results for rewrite_id in result.staged]
    ended = {rewrite_id for result in results for rewrite_id in result.ended}
    for rewrite_id, count in planned.shares.items():
        try:
            if rewrite_id not in ended:
                _stage_batch(compaction, rewrite_id, count, results)
                ids.append(rewrite_id)
        except CompactionError as error:
            problem = problem or error
    found = (compaction.staging.get(rewrite_id, STAGED, StagedRecord) for rewrite_id in ids)
    records = list(filter(None, found))
    if any(result.error for result in results):
        # A step may have staged a part in the moment before it was cancelled.
        records = [r for r in records if not (r.rewrite.all_or_nothing and compaction.discard(r))]
    return records, problem


def _stage_batch(
    compaction: Compaction, rewrite_id: str, expected: int, results: Sequence[PortionResult]
) -> None:
    """With the groups that were handed on. If its steps staged their own, this only ends it."""
    staging = compaction.staging
    rewrite = staging.get(rewrite_id, STARTED, Rewrite)
    shares = (each for result in results for each in result.handed if each.rewrite_id == rewrite_id)
    handed = [staging.get(rewrite_id, share.step_file, list[RewrittenGroup]) for share in shares]
    done = sum(rewrite_id in result.done for result in results)
    try:
        # After a partial re-execution, Dagster passes only the results that there are.
        if not rewrite or done != expected or None in handed:
            raise CancelledError(
                f"This rewrite of {compaction.target.name} was cancelled or has already ended. "
                "Start a new run: its steps cannot be executed again one by one."
            )
        groups = [group for some in handed for group in some or ()]
        compaction.stage(rewrite, groups, bool(handed) and any(r.failed_groups for r in results))
    except CancelledError:
        with cleaning_up():
            ended_runs.drop_batch(compaction, rewrite_id)
        raise
    with cleaning_up():
        if handed:
            staging.remove_step_files(rewrite_id)


def _announce(
    context: dg.OpExecutionContext,
    table: AssetTable,
    planned: PlannedTable,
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
    for kind, reasons in ((backoff.FAILED, failures), (backoff.REFUSED, planned.refused)):
        for key, message in list(reasons.items())[:MAX_DESCRIBED_PARTITIONS]:
            asset_context.add_asset_metadata(
                {"summary": f"{kind}: {message}"}, table.rewritten, key
            )
