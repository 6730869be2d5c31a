"""The jobs that sensors and the schedule launch, with the table in run config.

They are op jobs because an asset run covers only one unbroken range of partitions.
"""

import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import dagster as dg

from compaction_assets.orchestration import checks, run_config
from compaction_assets.orchestration.commit_step import commit_staged
from compaction_assets.orchestration.lake import Lake
from compaction_assets.orchestration.rewrite_ops import IO_MANAGER, VALUE_STORE
from compaction_assets.pipeline.machine import cores

# Loaded once for a run instead of once for each step. A name that no longer exists is ignored.
_PRELOADED = [
    "compaction_assets.orchestration",
    "pyiceberg.catalog.sql",
    "dagster._core.storage.event_log",
    "dagster._core.storage.runs",
    "dagster._core.storage.schedules",
]


class Jobs(NamedTuple):
    rewrite: dg.JobDefinition
    commit: dg.JobDefinition
    backfill: dg.JobDefinition


def build_jobs(lake: Lake, steps: Callable[[], Any]) -> Jobs:
    limits = [table.policy.max_concurrent_groups or 1 for table in lake.tables.values()]
    # Set on our jobs alone: two `Definitions` that both have an executor do not merge.
    executor = forking_executor(max(cores(), *limits))
    resources = {IO_MANAGER: VALUE_STORE, "io_manager": VALUE_STORE}

    @dg.op(
        name=lake.name_for("commit_op"),
        description="Commit every staged rewrite of the table in one snapshot.",
        config_schema={"table": run_config.TABLE, "policy": run_config.POLICY},
        ins={"staged": dg.In(dg.Nothing)},
        out=dg.Out(dg.Nothing),
    )
    def commit_op(context: dg.OpExecutionContext) -> Iterator[Any]:
        with lake.failing_cleanly():
            table = lake.table(context.op_config["table"])
            _, results = commit_staged(context, lake, table, context.op_config["policy"], None)
        yield from (checks.as_evaluation(table, result) for result in results)
        yield dg.Output(None)

    @dg.job(name=lake.name_for("rewrite"), executor_def=executor, resource_defs=resources)
    def rewrite() -> None:
        """Rewrite a table's fragmented partitions and stage the result."""
        steps()

    @dg.job(
        name=lake.name_for("commit"), executor_def=dg.in_process_executor, resource_defs=resources
    )
    def commit() -> None:
        """Commit what is staged for a table."""
        commit_op.alias("commit")()

    @dg.job(name=lake.name_for("backfill"), executor_def=executor, resource_defs=resources)
    def backfill() -> None:
        """Rewrite a table's fragmented partitions, then commit."""
        commit_op.alias("commit")(steps())

    return Jobs(rewrite, commit, backfill)


def with_our_executor(defs: dg.Definitions) -> dg.Definitions:
    """For a code location that holds nothing else: Materialize starts its steps as the jobs do."""
    rewrite = cast(dg.JobDefinition, next(iter(defs.jobs or ())))
    return dg.Definitions.merge(defs, dg.Definitions(executor=rewrite.executor_def))


def forking_executor(max_concurrent: int) -> dg.ExecutorDefinition:
    """Dagster's multiprocess executor, with steps that start without importing anything."""
    config: dict[str, Any] = {"max_concurrent": max_concurrent}
    if "forkserver" in multiprocessing.get_all_start_methods():
        config["start_method"] = {"forkserver": {"preload_modules": _PRELOADED}}
    return dg.multiprocess_executor.configured(config, name="compaction")
