"""Put one catalog's assets, jobs, sensors and schedules together."""

from collections.abc import Iterable

import dagster as dg
from pyiceberg.typedef import Identifier

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.lake import settings
from compaction_assets.lake.config import LakeConfig
from compaction_assets.orchestration import assets, jobs
from compaction_assets.orchestration.executors import executor_for
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.maintenance import maintenance_definitions
from compaction_assets.orchestration.steps import rewrite_ops
from compaction_assets.orchestration.steps.step_values import IO_MANAGER, VALUE_STORE
from compaction_assets.orchestration.triggers import schedule, sensors


def assemble(config: LakeConfig, found: Iterable[Identifier] = ()) -> dg.Definitions:
    """`found` holds the tables that the patterns match."""
    lake = Location.of(settings.describe_lake(config, found), config.key_prefix)
    started, most_runs = config.start_sensors, config.max_runs_in_flight
    cron = config.maintenance_schedule
    if (
        cron
        and lake.tables
        and not any(table.maintenance.resolved() for table in lake.tables.values())
    ):
        raise InvalidPolicyError("maintenance_schedule needs maintenance, as in {expire: true}.")
    steps = rewrite_ops.build_steps(lake)
    built = jobs.build_jobs(lake, steps, executor_for(lake, config.executor))
    compaction = dg.Definitions(
        assets=assets.build_assets(lake, steps),
        jobs=list(built),
        sensors=sensors.build_sensors(lake, built, started=started, most_runs=most_runs),
        schedules=[schedule.build_schedule(lake, built.backfill, config.cron_schedule)],
        resources={IO_MANAGER: VALUE_STORE},
    )
    return dg.Definitions.merge(compaction, maintenance_definitions(lake, cron))
