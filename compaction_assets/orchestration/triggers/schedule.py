"""The schedule: one run that rewrites and commits, for each table that needs it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import dagster as dg
from pyiceberg.catalog import Catalog

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration import backoff, partition_keys, run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.triggers import partitions, poller
from compaction_assets.planning.priority import Priority

_REGISTERING_SECONDS = 6


def build_schedule(
    lake: Location, job: dg.JobDefinition, cron: str | None
) -> dg.ScheduleDefinition:
    def evaluate(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        if closed := lake.window.why_closed():
            yield dg.SkipReason(closed)
        elif requests := list(_requests(context, lake, job)):
            yield from requests
        else:
            yield dg.SkipReason("Nothing needs compacting, or its run is under way.")

    return scheduled(
        lake.name_for("backfill_schedule"),
        "Compacts every partition that needs it, with no help from the sensors.",
        job,
        evaluate,
        cron=cron,
        key="cron_schedule",
        usual="0 3 * * *",
    )


def scheduled(
    name: str,
    description: str,
    job: dg.JobDefinition,
    evaluate: Callable[[dg.ScheduleEvaluationContext], Any],
    *,
    cron: str | None,
    key: str,
    usual: str,
) -> dg.ScheduleDefinition:
    """Switched on if `cron` is given, which users do under `key`."""
    try:
        return dg.ScheduleDefinition(
            name=name,
            description=description,
            job=job,
            cron_schedule=usual if cron is None else cron,
            execution_timezone="UTC",
            execution_fn=evaluate,
            default_status=(
                dg.DefaultScheduleStatus.RUNNING if cron else dg.DefaultScheduleStatus.STOPPED
            ),
        )
    except dg.DagsterInvalidDefinitionError:
        raise InvalidPolicyError(
            f"{key} cannot be {cron!r}: give five fields, such as '{usual}'."
        ) from None


class _Need(NamedTuple):
    every_key: list[str]
    keys: list[str]
    has_staged: bool
    score: float
    warnings: tuple[str, ...]


def _requests(
    context: dg.ScheduleEvaluationContext, lake: Location, job: dg.JobDefinition
) -> Iterator[dg.RunRequest]:
    deadline = time.monotonic() + poller.BUDGET_SECONDS
    connect = lake.connector()
    if not any(table.path for table in lake.tables.values()):
        with lake.failing_cleanly():
            connect()
    # A queue that outlasts the schedule's period would otherwise grow without end.
    busy = set(backoff.tables_in_flight(context.instance, job))
    names = [name for name in lake.tables if name not in busy]
    needs: dict[str, _Need] = {}
    poll = partial(_need, lake, connect)

    @contextmanager
    def minding(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            context.log.error(f"{name}: {lake.explain(error)}")

    for name, outcome in poller.Poller().take(iter(names), poll, deadline):
        with minding(name):
            needs[name] = outcome.result()
            for warning in needs[name].warnings:
                context.log.warning(warning)
    # Dagster's queue starts runs in the order that they are requested.
    for name in sorted(names, key=lambda name: -needs[name].score if name in needs else 1):
        table, known = lake.tables[name], needs.get(name)
        # After the polls, each of which may spare a run. The partition sensor adds what is left.
        if known and time.monotonic() < deadline + _REGISTERING_SECONDS:
            with minding(name):
                partition_keys.register(context.instance, table, known.every_key)
        # A table that could not be looked at gets a run that plans all of it, or shows the error.
        if not known or known.keys or known.has_staged:
            options = table.policy.unattended()
            plan = run_config.plan_config(table, known.keys if known else None, options)
            yield run_config.request(table, plan | run_config.commit_config(table), name)


def _need(lake: Location, connect: Callable[[], Catalog], name: str) -> _Need:
    compaction = lake.open(lake.tables[name], None, connect)
    found = compaction.survey()
    plan = compaction.plan(found.staged)
    due = partitions.due(plan, found)
    # The run ends a swap that was cut short, or else its log says why a partition is refused.
    refused = [part for part in plan.partitions if part.refused]
    return _Need(
        every_key=[part.key for part in plan.partitions],
        keys=sorted(part.key for part in (*due, *refused)),
        has_staged=bool(found.staged),
        score=Priority.of(group for part in due for group in part.groups).score,
        warnings=plan.warnings,
    )
