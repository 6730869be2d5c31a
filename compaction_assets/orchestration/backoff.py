"""When a table or a partition may be tried again, worked out from Dagster's own history."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property
from itertools import takewhile
from typing import Any

import dagster as dg

from compaction_assets.errors import CompactionError
from compaction_assets.orchestration.display.last_work import values_in
from compaction_assets.orchestration.display.metadata import LEFT_ALONE
from compaction_assets.orchestration.run_config import SHARED_TAG, TABLE_TAG, tables_of
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.staging.intents import LIFETIME_SECONDS

CONFLICT = "conflict"
FAILED = "failed"
REFUSED = "refused"

_RUN_DELAY_SECONDS = 30
# A broken partition waits longer than its run, so that the next run goes ahead without it.
_PARTITION_DELAY_SECONDS = {CONFLICT: 30, FAILED: 300}
_MAX_DOUBLINGS = 5
_UNFINISHED = [
    dg.DagsterRunStatus[name]
    for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]
_MEMORY_SECONDS = 24 * 3600
_MAX_EVENTS = 5000
_RECENT_RUNS = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class RunHistory:
    wait: str | None = None
    """Why no run should start now."""
    last_failure: str = ""
    """The id of the latest run, if it did not succeed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Failures:
    """Of the partitions that have not been compacted since their last failure or conflict."""

    retry_at: dict[str, float] = field(default_factory=dict)
    """When each that is still waiting may be requested again."""
    failed: set[str] = field(default_factory=set)
    """Those that made a run fail."""


class RunHistories:
    """Of one job, as they stand in one tick."""

    def __init__(self, instance: dg.DagsterInstance, job: dg.JobDefinition) -> None:
        self._instance, self._job = instance, job
        self.of = cache(self._read)

    @cached_property
    def _shared_runs(self) -> dict[str, list[dg.RunRecord]]:
        """No tag can name all the tables of these, so only recent ones are found."""
        by_table = defaultdict(list)
        recent = self._instance.get_run_records(
            dg.RunsFilter(job_name=self._job.name), _RECENT_RUNS
        )
        for record in (each for each in recent if SHARED_TAG in each.dagster_run.tags):
            for name in tables_of(record.dagster_run):
                by_table[name].append(record)
        return by_table

    def _read(self, name: str) -> RunHistory:
        of_table = dg.RunsFilter(job_name=self._job.name, tags={TABLE_TAG: name})
        own = self._instance.get_run_records(of_table, limit=_MAX_DOUBLINGS + 1)
        records = [*own, *self._shared_runs.get(name, ())]
        return _history(sorted(records, key=lambda record: -record.storage_id))


def _history(records: Sequence[dg.RunRecord]) -> RunHistory:
    now = time.time()
    for record in records:
        # A run whose machine crashed stays "started" for ever.
        age = now - record.create_timestamp.timestamp()
        if not record.dagster_run.is_finished and age < LIFETIME_SECONDS:
            return RunHistory(wait="a run is under way")
    failed_runs = list(takewhile(lambda record: not record.dagster_run.is_success, records))
    if not failed_runs:
        return RunHistory()
    ended = failed_runs[0].end_time or failed_runs[0].update_timestamp.timestamp()
    remaining = ended + _delay(_RUN_DELAY_SECONDS, len(failed_runs)) - now
    wait = f"its last run did not succeed; next try in {remaining:.0f} s" if remaining > 0 else None
    return RunHistory(wait=wait, last_failure=failed_runs[0].dagster_run.run_id)


def runs_in_flight(
    instance: dg.DagsterInstance, jobs: Iterable[dg.JobDefinition]
) -> list[dg.DagsterRun]:
    since = datetime.fromtimestamp(time.time() - LIFETIME_SECONDS, UTC)
    return [
        run
        for job in jobs
        for run in instance.get_runs(
            dg.RunsFilter(job_name=job.name, statuses=_UNFINISHED, created_after=since)
        )
    ]


def setbacks(table: AssetTable, key: str, kind: str, reason: str) -> list[dg.AssetObservation]:
    """The events that show in the UI why a partition was not compacted, and delay its retry."""
    assets = [table.compacted] if kind == CONFLICT else [table.rewritten, table.compacted]
    entries = {"summary": f"{kind}: {reason}", kind: reason}
    return [dg.AssetObservation(asset, partition=key, metadata=entries) for asset in assets]


