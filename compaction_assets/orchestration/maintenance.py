"""Maintenance in Dagster: an asset for each table that asks for it, one job and one schedule."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import dagster as dg

from compaction_assets.errors import CompactionError
from compaction_assets.orchestration import backoff, run_config
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.display.progress import logging_progress
from compaction_assets.orchestration.location import AssetTable, Location
from compaction_assets.orchestration.names import node_name
from compaction_assets.orchestration.triggers.schedule import scheduled
from compaction_assets.pipeline.maintenance import maintain_target
from compaction_assets.policy import Maintenance
from compaction_assets.report import MaintenanceReport

_CONFIG = {
    "dry_run": dg.Field(bool, default_value=False, description="Only say what would be done."),
    "maintenance": run_config.options_of(Maintenance),
}


def maintenance_definitions(lake: Location, cron: str | None) -> dg.Definitions:
    tables = [table for table in lake.tables.values() if table.maintenance.resolved()]
    if not tables:
        return dg.Definitions()

    @dg.op(
        name=lake.name_for("maintain_op"),
        config_schema={"table": run_config.TABLE, **_CONFIG},
        out=dg.Out(dg.Nothing),
    )
    def maintain_op(context: dg.OpExecutionContext) -> None:
        with lake.failing_cleanly():
            table = lake.table(context.op_config["table"])
        _maintain(context, lake, table)

    @dg.job(name=lake.name_for("maintain"), executor_def=dg.in_process_executor)
    def maintain() -> None:
        """Merge a table's manifests, expire its snapshots and remove its orphans."""
        maintain_op.alias("maintain")()

    def evaluate(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        if closed := lake.window.why_closed():
            yield dg.SkipReason(closed)
            return
        busy = backoff.tables_in_flight(context.instance, maintain)
        for table in (table for table in tables if table.name not in busy):
            ops = {"maintain": {"config": {"table": table.name}}}
            yield run_config.request(table, ops, table.name)

    schedule = scheduled(
        lake.name_for("maintenance_schedule"),
        "Maintains every table that asks for it.",
        maintain,
        evaluate,
        cron=cron,
        key="maintenance_schedule",
        usual="0 5 * * *",
    )
    assets = [_maintained(lake, table) for table in tables]
    return dg.Definitions(assets=assets, jobs=[maintain], schedules=[schedule])


def _maintained(lake: Location, table: AssetTable) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        table.maintained,
        deps=[table.compacted],
        description=f"{metadata.as_markdown(table.name)} with its unused space given back.",
        group_name=table.group,
        kinds={"iceberg"},
        # A dry run materializes nothing.
        skippable=True,
    )

    @dg.multi_asset(name=node_name(*table.maintained.path), specs=[spec], config_schema=_CONFIG)
    def maintained(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        _maintain(context.op_execution_context, lake, table)
        yield from ()

    return maintained


def _maintain(context: dg.OpExecutionContext, lake: Location, table: AssetTable) -> None:
    with lake.failing_cleanly(), logging_progress(context, lambda: f"Maintaining {table.name}"):
        report = _run(lake, table, context.op_config)
    for warning in report.warnings:
        context.log.warning(warning)
    entries = metadata.of_maintenance(report)
    context.log.info(f"{table.name}: {entries['summary']}")
    event = dg.AssetObservation if report.dry_run else dg.AssetMaterialization
    context.log_event(event(table.maintained, metadata=entries))


def _run(lake: Location, table: AssetTable, config: Mapping[str, Any]) -> MaintenanceReport:
    if not table.maintenance.resolved():
        raise CompactionError(f"{table.name} has no maintenance. Give it some where it is listed.")
    layers = table.maintenance.under(config["maintenance"], is_firm=True)
    if layers.resolved() is None:
        warning = "This run's config turns every step off, so nothing was done."
        return MaintenanceReport(table=table.name, dry_run=config["dry_run"], warnings=(warning,))
    report = maintain_target(lake.open(table), layers, dry_run=config["dry_run"])
    idle = [f"{table.name} was not maintained: {report.skipped}."] if report.skipped else []
    return replace(report, warnings=(*report.warnings, *idle))
