"""Four sensors for a catalog: discover partitions, request rewrites, request commits, sweep.

For an unchanged table, each loads its metadata file and lists its staging folder, at most.
"""

import time
from collections.abc import Callable
from functools import partial

import dagster as dg

from compaction_assets.model import Rewrite
from compaction_assets.orchestration import backoff, partition_keys, run_config
from compaction_assets.orchestration.jobs import Jobs
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.names import digest
from compaction_assets.orchestration.triggers import fleet
from compaction_assets.orchestration.triggers.poller import Poller
from compaction_assets.orchestration.triggers.ticks import Memo, Tick, Visit
from compaction_assets.staging import recovery

# How long a run that is still going may keep its rewrite to commit by itself.
_HEAD_START_SECONDS = 900
# Records mostly come from runs that Dagster knows of. To spare the catalog, a tick looks for
# others in only so many tables.
_RECENT_RUNS, _OTHER_TABLES = 50, 100


def build_sensors(
    lake: Location, jobs: Jobs, *, started: bool, most_runs: int
) -> list[dg.SensorDefinition]:
    def sensor(
        role: str,
        description: str,
        work: Callable[[Tick], None],
        idle: str,
        job: dg.JobDefinition | None = None,
        seconds: int = 30,
    ) -> dg.SensorDefinition:
        polls = Poller()

        def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
            if job is jobs.rewrite and (closed := lake.window.why_closed()):
                return dg.SensorResult(skip_reason=closed)
            work(tick := Tick(context, lake, polls))
            return tick.result(idle)

        # One that launches no run changes no table, so it need not wait to be asked.
        on = started or job is None
        return dg.SensorDefinition(
            name=lake.name_for(role),
            description=description,
            evaluation_fn=evaluate,
            job=job,
            minimum_interval_seconds=seconds,
            default_status=dg.DefaultSensorStatus.RUNNING if on else dg.DefaultSensorStatus.STOPPED,
        )

    return [
        sensor(
            "partition_sensor",
            "Keeps the partitions of each table's or directory's assets up to date.",
            _discover,
            "No new partitions.",
        ),
        sensor(
            "rewrite_sensor",
            "Requests a rewrite of the most fragmented tables and directories.",
            partial(fleet.request_rewrites, jobs, most_runs, {}),
            "Nothing needs rewriting.",
            jobs.rewrite,
        ),
        sensor(
            "commit_sensor",
            "Requests one commit for all the staged rewrites of a table or directory.",
            partial(_request_commits, jobs),
            "Nothing is staged.",
            jobs.commit,
            # The longer a rewrite waits, the more can happen to its inputs.
            seconds=10,
        ),
        sensor(
            "sweep_sensor",
            "Removes the files of rewrites that can never be committed.",
            partial(_sweep, jobs),
            "Nothing to remove.",
        ),
    ]


def _discover(tick: Tick) -> None:
    def poll(visit: Visit) -> list[str] | None:
        if visit.memo.holds_for(visit.state()):
            return None
        return [partition.key for partition in visit.compaction.inventory().partitions]

    def register(visit: Visit, keys: list[str]) -> None:
        instance, table = tick.context.instance, visit.table
        added = partition_keys.register(instance, table, keys)
        # Under a filter, a partition that is not listed may still be there.
        removed = (
            0 if table.policy.options.where else partition_keys.keep_only(instance, table, keys)
        )
        if added or removed:
            counts = {"added": added, "removed": removed}.items()
            tick.note(table.name, "; ".join(f"partitions {how}: {n:,}" for how, n in counts if n))
        if removed < partition_keys.MAX_REMOVALS:
            tick.memos[table.name] = Memo(visit.state())

    tick.visit(poll, register)


def _request_commits(jobs: Jobs, tick: Tick) -> None:
    def request(visit: Visit, rewrites: list[Rewrite]) -> None:
        table = visit.table
        if all(_may_commit_itself(tick, rewrite) for rewrite in rewrites):
            tick.note(table.name, "waiting for the run that staged a rewrite to end")
        elif (history := backoff.run_history(tick.context.instance, jobs.commit, table)).wait:
            tick.note(table.name, history.wait)
        else:
            # Dagster launches a key once, so the same records are tried again only after a failure.
            run_key = digest(history.last_failure, *(rewrite.id for rewrite in rewrites))
            tick.requests.append(
                run_config.request(table, run_config.commit_config(table), run_key)
            )

    tick.visit(
        lambda visit: [record.rewrite for record in visit.survey().staged] or None,
        request,
        first=_lately_rewritten(jobs, tick),
        most=_OTHER_TABLES,
    )


def _sweep(jobs: Jobs, tick: Tick) -> None:
    ended: set[str] = set()
    again: list[str] = []

    def poll(visit: Visit) -> recovery.Survey:
        # Only a run that ended before the survey began cannot have staged its rewrite since.
        ended_before = ended.copy()
        found = visit.survey()
        found.abandoned += [rewrite for rewrite in found.running if rewrite.id in ended_before]
        found.running = [rewrite for rewrite in found.running if rewrite.id not in ended_before]
        found.warnings = []
        visit.warnings += visit.compaction.sweep(found).warnings
        return found

    def find_ended_runs(visit: Visit, found: recovery.Survey) -> None:
        for rewrite in found.running:
            # A run that this instance does not know may be alive in another.
            if (run := _run_of(tick, rewrite)) and run.is_finished:
                ended.add(rewrite.id)
                again.append(visit.table.name)
        if found.needs_sweep:
            tick.note(visit.table.name, "swept abandoned rewrites")

    tick.visit(poll, find_ended_runs, first=_lately_rewritten(jobs, tick), most=_OTHER_TABLES)
    # In a poll, since a discard can be slow, and storage can hang.
    tick.visit(poll, find_ended_runs, first=again.copy(), most=0)


def _lately_rewritten(jobs: Jobs, tick: Tick) -> list[str]:
    return [
        run.tags.get(run_config.TABLE_TAG, "")
        for job in (jobs.rewrite, jobs.backfill)
        for run in tick.context.instance.get_runs(
            dg.RunsFilter(job_name=job.name), limit=_RECENT_RUNS
        )
    ]


def _may_commit_itself(tick: Tick, rewrite: Rewrite) -> bool:
    run = _run_of(tick, rewrite)
    recent = time.time() < rewrite.started_at + _HEAD_START_SECONDS
    return recent and run is not None and not run.is_finished


def _run_of(tick: Tick, rewrite: Rewrite) -> dg.DagsterRun | None:
    run_id = rewrite.owner.run_id
    return tick.context.instance.get_run_by_id(run_id) if run_id else None