class SeenInRun:
    """What the earlier steps of a run, and other runs since it began, have said of a table."""

    def __init__(self, context: dg.OpExecutionContext) -> None:
        self._instance, record = context.instance, _staging_run(context)
        self.run_id, self._began = record.dagster_run.run_id, record.create_timestamp.timestamp()
        observed = dg.DagsterEventType.ASSET_OBSERVATION
        self._observed = self._instance.get_records_for_run(self.run_id, of_type=observed)

    def reasons(self, table: AssetTable, kind: str) -> dict[str, str]:
        """By partition."""
        return _reasons(self._observed, table, kind)

    def left_alone(self, table: AssetTable) -> dict[str, str]:
        since = dg.AssetRecordsFilter(table.rewritten, after_timestamp=self._began)
        records = self._instance.fetch_materializations(since, limit=_MAX_EVENTS).records
        return {
            record.partition_key or "": reason
            for record in records
            if record.run_id == self.run_id
            and (reason := values_in(record.asset_materialization).get(LEFT_ALONE))
        }

    def settled(self, table: AssetTable) -> tuple[set[str | None], dict[str, str]]:
        """The partitions that other runs have committed, and their conflicts."""
        since = dg.AssetRecordsFilter(table.compacted, after_timestamp=self._began)
        records = self._instance.fetch_materializations(since, limit=_MAX_EVENTS).records
        done = (r for r in records if LEFT_ALONE not in values_in(r.asset_materialization))
        observed = self._instance.fetch_observations(since, limit=_MAX_EVENTS)
        return {record.partition_key for record in done}, _reasons(observed, table, CONFLICT)


def _staging_run(context: dg.OpExecutionContext) -> dg.RunRecord:
    """A re-execution that does not stage goes on with what its parent staged."""
    run_id = context.run.run_id
    while record := context.instance.get_run_record_by_id(run_id):
        run, steps = record.dagster_run, record.dagster_run.step_keys_to_execute or ["stage"]
        is_staging = any(step.rpartition(".")[2] == "stage" for step in steps)
        if is_staging or not run.parent_run_id or not context.instance.has_run(run.parent_run_id):
            return record
        run_id = run.parent_run_id
    raise CompactionError(f"The run {run_id} was deleted. Start a new run.")


def _reasons(found: Any, table: AssetTable, kind: str) -> dict[str, str]:
    return {
        seen.partition: str(seen.metadata[kind].value)
        for seen in filter(None, (record.asset_observation for record in found.records))
        if seen.asset_key == table.compacted and seen.partition and kind in seen.metadata
    }


def failures(instance: dg.DagsterInstance, table: AssetTable) -> Failures:
    now = time.time()
    recent = dg.AssetRecordsFilter(table.compacted, after_timestamp=now - _MEMORY_SECONDS)
    by_key: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for record in instance.fetch_observations(recent, limit=_MAX_EVENTS).records:
        entries = record.asset_observation.metadata if record.asset_observation else {}
        for kind in _PARTITION_DELAY_SECONDS:
            if kind in entries and record.partition_key:
                by_key[record.partition_key].append((record.timestamp, kind))
    found = Failures()
    for key, events in by_key.items():
        latest, kind = max(events)
        delay = _PARTITION_DELAY_SECONDS[kind]
        if kind == CONFLICT and latest + _delay(delay, len(events)) <= now:
            continue
        compacted_at = _compacted_at(instance, table, key)
        if in_a_row := sum(at > compacted_at for at, _ in events):
            if (retry_at := latest + _delay(delay, in_a_row)) > now:
                found.retry_at[key] = retry_at
            if kind == FAILED:
                found.failed.add(key)
    return found


def _compacted_at(instance: dg.DagsterInstance, table: AssetTable, key: str) -> float:
    of_partition = dg.AssetRecordsFilter(table.compacted, asset_partitions=[key])
    records = instance.fetch_materializations(of_partition, limit=1).records
    return records[0].timestamp if records else 0.0


def _delay(first_seconds: int, in_a_row: int) -> int:
    return first_seconds << min(in_a_row - 1, _MAX_DOUBLINGS)
