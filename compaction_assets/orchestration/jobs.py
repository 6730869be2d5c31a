"""The jobs that sensors and schedules launch, with their tables in run config.

They are op jobs because an asset run covers only one unbroken range of one table's partitions.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import dagster as dg

from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.steps import commit_step, maintain_step
from compaction_assets.orchestration.steps.ops import Steps
from compaction_assets.orchestration.steps.step_values import IO_MANAGER, VALUE_STORE

_WATCHED = {run_config.WATCHED_TAG: "true"}
# For an instance that retries runs. Its default, from the failure, would find the rewrite swept.
_RETRIED_WHOLE = {"dagster/retry_strategy": "ALL_STEPS", **_WATCHED}


class Jobs(NamedTuple):
    rewrite: dg.JobDefinition
    commit: dg.JobDefinition
    backfill: dg.JobDefinition
    maintain: dg.JobDefinition | None

    @property
    def limited(self) -> list[dg.JobDefinition]:
        """Those that count towards `max_runs_in_flight`. A commit is short, and must not wait."""
        return list(filter(None, (self.rewrite, self.backfill, self.maintain)))


def build_jobs(
    lake: Location, steps: Steps, executor: dg.ExecutorDefinition, *, maintains: bool
) -> Jobs:
    # The executor goes on our jobs alone: two `Definitions` that both have one do not merge.
    resources = {IO_MANAGER: VALUE_STORE, "io_manager": VALUE_STORE}

    @dg.op(
        name=lake.name_for("commit_op"),
        description="Commit every staged rewrite of a table or directory.",
        config_schema=run_config.for_tables(run_config.POLICY),
        ins={"staged": dg.In(dg.Nothing)},
        out=dg.Out(dg.Nothing),
    )
    def commit_op(context: dg.OpExecutionContext) -> Iterator[Any]:
        yield from commit_step.run(context, lake, run_config.entries(context.op_config))
        yield dg.Output(None)

    @dg.op(
        name=lake.name_for("maintain_op"),
        config_schema=run_config.for_tables(run_config.MAINTENANCE),
        out=dg.Out(dg.Nothing),
        pool=lake.config.pool,
    )
    def maintain_op(context: dg.OpExecutionContext) -> None:
        maintain_step.run(context, lake, run_config.entries(context.op_config))

    @dg.job(
        name=lake.name_for("rewrite"),
        executor_def=executor,
        resource_defs=resources,
        tags=_RETRIED_WHOLE,
    )
    def rewrite() -> None:
        """Rewrite the fragmented partitions of a table or directory and stage the result."""
        steps()

    @dg.job(
        name=lake.name_for("commit"),
        executor_def=dg.in_process_executor,
        resource_defs=resources,
        # The longer a rewrite waits in the queue, the more can happen to its inputs.
        tags={"dagster/priority": "1", **_WATCHED},
    )
    def commit() -> None:
        """Commit what is staged for a table or directory."""
        commit_op.alias("commit")()

    @dg.job(
        name=lake.name_for("backfill"),
        executor_def=executor,
        resource_defs=resources,
        tags=_RETRIED_WHOLE,
    )
    def backfill() -> None:
        """Rewrite the fragmented partitions of a table or directory, then commit."""
        commit_op.alias("commit")(steps())

    @dg.job(name=lake.name_for("maintain"), executor_def=dg.in_process_executor, tags=_WATCHED)
    def maintain() -> None:
        """Merge a table's manifests, expire its snapshots and remove its orphans."""
        maintain_op.alias("maintain")()

    return Jobs(rewrite, commit, backfill, maintain if maintains else None)


def with_our_executor(defs: dg.Definitions) -> dg.Definitions:
    """For a code location that holds nothing else: Materialize starts its steps as the jobs do."""
    rewrite = cast(dg.JobDefinition, next(iter(defs.jobs or ())))
    return dg.Definitions.merge(defs, dg.Definitions(executor=rewrite.executor_def))
