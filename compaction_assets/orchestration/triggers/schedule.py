"""The schedules: each tick hands every table that needs work to one of a few runs."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import dagster as dg

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg.catalog.catalogs import UnknownTableError
from compaction_assets.lake.tables import Connect
from compaction_assets.orchestration import partition_keys, run_config
from compaction_assets.orchestration.jobs import Jobs
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.triggers import partitions, poller, sharing
from compaction_assets.orchestration.triggers.sharing import Load, Room
from compaction_assets.planning.allowance import Allowance

_REGISTERING_SECONDS = 6

_Requests = Callable[[dg.ScheduleEvaluationContext, Location, Room], list[dg.RunRequest]]


def build_schedules(lake: Location, jobs: Jobs) -> Iterator[dg.ScheduleDefinition]:
    def schedule(
        name: str, role: str, description: str, requests: _Requests, key: str, usual: str
    ) -> dg.ScheduleDefinition:
        def evaluate(context: dg.ScheduleEvaluationContext) -> Iterator[Any]:
            outcome = tick(context)
            yield from [outcome] if isinstance(outcome, dg.SkipReason) else outcome

        def tick(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
            if closed := lake.window.why_closed():
                return dg.SkipReason(closed)
            if not (room := Room.of(context.instance, lake, jobs, role)).runs:
                most = lake.config.max_runs_in_flight
                return dg.SkipReason(f"No run can start, since max_runs_in_flight is {most}.")
            with lake.failing_cleanly():
                now = lake.current()
            for pattern, why in now.unlisted.items():
                context.log.error(f"{pattern}: {why}")
            idle = "Nothing needs compacting" if role == "backfill" else "Nothing needs maintaining"
            return requests(context, now, room) or dg.SkipReason(
                f"{idle}, or its run is under way."
            )

        cron, status = getattr(lake.config, key), dg.DefaultScheduleStatus
        try:
            return dg.ScheduleDefinition(
                name=lake.name_for(name),
                description=description,
                job=getattr(jobs, role),
                cron_schedule=usual if cron is None else cron,
                execution_timezone=lake.config.timezone,
                execution_fn=evaluate,
                default_status=status.RUNNING if cron else status.STOPPED,
            )
        except dg.DagsterInvalidDefinitionError:
            raise InvalidPolicyError(
                f"{key} cannot be {cron!r}: give five fields, such as '{usual}'."
            ) from None

    about = "Compacts every partition that needs it, with no help from the sensors."
    yield schedule("backfill_schedule", "backfill", about, _backfills, "cron_schedule", "0 3 * * *")
    if jobs.maintain:
        about, key = "Maintains every table that asks for it.", "maintenance_schedule"
        yield schedule(key, "maintain", about, _maintenance, key, "0 5 * * *")


def _maintenance(
    _: dg.ScheduleEvaluationContext, lake: Location, room: Room
) -> list[dg.RunRequest]:
    names = [n for n, t in lake.tables.items() if t.maintenance.resolved() and n not in room.busy]
    if lake.window.hours:
        # Or the window would close on the same tables every night.
        random.shuffle(names)
    lots = sharing.all_at_once(dict.fromkeys(names, Load()), room.runs)
    return [run_config.request("maintain", [{"table": n} for n in lot], lot[0]) for lot in lots]


class _Need(NamedTuple):
    every_key: list[str]
    keys: list[str]
    has_staged: bool
    load: Load
    warnings: tuple[str, ...]


def _backfills(
    context: dg.ScheduleEvaluationContext, lake: Location, room: Room
) -> list[dg.RunRequest]:
    deadline = time.monotonic() + poller.BUDGET_SECONDS
    connect = lake.connector()
    if not any(table.path for table in lake.tables.values()):
        with lake.failing_cleanly():
            connect()
    names = [name for name in lake.tables if name not in room.busy]
    if is_limited := bool(Allowance.of(lake.shared)):
        # Only tables that are seen in time get a share, so each tick must see others.
        random.shuffle(names)
    needs, gone = dict[str, _Need](), set[str]()

    @contextmanager
    def minding(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            context.log.error(f"{name}: {lake.explain(error)}")
            gone.update([name] if isinstance(error, UnknownTableError) else ())

    for name, outcome in poller.Poller().take(iter(names), partial(_need, lake, connect), deadline):
        with minding(name):
            needs[name] = outcome.result()
            for warning in needs[name].warnings:
                context.log.warning(warning)
    for name, need in needs.items():
        # After the polls, each of which may spare some work. The partition sensor adds the rest.
        if time.monotonic() < deadline + _REGISTERING_SECONDS and lake.tables[name].has_assets:
            with minding(name):
                partition_keys.register(context.instance, lake.tables[name], need.every_key)
    loads = {name: need.load for name, need in needs.items() if need.keys or need.has_staged}
    # A table that could not be looked at is planned whole by its run, which shows any error.
    unseen = [] if is_limited else [n for n in names if n not in needs and n not in gone]
    limits = sharing.limits_for(lake, loads := loads | dict.fromkeys(unseen, Load()))

    def entry(name: str) -> run_config.Entry:
        options = lake.tables[name].policy.unattended() | limits[name]
        return run_config.plan_entry(name, needs[name].keys if name in needs else None, options)

    # Dagster's queue starts runs in the order that they are requested.
    lots = sharing.all_at_once({name: loads[name] for name in limits}, room.runs)
    return [run_config.request("backfill", [*map(entry, lot)], lot[0]) for lot in lots]


def _need(lake: Location, connect: Connect, name: str) -> _Need:
    compaction = lake.open(lake.tables[name], None, connect)
    found = compaction.survey()
    plan = compaction.plan(found.staged)
    due = partitions.due(plan, found)
    # The run ends a swap that was cut short, or else it fails with why a partition is refused.
    refused = [part for part in plan.partitions if part.refused]
    return _Need(
        every_key=[part.key for part in plan.partitions],
        keys=sorted({part.key for part in (*due, *refused)}),
        has_staged=bool(found.committable),
        load=Load.of(lake, [group for part in due for group in part.groups]),
        warnings=plan.warnings,
    )
