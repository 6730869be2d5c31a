"""Put together one catalog's assets, jobs, sensors and schedules."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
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
from compaction_assets.orchestration.health.definitions import health_definitions
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.specs import Translation, untranslated
from compaction_assets.orchestration.steps.ops import Steps
from compaction_assets.orchestration.steps.step_values import IO_MANAGER, VALUE_STORE
from compaction_assets.orchestration.triggers import lost_runs, schedule, sensors
from compaction_assets.policy import Policy
from compaction_assets.start_up import starting_up

# From here on, later collections pass over the definitions too.
_MANY_TABLES = 100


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
    name: str | None = None,
    pool: str | None = None,
    stale_after: str | timedelta | None = None,
    get_asset_spec: Translation | None = None,
) -> dg.Definitions:
    """Definitions that compact one catalog's tables, and directories. None is read until they run.

    Args:
        catalog: Its name, which is looked up as pyiceberg does.
        tables: Names as `namespace.table` or patterns such as `db.*`, or a mapping from each to
            options that replace those of `policy`.
        directories: Folders of Parquet files, by name: a path, or options that include `path`.
        policy: Options for every table and directory that they apply to.
        catalog_properties: Added to pyiceberg's own configuration. A value may be a `dg.EnvVar`.
            Directories take their S3 settings from here too.
        key_prefix: Goes before every asset key; needed when two catalogs share a table's name.
        start_sensors: Whether the sensors that rewrite and commit start switched on.
        cron_schedule: When to compact whatever needs it. Giving it turns the schedule on.
        maintenance: Options of `maintain`, for every table. A table's own options can change them
            under `maintenance`, or turn it off with `False`.
        maintenance_schedule: When to maintain. Giving it turns that schedule on.
        exclude: Names or patterns that the patterns in `tables` must not take.
        assets: Their `key`, `group_name` and `deps`, in which `{namespace}` and `{table}` work,
            their `owners` and `tags`, and `enabled`.
        max_runs_in_flight: Sensors and schedules together keep at most this many runs unfinished.
        executor: For the jobs that rewrite: any of Dagster's, or its `type` and `config`.
        window: The hours in which sensors and schedules may start work, such as `01:00-05:00`.
        timezone: That of `window` and of the schedules, such as `Europe/Oslo`.
        history_table: A table in which runs record their results.
        name: Tells apart several calls for one catalog, in the names of jobs and sensors.
        pool: The Dagster pool of every step that rewrites or maintains, in any run.
        stale_after: How long a table may need compacting before a check of `health` fails.
        get_asset_spec: Is given each asset's `CompactionAssetData`, and returns its spec.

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
    given = locals().copy()
    return _standalone(given, given.pop("get_asset_spec") or untranslated)


def definitions_from_file(path: Path) -> dg.Definitions:
    """For a YAML file whose keys are the arguments of `compaction_definitions`."""
    try:
        return _standalone(read_config(path))
    except InvalidPolicyError as error:
        raise InvalidPolicyError(f"{path}: {error}") from None


def _standalone(given: Mapping[str, Any], translate: Translation = untranslated) -> dg.Definitions:
    config = LakeConfig.of(given)
    return assemble(config, Discovery(config).once_per_code_server(), translate)


def assemble(
    config: LakeConfig, found: Sequence[Identifier], translate: Translation
) -> dg.Definitions:
    """`found` holds the tables that the patterns match."""
    with (
        starting_up(for_good=len(config.tables) + len(found) >= _MANY_TABLES),
        warnings.catch_warnings(),
    ):
        # Backfill policies are in beta, which users can do nothing about.
        warnings.simplefilter("ignore", dg.BetaWarning)
        lake = Location.of(settings.describe_lake(config, found), config, translate)
        lake = replace(lake, loaded=frozenset(found))
        maintains = any(table.maintenance.resolved() for table in lake.tables.values())
        # A table that is yet to come may ask for it.
        maintains |= any(
            entry.pattern.is_wild and (entry.options.maintenance or config.maintenance)
            for entry in config.tables
            if entry.options.maintenance is not False
        )
        if config.maintenance_schedule and lake.tables and not maintains:
            raise InvalidPolicyError(
                "maintenance_schedule needs maintenance, as in {expire: true}."
            )
        steps, executor = Steps(lake), executor_for(lake, config.executor)
        built = jobs.build_jobs(lake, steps, executor, maintains=maintains)
        compaction = dg.Definitions(
            assets=assets.build_assets(lake, steps),
            jobs=list(filter(None, built)),
            sensors=[*sensors.build_sensors(lake, built), lost_runs.build_sensor(lake, built)],
            schedules=list(schedule.build_schedules(lake, built)),
            resources={IO_MANAGER: VALUE_STORE},
        )
        return dg.Definitions.merge(compaction, health_definitions(lake))
