"""The schedule: one run that rewrites and commits, for each table that needs it."""

import time
from collections.abc import Iterator

import dagster as dg
from pyiceberg.catalog import Catalog

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration import partitions, run_config
from compaction_assets.orchestration.lake import Lake, LakeTable
from compaction_assets.orchestration.ticks import BUDGET_SECONDS
from compaction_assets.pipeline import recovery

_NIGHTLY = "0 3 * * *"


def build_schedule(lake: Lake, job: dg.JobDefinition, cron: str | None) -> dg.ScheduleDefinition:
    def evaluate(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        if requests := list(_requests(context, lake)):
            yield from requests
        else:
            yield dg.SkipReason("Nothing needs compacting.")

    refusal = InvalidPolicyError(
        f"cron_schedule cannot be {cron!r}: give five fields, such as '{_NIGHTLY}'."
    )
    if not isinstance(cron, str | None):
        raise refusal
    try:
        return dg.ScheduleDefinition(
            name=lake.name_for("backfill_schedule"),
            description="Compacts every partition that needs it, with no help from the sensors.",
            job=job,
            cron_schedule=_NIGHTLY if cron is None else cron,
            execution_timezone="UTC",
            execution_fn=evaluate,
            default_status=(
                dg.DefaultScheduleStatus.RUNNING if cron else dg.DefaultScheduleStatus.STOPPED
            ),
        )
    except dg.DagsterInvalidDefinitionError:
        raise refusal from None


def _requests(context: dg.ScheduleEvaluationContext, lake: Lake) -> Iterator[dg.RunRequest]:
    deadline = time.monotonic() + BUDGET_SECONDS
    with lake.failing_cleanly():
        catalog = lake.connect()
    for table in lake.tables.values():
        # A table that cannot be looked at now gets a run that plans all of it, or shows the error.
        keys = None
        try:
            if time.monotonic() < deadline:
                keys, has_staged = _look(context, lake, catalog, table)
                if not keys and not has_staged:
                    continue
        except Exception as error:
            context.log.error(f"{table.name}: {lake.explain(error)}")
        plan = run_config.plan_config(table, keys, run_config.unattended_options(table))
        yield run_config.request(table, plan | run_config.commit_config(table), table.name)


def _look(
    context: dg.ScheduleEvaluationContext, lake: Lake, catalog: Catalog, table: LakeTable
) -> tuple[list[str], bool]:
    store = lake.open(table, table.policy, catalog)
    found = recovery.survey(store)
    plan = recovery.plan_around(store, found, table.policy)
    partitions.register(context.instance, table, (part.key for part in plan.partitions))
    return sorted(partitions.due(plan, found)), bool(found.staged)
