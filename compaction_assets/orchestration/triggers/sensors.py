"""The sensors that visit tables: discover partitions, request rewrites, request commits, sweep.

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
from compaction_assets.orchestration.steps import ended_runs
from compaction_assets.orchestration.triggers import fleet, sharing
from compaction_assets.orchestration.triggers.poller import Poller
from compaction_assets.orchestration.triggers.ticks import Memo, Tick, Visit
from compaction_assets.staging import recovery

# How long a run that is still going may keep its rewrite to commit by itself.
_HEAD_START_SECONDS = 900
# Records mostly come from runs that Dagster knows of. To spare the catalog, a tick looks for
# others in only so many tables.
_RECENT_RUNS, _RECENT_TABLES, _OTHER_TABLES = 50, 400, 100
# In one tick. Further tables share them.
_COMMIT_RUNS = 4


def build_sensors(lake: Location, jobs: Jobs) -> list[dg.SensorDefinition]:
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
        on = lake.config.start_sensors or job is None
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
            partial(fleet.request_rewrites, jobs, {}),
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

    bare = {name for name, table in tick.lake.tables.items() if not table.has_assets}
    tick.visit(poll, register, skip=bare)


def _request_commits(jobs: Jobs, tick: Tick) -> None:
    histories = backoff.RunHistories(tick.context.instance, jobs.commit)
    ready: dict[str, list[str]] = {}

    def collect(visit: Visit, rewrites: list[Rewrite]) -> None:
        name = visit.table.name
        if all(_may_commit_itself(tick, rewrite) for rewrite in rewrites):
            tick.note(name, "waiting for the run that staged a rewrite to end")
        elif wait := histories.of(name).wait:
            tick.note(name, wait)
        else:
            ready[name] = [histories.of(name).last_failure, *(each.id for each in rewrites)]

    tick.visit(
        lambda visit: [record.rewrite for record in visit.survey().committable] or None,
        collect,
        first=_lately_rewritten(jobs, tick),
        most=_OTHER_TABLES,
    )
    alone = {name for name in ready if histories.of(name).last_failure}
    loads = dict.fromkeys(sorted(ready, key=alone.__contains__), sharing.Load())
    for lot in sharing.first_in_line(loads, alone, _COMMIT_RUNS):
        # Dagster launches a key once, so the same records are tried again only after a failure.
        run_key = digest(*(part for name in sorted(lot) for part in ready[name]))
        tick.requests.append(run_config.request("commit", [{"table": n} for n in lot], run_key))


def _sweep(jobs: Jobs, tick: Tick) -> None:
    ended: ended_runs.Ended = {}
    again: list[str] = []

    def poll(visit: Visit) -> recovery.Survey:
        ended_before = ended.copy()
        found = ended_runs.give_up(visit.survey(), ended_before)
        found.warnings = []
        visit.warnings += visit.compaction.sweep(found).warnings
        return found

    def find_ended_runs(visit: Visit, found: recovery.Survey) -> None:
        if over := ended_runs.among(tick.context.instance, found):
            ended.update(over)
            again.append(visit.table.name)
        if found.needs_sweep:
            tick.note(visit.table.name, "swept abandoned rewrites")

    tick.visit(poll, find_ended_runs, first=_lately_rewritten(jobs, tick), most=_OTHER_TABLES)
    # In a poll, since a discard can be slow, and storage can hang.
    tick.visit(poll, find_ended_runs, first=again.copy(), most=0)


def _lately_rewritten(jobs: Jobs, tick: Tick) -> list[str]:
    names = (
        name
        for job in (jobs.rewrite, jobs.backfill)
        for run in tick.context.instance.get_runs(
            dg.RunsFilter(job_name=job.name), limit=_RECENT_RUNS
        )
        for name in run_config.tables_of(run)
    )
    return list(dict.fromkeys(names))[:_RECENT_TABLES]


def _may_commit_itself(tick: Tick, rewrite: Rewrite) -> bool:
    run = ended_runs.run_of(tick.context.instance, rewrite)
    recent = time.time() < rewrite.started_at + _HEAD_START_SECONDS
    return recent and run is not None and not run.is_finished
