"""The jobs that sensors and the schedule launch, with the table in run config.

They are op jobs because an asset run covers only one unbroken range of partitions.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import dagster as dg

from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.steps import checks
from compaction_assets.orchestration.steps.commit_step import commit_staged, fail_for_failed_groups
from compaction_assets.orchestration.steps.step_values import IO_MANAGER, VALUE_STORE

# For an instance that retries runs. Its default, from the failure, would find the rewrite swept.
_RETRIED_WHOLE = {"dagster/retry_strategy": "ALL_STEPS"}


class Jobs(NamedTuple):
    rewrite: dg.JobDefinition
    commit: dg.JobDefinition
    backfill: dg.JobDefinition


def build_jobs(lake: Location, steps: Callable[[], Any], executor: dg.ExecutorDefinition) -> Jobs:
    # The executor goes on our jobs alone: two `Definitions` that both have one do not merge.
    resources = {IO_MANAGER: VALUE_STORE, "io_manager": VALUE_STORE}

    @dg.op(
        name=lake.name_for("commit_op"),
        description="Commit every staged rewrite of a table or directory.",
        config_schema={"table": run_config.TABLE, "policy": run_config.POLICY},
        ins={"staged": dg.In(dg.Nothing)},
        out=dg.Out(dg.Nothing),
    )
    def commit_op(context: dg.OpExecutionContext) -> Iterator[Any]:
        with lake.failing_cleanly():
            table = lake.table(context.op_config["table"])
            report, results = commit_staged(context, lake, table, context.op_config["policy"], None)
        yield from (checks.as_evaluation(table, result) for result in results)
        fail_for_failed_groups(context, table, report)
        yield dg.Output(None)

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
        tags={"dagster/priority": "1"},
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

    return Jobs(rewrite, commit, backfill)


def with_our_executor(defs: dg.Definitions) -> dg.Definitions:
    """For a code location that holds nothing else: Materialize starts its steps as the jobs do."""
    rewrite = cast(dg.JobDefinition, next(iter(defs.jobs or ())))
    return dg.Definitions.merge(defs, dg.Definitions(executor=rewrite.executor_def))
