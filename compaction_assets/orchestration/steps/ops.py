"""Plan, rewrite and stage as ops, shared by every table's asset and by the jobs."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.steps import plan_step, rewrite_step, stage_step
from compaction_assets.orchestration.steps.step_values import IO_MANAGER, Planned, Task, TaskResult


class Steps:
    def __init__(self, lake: Location) -> None:
        @dg.op(
            name=lake.name_for("plan_op"),
            description="Choose the files to rewrite, from metadata alone.",
            config_schema=run_config.for_tables(run_config.PARTITIONS | run_config.POLICY),
            ins={"upstream": dg.In(dg.Nothing)},
            out={
                "planned": dg.Out(io_manager_key=IO_MANAGER),
                "tasks": dg.DynamicOut(io_manager_key=IO_MANAGER),
            },
        )
        def plan(context: dg.OpExecutionContext) -> Iterator[Any]:
            planned, tasks = plan_step.run(context, lake)
            yield dg.Output(planned, "planned")
            for number, task in enumerate(tasks):
                yield dg.DynamicOutput(task, str(number), "tasks")

        @dg.op(
            name=lake.name_for("rewrite_op"),
            description="Write the new files of some file groups. Readers do not see them yet.",
            out=dg.Out(io_manager_key=IO_MANAGER),
            pool=lake.config.pool,
        )
        def rewrite(context: dg.OpExecutionContext, task: Task) -> TaskResult:
            return rewrite_step.run(context, lake, task)

        @dg.op(
            name=lake.name_for("stage_op"),
            description="Record the new files for a commit, or remove them all after an error.",
            out=dg.Out(dg.Nothing),
        )
        def stage(
            context: dg.OpExecutionContext, planned: Planned, results: list[TaskResult]
        ) -> None:
            stage_step.run(context, lake, planned, results)

        self._plan, self._rewrite, self._stage = plan, rewrite, stage

        @dg.graph
        def wired() -> Any:
            return self()

        self._wired = wired

    def __call__(self, *upstream: Any) -> Any:
        """Wire the three ops into the graph or the job that is being composed."""
        inputs = {"upstream": list(upstream)} if upstream else {}
        planned, tasks = self._plan.alias("plan")(**inputs)
        results = tasks.map(self._rewrite.alias("rewrite")).collect()
        return self._stage.alias("stage")(planned, results)

    def as_graph(
        self, name: str, inputs: Sequence[str], config: dg.ConfigMapping
    ) -> dg.GraphDefinition:
        if not inputs:
            return self._wired.copy(name=name, config=config)

        @dg.graph(name=name, config=config, ins=dict.fromkeys(inputs, dg.GraphIn()))
        def after_upstream(**upstream: Any) -> Any:
            return self(*upstream.values())

        return after_upstream
