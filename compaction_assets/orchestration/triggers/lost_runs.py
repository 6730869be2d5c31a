"""Notice that a worker has died, end its run, and have what is left done by a new one.

A step gives a sign of life twice a minute. Silence is timed by this sensor's own clock, and a wrong
verdict only wastes work: what the run has staged stays, and the rest is cancelled in storage.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import dagster as dg
import msgspec

from compaction_assets.orchestration import compat, run_config
from compaction_assets.orchestration.jobs import Jobs
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.run_config import (
    LOST_TAG,
    RESUMES_TAG,
    UNATTENDED_TAG,
    WATCHED_TAG,
)
from compaction_assets.orchestration.steps.plan_step import TO_RESUME
from compaction_assets.orchestration.steps.progress import ALIVE
from compaction_assets.orchestration.triggers.sharing import Room

SILENCE_SECONDS = 75
ATTEMPT_TAG = "compaction/attempt"

_TICK_SECONDS = 10
# After an outage of Dagster's database, the steps need a moment to be heard again.
_LONGEST_COUNTED_GAP_SECONDS = 30
# With no step under way, the run may only be waiting for a worker or a pool.
_IDLE_RUN_SECONDS = 3600
_MOST_ATTEMPTS = 3
_RECENT_SECONDS = 3600
_STATUS, _EVENT = dg.DagsterRunStatus, dg.DagsterEventType
_STEP_ENDS = {_EVENT.STEP_SUCCESS, _EVENT.STEP_FAILURE, _EVENT.STEP_UP_FOR_RETRY}


class _Watch(msgspec.Struct, omit_defaults=True):
    """What has been read of one run's log."""

    cursor: str | None = None
    is_ours: bool = False
    silences: dict[str, float] = {}
    """In seconds, for each of our steps that is under way."""
    idle_seconds: float = 0.0
    has_crashed: bool = False
    is_settled: bool = False


class _Cursor(msgspec.Struct):
    ticked_at: float = 0.0
    runs: dict[str, _Watch] = {}


