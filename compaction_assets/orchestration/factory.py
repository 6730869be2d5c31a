"""The public way in: one catalog's assets, jobs, sensors and schedule."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from compaction_assets.orchestration import assets, jobs, rewrite_ops, schedule, sensors, settings
from compaction_assets.policy import Policy


def compaction_definitions(
    *,
    catalog: str = "default",
    tables: Sequence[str] | Mapping[str, Policy | Mapping[str, Any] | None],
    policy: Policy | Mapping[str, Any] | None = None,
    catalog_properties: Mapping[str, str] | None = None,
    key_prefix: str | Sequence[str] | None = None,
    start_sensors: bool = False,
    cron_schedule: str | None = None,
) -> dg.Definitions:
    """Definitions that compact tables of one catalog. The catalog is not called until they run.

    Args:
        catalog: Its name, which is looked up as pyiceberg does. Call this once for each catalog.
        tables: Names as `namespace.table`, or a mapping from each to options that replace those
            of `policy` for that table.
        policy: Options for every table.
        catalog_properties: Added to pyiceberg's own configuration. A value may be a `dg.EnvVar`.
        key_prefix: Goes before every asset key; needed when two catalogs share a table's name.
        start_sensors: Whether the sensors that rewrite and commit start switched on.
        cron_schedule: When to compact whatever needs it, in UTC. Giving it turns the schedule on.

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
    lake = settings.describe_lake(catalog, tables, policy, catalog_properties, key_prefix)
    started = settings.switch(start_sensors, "start_sensors")
    steps = rewrite_ops.build_steps(lake)
    built = jobs.build_jobs(lake, steps)
    return dg.Definitions(
        assets=assets.build_assets(lake, steps),
        jobs=list(built),
        sensors=sensors.build_sensors(lake, built, started=started),
        schedules=[schedule.build_schedule(lake, built.backfill, cron_schedule)],
        resources={rewrite_ops.IO_MANAGER: rewrite_ops.VALUE_STORE},
    )
