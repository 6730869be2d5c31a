"""The asset, the job that refreshes it, and the sensor that keeps it fresh."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import dagster as dg
import msgspec

from compaction_assets.lake import history
from compaction_assets.lake.findings import Commands
from compaction_assets.lake.health import LakeHealth, health_of
from compaction_assets.lake.scope import Scope
from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.assets import single_op
from compaction_assets.orchestration.display.last_work import latest_values
from compaction_assets.orchestration.health import alarms, ledger, overview
from compaction_assets.orchestration.health.ledger import Ledger
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.steps.checks import as_events

_SOONEST_SECONDS, _LATEST_SECONDS = 30, 1800
# A look at a large lake is slow, and must not be all that the machine does.
_REST_FACTOR = 5


def health_definitions(lake: Location) -> dg.Definitions:
    spec = lake.health_spec

    def refresh(context: dg.OpExecutionContext) -> Iterator[Any]:
        books = Ledger.of(latest_values(context.instance, spec.key).get(ledger.KEY))
        books.catch_up(context.instance, lake)
        try:
            found = _examine(lake, books)
        except Exception as error:
            yield from as_events(context, [alarms.unreachable(spec.key, lake.explain(error))])
            raise dg.Failure(lake.explain(error)) from None
        for warning in found.warnings:
            context.log.warning(warning)
        results = alarms.results(spec.key, found, books.due_since, lake.config.stale_after)
        entries = overview.of_lake(found, books.total)
        entries[ledger.KEY] = dg.MetadataValue.json(msgspec.json.decode(msgspec.json.encode(books)))
        context.log_event(dg.AssetMaterialization(spec.key, metadata=entries))
        yield from as_events(context, results)

    @dg.op(name=lake.name_for("health_op"), out=dg.Out(dg.Nothing))
    def health_op(context: dg.OpExecutionContext) -> Iterator[Any]:
        yield from refresh(context)
        yield dg.Output(None)

    @dg.job(name=lake.name_for("health"), executor_def=dg.in_process_executor)
    def health() -> None:
        """Look at every table's metadata, and update the asset health. It changes no table."""
        health_op.alias("health")()

    sensor = dg.SensorDefinition(
        name=lake.name_for("health_sensor"),
        description="Refreshes the asset health after runs have ended, and every half hour.",
        evaluation_fn=lambda context: _request(context.instance, health),
        job=health,
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    asset = single_op(spec, refresh, check_specs=alarms.specs(spec.key))
    return dg.Definitions(assets=[asset], jobs=[health], sensors=[sensor])


def _examine(lake: Location, books: Ledger) -> LakeHealth:
    scope = Scope.of_config(lake.config)
    if not scope.unlisted:
        books.keep_only(scope.lake.tables)
    known = history.Trends(books.trend, books.streaks)
    found = health_of(scope, Commands(), lake.config.history_table, known)
    due = (each for each in found.tables if each.status != "paused" and each.excess_files)
    books.due_since = {
        each.table: max(
            books.due_since.get(each.table, found.checked_at), each.last_compacted_at or 0
        )
        for each in due
    }
    return found


def _request(instance: dg.DagsterInstance, job: dg.JobDefinition) -> dg.RunRequest | dg.SkipReason:
    for last in instance.get_run_records(dg.RunsFilter(job_name=job.name), limit=1):
        began, now = last.start_time or last.create_timestamp.timestamp(), time.time()
        if not last.dagster_run.is_finished and now < began + 2 * _LATEST_SECONDS:
            return dg.SkipReason("A run is under way.")
        spent = (last.end_time or began) - began
        rest = min(max(_SOONEST_SECONDS, _REST_FACTOR * spent), 2 * _LATEST_SECONDS)
        ended = dg.RunsFilter(
            tags={run_config.WATCHED_TAG: "true"},
            statuses=[dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE],
            updated_after=datetime.fromtimestamp(began, UTC),
        )
        if now < began + rest or (
            now < began + _LATEST_SECONDS and not instance.get_runs(ended, limit=1)
        ):
            return dg.SkipReason("The asset health is fresh.")
    return dg.RunRequest()
