"""Put one catalog's assets, jobs, sensors and schedules together."""

from collections.abc import Iterable

import dagster as dg
from pyiceberg.typedef import Identifier

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration import assets, jobs
from compaction_assets.orchestration.configuration import settings
from compaction_assets.orchestration.configuration.attributes import Attributes
from compaction_assets.orchestration.configuration.executors import executor_for
from compaction_assets.orchestration.maintenance import maintenance_definitions
from compaction_assets.orchestration.steps import rewrite_ops
from compaction_assets.orchestration.steps.step_values import IO_MANAGER, VALUE_STORE
from compaction_assets.orchestration.triggers import schedule, sensors


def assemble(attributes: Attributes, found: Iterable[Identifier] = ()) -> dg.Definitions:
    """`found` holds the tables that the patterns match."""
    lake = settings.describe_lake(attributes, found)
    started = settings.switch(attributes.start_sensors, "start_sensors")
    most_runs = settings.count(attributes.max_runs_in_flight, "max_runs_in_flight")
    cron = attributes.maintenance_schedule
    if cron and lake.tables and not any(table.maintenance for table in lake.tables.values()):
        raise InvalidPolicyError("maintenance_schedule needs maintenance, as in {expire: true}.")
    steps = rewrite_ops.build_steps(lake)
    built = jobs.build_jobs(lake, steps, executor_for(lake, attributes.executor))
    compaction = dg.Definitions(
        assets=assets.build_assets(lake, steps),
        jobs=list(built),
        sensors=sensors.build_sensors(lake, built, started=started, most_runs=most_runs),
        schedules=[schedule.build_schedule(lake, built.backfill, attributes.cron_schedule)],
        resources={IO_MANAGER: VALUE_STORE},
    )
    return dg.Definitions.merge(compaction, maintenance_definitions(lake, cron))
