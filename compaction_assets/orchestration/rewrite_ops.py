"""Plan, rewrite and stage as ops, shared by every table's asset and by the jobs.

A failed step cancels nothing in Dagster. So a rewrite step that meets an error cancels the rewrite
in storage and returns the error as a value; the stage step sees them all, cleans up and raises.

Any step can be executed again from the UI, even after the commit. So a step deletes only what it
wrote itself, and leaves everything else to `marks.discard`.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dagster as dg

from compaction_assets import storage
from compaction_assets.errors import CompactionError
from compaction_assets.orchestration import backoff, metadata, packing, run_config
from compaction_assets.orchestration.lake import Lake, LakeTable, overridden
from compaction_assets.parquet.limits import Limits
from compaction_assets.pipeline import marks, recovery, rewriting
from compaction_assets.pipeline.records import STARTED, RecordStore
from compaction_assets.pipeline.rewriting import CancelledError, cleaning_up
from compaction_assets.report import PartitionReport, Work
from compaction_assets.target import FileGroup, Owner, Rewrite, RewrittenGroup

IO_MANAGER = "compaction_io_manager"
"""A key of our own, since the user's default IO manager may be one that stores only tables."""

# One object for all catalogs, or their definitions would not merge.
VALUE_STORE = dg.FilesystemIOManager()

