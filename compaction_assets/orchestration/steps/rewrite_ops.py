"""Plan, rewrite and stage as ops, shared by every table's asset and by the jobs.

A failed step cancels nothing in Dagster. So a rewrite step that meets an error cancels the rewrite
in storage and returns the error as a value; the stage step sees them all, cleans up and raises.

Any step can be executed again, from the UI or by a queue, even after the commit. So a step deletes
only what it wrote itself, and leaves everything else to `intents.discard`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from uuid import uuid4

import dagster as dg

from compaction_assets.errors import CancelledError, cleaning_up
from compaction_assets.model import FileGroup, Owner, RewrittenGroup
from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.display.progress import BytesRead, logging_progress
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.steps import packing, stage_step
from compaction_assets.orchestration.steps.step_values import (
    IO_MANAGER,
    LeftAlone,
    Planned,
    Share,
    Task,
    TaskError,
    TaskResult,
)
from compaction_assets.pipeline.driver import Compaction, FailedGroup
from compaction_assets.staging import intents
from compaction_assets.staging.records import STEP, TOMBSTONE


def build_steps(lake: Location) -> Callable[..., Any]:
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
        description="Write the new files of some file groups. Readers do not see them yet.",
        out=dg.Out(io_manager_key=IO_MANAGER),
    )
    def rewrite(context: dg.OpExecutionContext, task: Task) -> TaskResult:
        return _RewriteStep(context, lake, task).run()

    @dg.op(
        name=lake.name_for("stage_op"),
        description="Record the new files for a commit, or remove them all after an error.",
        out=dg.Out(dg.Nothing),
    )
    def stage(context: dg.OpExecutionContext, planned: Planned, results: list[TaskResult]) -> None:
        with lake.failing_cleanly():
            stage_step.stage_results(context, lake, planned, results)

    def steps(*upstream: Any) -> Any:
        planned, tasks = plan.alias("plan")(**({"upstream": list(upstream)} if upstream else {}))
        return stage.alias("stage")(planned, tasks.map(rewrite.alias("rewrite")).collect())

    return steps


def _plan(context: dg.OpExecutionContext, lake: Location) -> tuple[Planned, list[Task]]:
    table, options = lake.table(context.op_config["table"]), context.op_config["policy"]
    keys = run_config.selected_keys(context)
    compaction = lake.open(table, options)
    found = compaction.sweep(compaction.survey())
    # A record that was committed just before the survey must show in the table instead.
    compaction.target.reload()
    inventory = compaction.inventory(context.op_config.get("partitions") if keys is None else keys)
    plan = compaction.plan(found.staged, inventory)
    for warning in (*found.warnings, *plan.warnings):
        context.log.warning(warning)
    batches = compaction.commit_batches(plan)
    steps, limits = packing.pack(plan, batches, compaction.policy)
    context.log.info(
        f"{table.name}: {sum(len(group.locations) for group in plan.groups):,} files to rewrite. "
        f"Partitions: {len(plan.partitions):,}. File groups: {len(plan.groups):,}. "
        f"Steps: {len(steps)}."
    )
    owner = Owner(run_id=context.run.run_id)
    ids = [compaction.begin(plan, groups, n, owner).id for n, groups in enumerate(batches)]
    tasks = [
        Task(
            table=table.name,
            options=options,
            shares=[_hand_on(compaction, ids[n], step[n], list[FileGroup]) for n in step],
            limits=limits,
            properties=dict(compaction.properties),
            stages=sum(batch[0].tier == "rewrite" for batch in batches) >= max(len(steps), 2),
        )
        for step in steps
    ]
    # Only an asset run marks the partitions that it left alone.
    idle = [part for part in plan.partitions if not part.is_taken] if keys else []
    planned = Planned(
        table=table.name,
        options=options,
        shares=Counter(ids[n] for step in steps for n in step),
        left_alone=[
            LeftAlone(part.key, part.files, part.size_bytes, part.sizes, part.reason)
            for part in idle[: stage_step.MAX_DESCRIBED_PARTITIONS]
        ],
        shared_metadata=metadata.of_snapshot_read(plan),
    )
    return planned, tasks


def _hand_on(compaction: Compaction, rewrite_id: str, groups: Any, list_type: Any) -> Share:
    share = Share(rewrite_id=rewrite_id, step_file=f"{STEP}{uuid4().hex[:8]}")
    compaction.staging.put(rewrite_id, share.step_file, groups, list_type)
    return share


class _RewriteStep:
    def __init__(self, context: dg.OpExecutionContext, lake: Location, task: Task) -> None:
        self._context, self._lake, self._task = context, lake, task
        self._result = TaskResult()
        self._partition: str | None = None

    def run(self) -> TaskResult:
        task, log = self._task, self._context.log
        try:
            compaction = self._lake.open(self._lake.table(task.table), task.options)
            compaction.properties = task.properties
            work = {share: self._take(compaction, share) for share in task.shares}
            if not all(work.values()):
                log.warning("Not done: this step was begun before, or its rewrite has ended.")
                return self._result
            read = BytesRead([group for groups in work.values() for group in groups])
            with logging_progress(self._context, read.status):
                for share, groups in work.items():
                    self._do(compaction, share.rewrite_id, groups, read)
            for warning in compaction.overrun(task.limits):
                log.warning(warning)
        except CancelledError:
            log.info("Stopped, because the rewrite was cancelled.")
        except Exception as error:
            self._result.error = self._told(error)
        return self._result

    def _take(self, compaction: Compaction, share: Share) -> list[FileGroup]:
        groups = compaction.staging.get(share.rewrite_id, share.step_file, list[FileGroup])
        # Were a second attempt staged, nothing would ever remove the outputs of the first.
        compaction.staging.remove(share.rewrite_id, share.step_file)
        return groups or []

    def _do(
        self, compaction: Compaction, rewrite_id: str, groups: Sequence[FileGroup], read: BytesRead
    ) -> None:
        watch, done, handed = compaction.watch(rewrite_id), list[RewrittenGroup](), None

        def heartbeat(size_bytes: int) -> None:
            watch(size_bytes)
            read.add(size_bytes)

        try:
            intents.ensure_wanted(compaction.staging, rewrite_id)
            for group in groups:
                self._partition = group.partition
                read.begin(group)
                match compaction.rewrite(rewrite_id, group, self._task.limits, heartbeat):
                    case FailedGroup(error=error):
                        self._result.failed_groups.append(self._told(error))
                    case rewritten:
                        done.append(rewritten)
                        self._context.log.info(
                            metadata.progress(rewritten, read.begun, read.groups)
                        )
            self._partition = None
            handed = _hand_on(compaction, rewrite_id, done, list[RewrittenGroup])
            # A sweep that came since the last poll has missed the newest files.
            intents.ensure_wanted(compaction.staging, rewrite_id)
        except BaseException as error:
            _undo(compaction, rewrite_id, done, handed, error)
            raise
        # The light tier waits for the stage step, or a sensor could commit it ahead of the rest.
        if self._task.stages and groups[0].tier == "rewrite":
            stage_step.stage_shares(compaction, rewrite_id, [handed], 1, len(done) < len(groups))
            self._result.staged.append(rewrite_id)
        else:
            self._result.rewritten.append(handed)

    def _told(self, error: Exception) -> TaskError:
        self._context.log.error(message := self._lake.explain(error))
        return TaskError(message=message, partition=self._partition)


def _undo(
    compaction: Compaction,
    rewrite_id: str,
    done: Sequence[RewrittenGroup],
    handed: Share | None,
    cause: BaseException,
) -> None:
    if not isinstance(cause, CancelledError):
        with cleaning_up():
            # The other steps of this rewrite stop when they see it.
            compaction.staging.put(rewrite_id, TOMBSTONE)
    with cleaning_up():
        compaction.delete_outputs(done)
        if handed:
            compaction.staging.remove(rewrite_id, handed.step_file)
        # After an interrupt no stage step will come to remove what finished steps wrote.
        if not isinstance(cause, Exception):
            stage_step.discard_unless_staged(compaction, rewrite_id)