def build_sensor(lake: Location, jobs: Jobs) -> dg.SensorDefinition:
    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        before, now = _Cursor(), _Cursor(time.time())
        # Anyone can edit it in the UI, and losing it only starts the timing again.
        with suppress(msgspec.DecodeError):
            before = msgspec.json.decode(context.cursor or "{}", type=_Cursor)
        elapsed = min(now.ticked_at - before.ticked_at, _LONGEST_COUNTED_GAP_SECONDS)
        requests: list[dg.RunRequest] = []
        for run in _watched_runs(context.instance):
            watch = now.runs[run.run_id] = before.runs.get(run.run_id, _Watch())
            if not watch.is_settled:
                _read_on(context.instance, lake, run, watch, elapsed)
                requests += _settle(context, lake, jobs, run, watch, len(requests))
        return dg.SensorResult(
            run_requests=requests,
            skip_reason=None if requests else "No run needs taking over.",
            cursor=msgspec.json.encode(now).decode(),
        )

    return dg.SensorDefinition(
        name=lake.name_for("recovery_sensor"),
        description="Ends a run whose worker has died, and starts another for what is left.",
        evaluation_fn=evaluate,
        jobs=jobs.limited,
        minimum_interval_seconds=_TICK_SECONDS,
        # It only finishes what someone has asked for.
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def _watched_runs(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    tags, lately = {WATCHED_TAG: "true"}, datetime.fromtimestamp(time.time() - _RECENT_SECONDS, UTC)
    live = dg.RunsFilter(tags=tags, statuses=[_STATUS.STARTED, _STATUS.CANCELING])
    ended = dg.RunsFilter(
        tags=tags, statuses=[_STATUS.FAILURE, _STATUS.CANCELED], updated_after=lately
    )
    return list(
        {run.run_id: run for each in (live, ended) for run in instance.get_runs(each)}.values()
    )


def _read_on(
    instance: dg.DagsterInstance, lake: Location, run: dg.DagsterRun, watch: _Watch, elapsed: float
) -> None:
    news = instance.get_records_for_run(
        run.run_id, watch.cursor, {_EVENT.ENGINE_EVENT, *_STEP_ENDS}
    )
    watch.cursor = news.cursor
    watch.idle_seconds = 0 if news.records else watch.idle_seconds + elapsed
    watch.silences = {step: seconds + elapsed for step, seconds in watch.silences.items()}
    watch.is_ours |= bool(lake.role_of(run))
    for event in (record.event_log_entry.get_dagster_event() for record in news.records):
        step = event.step_key or ""
        if compat.noted(event).get(ALIVE) == lake.id:
            watch.is_ours, watch.silences[step] = True, 0
        elif event.event_type in _STEP_ENDS and watch.silences.pop(step, None) is not None:
            watch.has_crashed |= compat.is_crash(event)


def _settle(
    context: dg.SensorEvaluationContext,
    lake: Location,
    jobs: Jobs,
    run: dg.DagsterRun,
    watch: _Watch,
    requested: int,
) -> list[dg.RunRequest]:
    instance = context.instance
    if not run.is_finished:
        if not (why := _why_lost(lake, run, watch)):
            return []
        context.log.warning(f"The run {run.run_id} is ended. {why}")
        run = _end(instance, run, why)
    # A killed run keeps its slots, and the next would wait for ever.
    if watch.is_ours and lake.config.pool:
        compat.free_pool_slots(instance, run.run_id)
    has_died = run.is_failure and (watch.has_crashed or bool(watch.silences))
    wanted = (
        _to_resume(instance, lake, run)
        if watch.is_ours and (has_died or run_config.is_lost(run))
        else []
    )
    if wanted and Room.of(instance, lake, jobs, "resume").runs <= requested:
        return []
    watch.is_settled, watch.cursor, watch.silences = True, None, {}
    return wanted


def _why_lost(lake: Location, run: dg.DagsterRun, watch: _Watch) -> str | None:
    if silent := [step for step, seconds in watch.silences.items() if seconds >= SILENCE_SECONDS]:
        return (
            f"The step {silent[0]} has given no sign of life for {SILENCE_SECONDS} s, so its "
            "worker is taken for dead. What is staged stays."
        )
    # Any other run may have steps of the user's, which need not say anything.
    if lake.role_of(run) and watch.idle_seconds >= _IDLE_RUN_SECONDS:
        return "No step has run for an hour. Check that the workers are up. What is staged stays."
    return None


def _end(instance: dg.DagsterInstance, run: dg.DagsterRun, why: str) -> dg.DagsterRun:
    """In the order in which Dagster ends a run that has taken too long."""
    is_terminated = run.status == _STATUS.CANCELING and not run_config.is_lost(run)
    if not is_terminated:
        instance.add_run_tags(run.run_id, {LOST_TAG: run.run_id})
        instance.report_run_canceling(run, why)
        # Its own machine may be the one that died.
        with suppress(Exception):
            instance.run_launcher.terminate(run.run_id)
    if not (run := instance.get_run_by_id(run.run_id) or run).is_finished:
        (instance.report_run_canceled if is_terminated else instance.report_run_failed)(run, why)
    return instance.get_run_by_id(run.run_id) or run


def _to_resume(
    instance: dg.DagsterInstance, lake: Location, run: dg.DagsterRun
) -> list[dg.RunRequest]:
    attempt = int(run.tags.get(ATTEMPT_TAG, 1)) + 1
    if attempt > _MOST_ATTEMPTS or run.tags.get("dagster/will_retry") == "true":
        return []
    if UNATTENDED_TAG in run.tags and lake.window.why_closed():
        return []

    def request(role: str, config: Any, tags: dict[str, str]) -> dg.RunRequest:
        tags = {**tags, RESUMES_TAG: run.run_id, ATTEMPT_TAG: str(attempt)}
        name = lake.name_for(role)
        return dg.RunRequest(f"{run.run_id} {role}", config, tags=tags, job_name=name)

    if role := lake.role_of(run):
        # The rewrite and commit sensors try again by themselves.
        if role == "commit" or (role == "rewrite" and UNATTENDED_TAG in run.tags):
            return []
        own = {k: v for k, v in run.tags.items() if not k.startswith(("dagster/", ".dagster/"))}
        return [request(role, run.run_config, {k: v for k, v in own.items() if k != LOST_TAG})]
    notes = (note.get(TO_RESUME) for note in compat.notes_in(instance, run.run_id))
    asked = [each for each in notes if each and each["lake"] == lake.id]
    requests = []
    for role in sorted({each["role"] for each in asked}):
        entries = [*{e["entry"]["table"]: e["entry"] for e in asked if e["role"] == role}.values()]
        tags = run_config.tags_for([entry["table"] for entry in entries])
        requests.append(request(role, {"ops": run_config.ops_of(role, entries)}, tags))
    return requests
