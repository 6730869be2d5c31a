"""Stage what a run's rewrite steps wrote, or else remove it all, and tell Dagster."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from compaction_assets.errors import CompactionError
from compaction_assets.model import Rewrite, RewrittenGroup, StagedRecord, Verdict
from compaction_assets.orchestration import backoff, run_config
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.lake import Lake, LakeTable, overridden
from compaction_assets.orchestration.steps.step_values import Planned, TaskResult
from compaction_assets.pipeline import rewriting
from compaction_assets.pipeline.rewriting import cleaning_up
from compaction_assets.report import PartitionReport
from compaction_assets.staging import committing, intents
from compaction_assets.staging.records import STARTED, RecordStore

# Dagster reads every key of the table again for each partition that is given metadata.
MAX_DESCRIBED_PARTITIONS = 1000


def stage_results(
    context: dg.OpExecutionContext, lake: Lake, planned: Planned, results: Sequence[TaskResult]
) -> StagedRecord | None:
    if planned.rewrite_id is None:
        return None
    table = lake.table(planned.table)
    errors = [result.error for result in results if result.error]
    first = min(errors, key=lambda error: error.at, default=None)
    if first and first.partition:
        context.log_event(backoff.setback(table, first.partition, backoff.FAILED, first.message))
    try:
        store = lake.open(table, overridden(table.policy, planned.options))
        if record := _stage_or_discard(store, planned.rewrite_id, results, planned.tasks):
            return record
    except CompactionError as error:
        if not first:
            raise
        context.log.warning(f"Clean-up is left to the sweep sensor. {lake.explain(error)}")
    if first:
        raise CompactionError(f"{first.message} Nothing was staged; {table.name} is unchanged.")
    raise CompactionError(
        f"This rewrite of {table.name} was cancelled or has already ended. Start a new run: "
        "its steps cannot be executed again one by one."
    )


def _stage_or_discard(
    store: RecordStore, rewrite_id: str, results: Sequence[TaskResult], tasks: int
) -> StagedRecord | None:
    if not (rewrite := store.get(rewrite_id, STARTED, Rewrite)):
        return None
    kinds = [result.groups_in for result in results if result.groups_in]
    handed = [store.get(rewrite_id, kind, list[RewrittenGroup]) for kind in kinds]
    # After a partial re-execution, Dagster passes only the results that there are.
    if len(handed) != tasks or not all(handed):
        discard_unless_staged(store, rewrite_id)
        return None
    groups = [group for some in handed for group in some or ()]
    try:
        record = rewriting.stage(store, rewrite, groups)
    except BaseException:
        with cleaning_up():
            discard_unless_staged(store, rewrite_id)
        raise
    with cleaning_up():
        store.remove_step_files(rewrite_id)
    return record


def discard_unless_staged(store: RecordStore, rewrite_id: str) -> None:
    """The outputs are looked for in storage, since a step that was killed reported none."""
    if rewrite := store.get(rewrite_id, STARTED, Rewrite):
        intents.discard(store, rewrite)


def announce(
    context: dg.OpExecutionContext,
    table: LakeTable,
    planned: Planned,
    record: StagedRecord | None,
) -> None:
    parts = [
        PartitionReport(
            key=part.key,
            files_before=part.files,
            bytes_before=part.size_bytes,
            sizes=part.sizes,
            skipped=part.reason,
        )
        for part in planned.left_alone
    ]
    if record:
        parts[:0] = committing.report_of(table.name, record, Verdict(snapshot_id=None)).partitions

    def entries(part: PartitionReport) -> dict[str, Any]:
        return {**metadata.of_partition(part), **planned.shared_metadata}

    if run_config.selected_keys(context) is None:
        for part in parts:
            context.log_event(
                dg.AssetMaterialization(table.rewritten, partition=part.key, metadata=entries(part))
            )
        return
    # In an asset run, the op's output marks every selected partition.
    asset_context = dg.AssetExecutionContext.get()
    for part in parts[:MAX_DESCRIBED_PARTITIONS]:
        asset_context.add_asset_metadata(entries(part), table.rewritten, part.key)
