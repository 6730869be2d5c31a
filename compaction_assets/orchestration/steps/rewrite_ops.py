"""Plan, rewrite and stage as ops, shared by every table's asset and by the jobs.

A failed step cancels nothing in Dagster. So a rewrite step that meets an error cancels the rewrite
in storage and returns the error as a value; the stage step sees them all, cleans up and raises.

Any step can be executed again, from the UI or by a queue, even after the commit. So a step deletes
only what it wrote itself, and leaves everything else to `marks.discard`.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from uuid import uuid4

import dagster as dg

from compaction_assets import storage
from compaction_assets.model import FileGroup, Owner, RewrittenGroup
from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.display.progress import BytesRead, logging_progress
from compaction_assets.orchestration.lake import Lake, overridden
from compaction_assets.orchestration.steps import packing, stage_step
from compaction_assets.orchestration.steps.step_values import (
    IO_MANAGER,
    LeftAlone,
    Planned,
    Task,
    TaskError,
    TaskResult,
)
from compaction_assets.pipeline import rewriting
from compaction_assets.pipeline.rewriting import CancelledError, cleaning_up
from compaction_assets.staging import recovery
from compaction_assets.staging.records import STEP, RecordStore


def build_steps(lake: Lake) -> Callable[..., Any]:
    """A function that wires the three ops into the graph or job that calls it."""

    @dg.op(
        name=lake.name_for("plan_op"),
        description="Choose the files to rewrite, from metadata alone.",
        config_schema={
            "table": run_config.TABLE,
            "partitions": run_config.PARTITIONS,
            "policy": run_config.POLICY,
        },
        ins={"upstream": dg.In(dg.Nothing)},
        out={
            "planned": dg.Out(io_manager_key=IO_MANAGER),
            "tasks": dg.DynamicOut(io_manager_key=IO_MANAGER),
        },
    )
    def plan(context: dg.OpExecutionContext) -> Iterator[Any]:
        with lake.failing_cleanly(), logging_progress(context, lambda: "Planning"):
            planned, tasks = _plan(context, lake)
        yield dg.Output(planned, "planned")
        for number, task in enumerate(tasks):
            yield dg.DynamicOutput(task, str(number), "tasks")

    @dg.op(
        name=lake.name_for("rewrite_op"),
        description="Write the new files of some groups. Readers do not see them yet.",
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
            record = stage_step.stage_results(context, lake, planned, results)
        stage_step.announce(context, table, planned, record)

    def steps(*upstream: Any) -> Any:
        planned, tasks = plan.alias("plan")(**({"upstream": list(upstream)} if upstream else {}))
        return stage.alias("stage")(planned, tasks.map(rewrite.alias("rewrite")).collect())

    return steps


def _plan(context: dg.OpExecutionContext, lake: Lake) -> tuple[Planned, list[Task]]:
    table, options = lake.table(context.op_config["table"]), context.op_config["policy"]
    policy = overridden(table.policy, options)
    keys = run_config.selected_keys(context)
    store = lake.open(table, policy)
    found = recovery.survey(store)
    found.warnings += recovery.sweep(store, found)
    # A record that was committed just before the survey must show in the table instead.
    store.target.reload()
    plan = recovery.plan_around(
        store, found, policy, context.op_config.get("partitions") if keys is None else keys
    )
    for warning in (*found.warnings, *plan.warnings):
        context.log.warning(warning)
    packed, limits = packing.pack(plan, policy)
    context.log.info(
        f"{table.name}: {sum(len(group.locations) for group in plan.groups):,} files to rewrite. "
        f"Partitions: {len(plan.partitions):,}. Groups: {len(plan.groups):,}. Steps: {len(packed)}."
    )
    rewrite_id, tasks = None, []
    if packed:
        owner = Owner(run_id=context.run.run_id)
        store.target.check_writable(plan.groups)
        rewrite_id = rewriting.begin(store, plan, plan.groups, policy, owner).id
        tasks = [
            Task(
                table=table.name,
                options=options,
                rewrite_id=rewrite_id,
                groups_in=_hand_on(store, rewrite_id, groups),
                limits=limits,
            )
            for groups in packed
        ]
    # Only an asset run marks the partitions that it left alone.
    idle = [part for part in plan.partitions if not part.groups] if keys else []
    planned = Planned(
        table=table.name,
        options=options,
        rewrite_id=rewrite_id,
        tasks=len(tasks),
        left_alone=[
            LeftAlone(part.key, part.files, part.size_bytes, part.sizes, part.reason)
            for part in idle[: stage_step.MAX_DESCRIBED_PARTITIONS]
        ],
        shared_metadata=metadata.of_snapshot_read(plan),
    )
    return planned, tasks


def _hand_on(store: RecordStore, rewrite_id: str, groups: Sequence[object]) -> str:
    kind = f"{STEP}{uuid4().hex[:8]}"
    store.put(rewrite_id, kind, groups)
    return kind


def _rewrite(context: dg.OpExecutionContext, lake: Lake, task: Task) -> TaskResult:
    store: RecordStore | None = None
    partition: str | None = None
    groups_in: str | None = None
    done: list[RewrittenGroup] = []
    try:
        table = lake.table(task.table)
        policy = overridden(table.policy, task.options)
        store = lake.open(table, policy)
        groups = store.get(task.rewrite_id, task.groups_in, list[FileGroup])
        if groups is None:
            context.log.warning("Not done: this step was begun before, or its rewrite has ended.")
            return TaskResult()
        # Were a second attempt staged, nothing would ever remove the outputs of the first.
        store.remove(task.rewrite_id, task.groups_in)
        watch, read = rewriting.watch(store, task.rewrite_id), BytesRead(groups)

        def heartbeat(size_bytes: int) -> None:
            watch(size_bytes)
            read.add(size_bytes)

        with logging_progress(context, read.status):
            for group in groups:
                partition = group.partition
                read.begin(group)
                done.append(
                    rewriting.rewrite_group(
                        store.target, policy, task.rewrite_id, group, heartbeat, task.limits
                    )
                )
                context.log.info(metadata.progress(done[-1], len(done), len(groups)))
        partition = None
        groups_in = _hand_on(store, task.rewrite_id, done)
        # A sweep that came since the last poll has missed the newest files.
        rewriting.watch(store, task.rewrite_id)(0)
        return TaskResult(groups_in=groups_in)
    except BaseException as error:
        failed_at = time.time()
        if store:
            _undo(store, task.rewrite_id, done, groups_in, error)
        if not isinstance(error, Exception):
            raise
        if isinstance(error, CancelledError):
            context.log.info("Stopped, because the rewrite was cancelled.")
            return TaskResult()
        message = lake.explain(error)
        context.log.error(message)
        return TaskResult(error=TaskError(at=failed_at, message=message, partition=partition))


def _undo(
    store: RecordStore,
    rewrite_id: str,
    done: Sequence[RewrittenGroup],
    groups_in: str | None,
    cause: BaseException,
) -> None:
    if not isinstance(cause, CancelledError):
        with cleaning_up():
            rewriting.cancel(store, rewrite_id)
    with cleaning_up():
        outputs = [output.location for group in done for output in group.outputs]
        storage.delete_all(store.target.io, outputs)
        if groups_in:
            store.remove(rewrite_id, groups_in)
        # After an interrupt no stage step will come to remove what finished steps wrote.
        if not isinstance(cause, Exception):
            stage_step.discard_unless_staged(store, rewrite_id)
