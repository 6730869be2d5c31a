"""Maintain a run's tables, one after another."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import dagster as dg

from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.maintenance.other_tables import OtherTables
from compaction_assets.lake.results import Status, TableRun
from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.display import maintenance_metadata
from compaction_assets.orchestration.display.last_work import of_maintenance
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.run_config import Entry
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.orchestration.steps import outcomes
from compaction_assets.orchestration.steps.orders import Orders
from compaction_assets.orchestration.steps.progress import signs_of_life
from compaction_assets.pipeline.maintenance import maintain_target
from compaction_assets.policy.maintenance_layers import MaintenanceLayers
from compaction_assets.report import MaintenanceReport

_ALL_OFF = "every step is turned off"


def run(context: dg.OpExecutionContext, lake: Location, entries: Sequence[Entry]) -> None:
    results, status = list[TableRun](), "Maintaining"
    is_unattended = run_config.is_unattended(context)
    deadline = lake.window.closes_at(time.time()) if is_unattended else float("inf")
    with signs_of_life(context, lake, lambda: status) as run_ends:
        with lake.failing_cleanly():
            orders = Orders(context, lake, entries)
            orders.check()
            layers = [_layers(table, entry, is_unattended) for table, entry in orders.entries]
        lake, connect = orders.lake, orders.lake.connector()
        others = cache(lambda: OtherTables(connect()) if orders.is_shared else None)
        for (table, entry), own in zip(orders.entries, layers, strict=True):
            status, dry_run = f"Maintaining {table.name}", entry["dry_run"]
            if time.time() >= deadline or run_ends.is_set():
                context.log.info(f"{table.name} is left to a later run: the window has closed.")
                results.append(TableRun(table=table.name, status="deferred"))
                continue
            try:
                report = MaintenanceReport(table=table.name, dry_run=dry_run, skipped=_ALL_OFF)
                if own.resolved():
                    compaction = lake.open(table, None, connect)
                    report = maintain_target(compaction, own, dry_run=dry_run, others=others())
                results += _announce(context, table, report)
            except Exception as error:
                results += outcomes.failed(context, lake, table.name, error)
        real = {entry["table"] for entry in entries if not entry["dry_run"]}
        outcomes.tell(
            context, lake, [each for each in results if each.table in real], "maintenance"
        )
    outcomes.fail_for(outcomes.errors_in(results), is_shared=orders.is_shared)


def _layers(table: AssetTable, entry: Entry, is_unattended: bool) -> MaintenanceLayers:
    if not (table.maintenance.resolved() or is_unattended):
        raise CompactionError(f"{table.name} has no maintenance. Give it some where it is listed.")
    return table.maintenance.under(entry["maintenance"], is_firm=True)


def _announce(
    context: dg.OpExecutionContext, table: AssetTable, report: MaintenanceReport
) -> list[TableRun]:
    idle = [f"{table.name} was not maintained: {report.skipped}."] if report.skipped else []
    for warning in (*report.warnings, *idle):
        context.log.warning(warning)
    result = TableRun(table=table.name, seconds=report.seconds).with_maintenance(report)
    entries = maintenance_metadata.of_report(report)
    context.log.info(f"{table.name}: {entries['summary']}")
    if report.dry_run:
        context.log_event(dg.AssetObservation(table.maintained, metadata=entries))
    else:
        entries |= of_maintenance(context.instance, table, result, entries["summary"])
        context.log_event(dg.AssetMaterialization(table.maintained, metadata=entries))
    status: Status = "paused" if report.skipped else "done" if result.has_work else "idle"
    return [replace(result, status=status)]
