"""Put together one catalog's assets, jobs, sensors and schedules."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import dagster as dg
from pyiceberg.typedef import Identifier

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.lake import settings
from compaction_assets.lake.config import LakeConfig
from compaction_assets.lake.config_file import read_config
from compaction_assets.orchestration import assets, jobs
from compaction_assets.orchestration.discovery import Discovery
from compaction_assets.orchestration.executors import executor_for
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.maintenance import maintenance_definitions
from compaction_assets.orchestration.steps import rewrite_ops
from compaction_assets.orchestration.steps.step_values import IO_MANAGER, VALUE_STORE
from compaction_assets.orchestration.triggers import schedule, sensors
from compaction_assets.policy import Policy


def compaction_definitions(
    *,
    catalog: str = "default",
    tables: Sequence[str] | Mapping[str, Policy | Mapping[str, Any] | None] = (),
    directories: Mapping[str, str | PathLike[str] | Mapping[str, Any]] | None = None,
    policy: Policy | Mapping[str, Any] | None = None,
    catalog_properties: Mapping[str, str] | None = None,
    key_prefix: str | Sequence[str] | None = None,
    start_sensors: bool = False,
    cron_schedule: str | None = None,
    maintenance: Mapping[str, Any] | None = None,
    maintenance_schedule: str | None = None,
    exclude: Sequence[str] | None = None,
    assets: Mapping[str, Any] | None = None,
    max_runs_in_flight: int = 8,
    executor: dg.ExecutorDefinition | Mapping[str, Any] | None = None,
    window: str | None = None,
    timezone: str | None = None,
    history_table: str | None = None,
) -> dg.Definitions:
    """Definitions that compact one catalog's tables, and directories. None is read until they run.

    Args:
        catalog: Its name, which is looked up as pyiceberg does. Call this once for each catalog.
        tables: Names as `namespace.table` or patterns such as `db.*`, or a mapping from each to
            options that replace those of `policy`.
        directories: Folders of Parquet files, by name: a path, or options that include `path`.
        policy: Options for every table and directory that they apply to.
        catalog_properties: Added to pyiceberg's own configuration. A value may be a `dg.EnvVar`.
            Directories take their S3 settings from here too.
        key_prefix: Goes before every asset key; needed when two catalogs share a table's name.
        start_sensors: Whether the sensors that rewrite and commit start switched on.
        cron_schedule: When to compact whatever needs it, in UTC. Giving it turns the schedule on.
        maintenance: Options of `maintain`, for every table. A table's own options can change them
            under `maintenance`, or turn it off with `False`.
        maintenance_schedule: When to maintain, in UTC. Giving it turns that schedule on.
        exclude: Names or patterns that the patterns in `tables` must not take.
        assets: Their `key`, `group_name` and `deps`, in which `{namespace}` and `{table}` work.
        max_runs_in_flight: The rewrite sensor requests no run while this many are unfinished.
        executor: For the jobs that rewrite: any of Dagster's, or its `type` and `config`.
        window: The hours in which sensors and schedules may start work, such as `01:00-05:00`.
        timezone: That of `window`, such as `Europe/Oslo`.
        history_table: Where `compaction-assets run` records its results.

    Example:
        .. code-block:: python

            defs = dg.Definitions.merge(
                my_defs,
                compaction_definitions(
                    catalog="prod",
                    tables={"db.events": None, "db.clicks": {"quiet_period": "10m"}},
                    policy=Policy(target_file_size="256MB"),
                    start_sensors=True,
                ),
            )
    """
    return _standalone(locals())


def definitions_from_file(path: Path) -> dg.Definitions:
    """For a YAML file whose keys are the arguments of `compaction_definitions`."""
    try:
        return _standalone(read_config(path))
    except InvalidPolicyError as error:
        raise InvalidPolicyError(f"{path}: {error}") from None


def _standalone(given: Mapping[str, Any]) -> dg.Definitions:
    config = LakeConfig.of(given)
    return assemble(config, Discovery(config).once_per_code_server())


def assemble(config: LakeConfig, found: Iterable[Identifier] = ()) -> dg.Definitions:
    """`found` holds the tables that the patterns match."""
    lake = Location.of(settings.describe_lake(config, found), config.key_prefix)
    started, most_runs = config.start_sensors, config.max_runs_in_flight
    cron = config.maintenance_schedule
    is_maintained = any(table.maintenance.resolved() for table in lake.tables.values())
    if cron and lake.tables and not is_maintained:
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