# Dagster reads every key of the table again for each partition that is given metadata.
_MAX_DESCRIBED_PARTITIONS = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class Planned:
    table: str
    options: Mapping[str, Any]
    rewrite_id: str | None
    partitions: Sequence[PartitionReport]
    shared_metadata: Mapping[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    table: str
    options: Mapping[str, Any]
    rewrite_id: str
    groups: Sequence[FileGroup]
    limits: Limits


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskError:
    at: float
    message: str
    partition: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskResult:
    """With neither groups nor an error, the task was cancelled."""

    groups: Sequence[RewrittenGroup] = ()
    error: TaskError | None = None


def build_steps(lake: Lake) -> Callable[[], Any]:
    """A function that wires the three ops into the graph or job that calls it."""

    @dg.op(
        name=lake.name_for("plan_op"),
        description="Choose the files to rewrite, from metadata alone.",
        config_schema={
            "table": run_config.TABLE,
            "partitions": run_config.PARTITIONS,
            "policy": run_config.POLICY,
        },
        out={
            "planned": dg.Out(io_manager_key=IO_MANAGER),
            "tasks": dg.DynamicOut(io_manager_key=IO_MANAGER),
        },
    )
    def plan(context: dg.OpExecutionContext) -> Iterator[Any]:
        with lake.failing_cleanly():
            planned, tasks = _plan(context, lake)
        yield dg.Output(planned, "planned")
        for number, task in enumerate(tasks):
            yield dg.DynamicOutput(task, str(number), "tasks")

    @dg.op(
        name=lake.name_for("rewrite_op"),
        description="Write the new files of some groups. The table is not changed.",
        out=dg.Out(io_manager_key=IO_MANAGER),
    )
    def rewrite(context: dg.OpExecutionContext, task: Task) -> TaskResult:
        return _rewrite(context, lake, task)

    @dg.op(
        name=lake.name_for("stage_op"),
        description="Record the new files for a commit, or remove them all after an error.",
        out=dg.Out(dg.Nothing),
    )
    def stage(context: dg.OpExecutionContext, planned: Planned, results: list[TaskResult]) -> None:
        with lake.failing_cleanly():
            table = lake.table(planned.table)
            groups = _stage(context, lake, planned, results)
        _announce(context, table, planned, groups)

    def steps() -> Any:
        planned, tasks = plan.alias("plan")()
        return stage.alias("stage")(planned, tasks.map(rewrite.alias("rewrite")).collect())

    return steps


def _plan(context: dg.OpExecutionContext, lake: Lake) -> tuple[Planned, list[Task]]:
    table, options = lake.table(context.op_config["table"]), context.op_config["policy"]
    policy = overridden(table.policy, options)
    keys = run_config.selected_keys(context)
    store = lake.open(table, policy)
    found = recovery.survey(store)
    for warning in found.warnings:
        context.log.warning(warning)
    recovery.sweep(store, found)
    # A record that was committed just before the survey must show in the table instead.
    store.target.reload()
    plan = recovery.plan_around(
        store, found, policy, context.op_config.get("partitions") if keys is None else keys
    )
    packed, limits = packing.pack(plan, policy)
    context.log.info(
        f"{table.name}: {sum(len(group.locations) for group in plan.groups):,} files to rewrite. "
        f"Partitions: {len(plan.partitions):,}. Groups: {len(plan.groups):,}. Steps: {len(packed)}."
    )
    partitions = [
        PartitionReport(
            key=part.key,
            files_before=part.files,
            bytes_before=part.size_bytes,
            skipped=None if part.groups else part.reason,
        )
        for part in plan.partitions
    ]
    planned = Planned(
        table=table.name,
        options=options,
        rewrite_id=None,
        partitions=partitions,
        shared_metadata=metadata.of_snapshot_read(plan),
    )
    if not packed:
        return planned, []
    rewrite = rewriting.begin(store, plan, plan.groups, policy, Owner(run_id=context.run.run_id))
    return replace(planned, rewrite_id=rewrite.id), [
        Task(
            table=table.name,
            options=options,
            rewrite_id=rewrite.id,
            groups=groups,
            limits=limits,
        )
        for groups in packed
    ]


def _rewrite(context: dg.OpExecutionContext, lake: Lake, task: Task) -> TaskResult:
    store: RecordStore | None = None
    partition: str | None = None
    done: list[RewrittenGroup] = []
    try:
        table = lake.table(task.table)
        policy = overridden(table.policy, task.options)
        store = lake.open(table, policy)
        heartbeat = rewriting.watch(store, task.rewrite_id)
        for group in task.groups:
            partition = group.partition
            done.append(
                rewriting.rewrite_group(
                    store.target,
                    policy,
                    task.rewrite_id,
                    group,
                    heartbeat,
                    task.limits,
                )
            )
            context.log.info(metadata.progress(done[-1], len(done), len(task.groups)))
        # A sweep that came since the last poll has missed the newest files.
        rewriting.watch(store, task.rewrite_id)(0)
        return TaskResult(groups=done)
    except BaseException as error:
        failed_at = time.time()
        if store:
            _undo(store, task.rewrite_id, done, error)
        if not isinstance(error, Exception):
            raise
        if isinstance(error, CancelledError):
            context.log.info("Stopped, because the rewrite was cancelled.")
            return TaskResult()
        message = lake.explain(error)
        context.log.error(message)
        return TaskResult(error=TaskError(at=failed_at, message=message, partition=partition))


def _undo(
    store: RecordStore, rewrite_id: str, done: Sequence[RewrittenGroup], cause: BaseException
) -> None:
    if not isinstance(cause, CancelledError):
        with cleaning_up():
            rewriting.cancel(store, rewrite_id)
    with cleaning_up():
        storage.delete_all(store.target.io, _outputs(done))
        # After an interrupt no stage step will come to remove what finished steps wrote.
        if not isinstance(cause, Exception) and (
            rewrite := store.get(rewrite_id, STARTED, Rewrite)
        ):
            marks.discard(store, rewrite)


def _stage(
    context: dg.OpExecutionContext, lake: Lake, planned: Planned, results: Sequence[TaskResult]
) -> list[RewrittenGroup]:
    if planned.rewrite_id is None:
        return []
    table = lake.table(planned.table)
    groups = [group for result in results for group in result.groups]
    errors = [result.error for result in results if result.error]
    first = min(errors, key=lambda error: error.at, default=None)
    if first and first.partition:
        context.log_event(backoff.setback(table, first.partition, backoff.FAILED, first.message))
    try:
        store = lake.open(table, overridden(table.policy, planned.options))
        if rewrite := store.get(planned.rewrite_id, STARTED, Rewrite):
            if all(result.groups for result in results):
                _stage_or_discard(store, rewrite, groups)
                return groups
            marks.discard(store, rewrite, _outputs(groups))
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


def _stage_or_discard(store: RecordStore, rewrite: Rewrite, groups: list[RewrittenGroup]) -> None:
    try:
        rewriting.stage(store, rewrite, groups)
    except BaseException:
        with cleaning_up():
            marks.discard(store, rewrite, _outputs(groups))
        raise


def _outputs(groups: Sequence[RewrittenGroup]) -> list[str]:
    return [output.location for group in groups for output in group.outputs]


def _announce(
    context: dg.OpExecutionContext,
    table: LakeTable,
    planned: Planned,
    groups: Sequence[RewrittenGroup],
) -> None:
    work: dict[str, Work] = {}
    for rewritten in groups:
        key = rewritten.group.partition
        work[key] = work.get(key, Work()) + rewritten.work
    parts = [replace(part, work=work.get(part.key, Work())) for part in planned.partitions]

    def entries(part: PartitionReport) -> dict[str, Any]:
        return {**metadata.of_partition(part), **planned.shared_metadata}

    if run_config.selected_keys(context) is None:
        for part in parts:
            if part.work.groups:
                context.log_event(
                    dg.AssetMaterialization(
                        table.rewritten, partition=part.key, metadata=entries(part)
                    )
                )
        return
    # In an asset run, the op's output marks every selected partition.
    asset_context = dg.AssetExecutionContext.get()
    for part in sorted(parts, key=lambda part: not part.work.groups)[:_MAX_DESCRIBED_PARTITIONS]:
        asset_context.add_asset_metadata(entries(part), table.rewritten, part.key)
