"""Four sensors for a catalog: discover partitions, request rewrites, request commits, sweep.

For an unchanged table, each loads its metadata file and lists its staging folder, at most.
"""

import time
from functools import partial

import dagster as dg

from compaction_assets.orchestration import backoff, partitions, run_config
from compaction_assets.orchestration.jobs import Jobs
from compaction_assets.orchestration.lake import Lake, overridden
from compaction_assets.orchestration.names import digest
from compaction_assets.orchestration.ticks import Memo, Visit, Visitor, tick
from compaction_assets.pipeline import marks, recovery
from compaction_assets.target import Rewrite

# Each partition costs two events in Dagster's log. The rest go in the next run.
_MAX_PARTITIONS_PER_RUN = 1000
# How long a run that is still going may keep its rewrite to commit by itself.
_HEAD_START_SECONDS = 900


def build_sensors(lake: Lake, jobs: Jobs, *, started: bool) -> list[dg.SensorDefinition]:
    def sensor(
        role: str,
        description: str,
        visitor: Visitor,
        idle: str,
        job: dg.JobDefinition | None = None,
        seconds: int = 30,
    ) -> dg.SensorDefinition:
        # One that launches no run changes no table, so it need not wait to be asked.
        on = started or job is None
        return dg.SensorDefinition(
            name=lake.name_for(role),
            description=description,
            evaluation_fn=lambda context: tick(context, lake, visitor, idle),
            job=job,
            minimum_interval_seconds=seconds,
            default_status=dg.DefaultSensorStatus.RUNNING if on else dg.DefaultSensorStatus.STOPPED,
        )

    return [
        sensor(
            "partition_sensor",
            "Adds each table's partitions to its assets.",
            _discover,
            "No new partitions.",
        ),
        sensor(
            "rewrite_sensor",
            "Requests a rewrite of each table's fragmented partitions.",
            partial(_request_rewrite, jobs.rewrite),
            "Nothing needs rewriting.",
            jobs.rewrite,
        ),
        sensor(
            "commit_sensor",
            "Requests one commit for all the staged rewrites of a table.",
            partial(_request_commit, jobs.commit),
            "Nothing is staged.",
            jobs.commit,
            # The longer a rewrite waits, the more can happen to its inputs.
            seconds=10,
        ),
        sensor(
            "sweep_sensor",
            "Removes the files of rewrites that can never be committed.",
            _sweep,
            "Nothing to remove.",
        ),
    ]


def _discover(visit: Visit) -> str | None:
    state = _state(visit)
    if visit.memo.holds_for(state):
        return None
    keys = (partition.key for partition in visit.store.target.inventory().partitions)
    added = partitions.register(visit.context.instance, visit.table, keys)
    visit.memo = Memo(state)
    return f"partitions added: {added:,}" if added else None


def _request_rewrite(job: dg.JobDefinition, visit: Visit) -> dg.RunRequest | str | None:
    instance, table, found = visit.context.instance, visit.table, visit.survey
    staged = (f"staged {record.rewrite.id}" for record in found.staged)
    state = _state(visit, *staged, *sorted(rewrite.id for rewrite in found.running))
    if visit.memo.holds_for(state):
        return None
    history = backoff.run_history(instance, job, table)
    if history.wait:
        return history.wait
    options = run_config.unattended_options(table)
    if table.policy.rewrite_all:
        # Each commit would otherwise call for the next.
        options["rewrite_all"] = False
    plan = recovery.plan_around(visit.store, found, overridden(table.policy, options))
    setbacks = backoff.setbacks(instance, table) if plan.groups else backoff.Setbacks()
    waiting = setbacks.retry_at
    due = partitions.due(plan, found, waiting)
    # One error costs the whole run, so partitions that failed before take turns with the others.
    suspect = [key for key in due if key in setbacks.failed]
    sound = [key for key in due if key not in setbacks.failed]
    keys = (sound or suspect) if history.last_failure else (suspect or sound)
    if keys := keys[:_MAX_PARTITIONS_PER_RUN]:
        return run_config.request(table, run_config.plan_config(table, sorted(keys), options))
    quiet = (part.quiet_at for part in plan.partitions if part.quiet_at)
    visit.memo = Memo(state, min([*quiet, *waiting.values()], default=None))
    return f"partitions waiting for another try: {len(waiting):,}" if waiting else None


def _request_commit(job: dg.JobDefinition, visit: Visit) -> dg.RunRequest | str | None:
    rewrites = [record.rewrite for record in visit.survey.staged]
    if not rewrites:
        return None
    if all(_may_commit_itself(visit, rewrite) for rewrite in rewrites):
        return "waiting for the run that staged a rewrite to end"
    history = backoff.run_history(visit.context.instance, job, visit.table)
    if history.wait:
        return history.wait
    # Dagster launches a key once, so the same records are tried again only after a failure.
    run_key = digest(history.last_failure, *(rewrite.id for rewrite in rewrites))
    return run_config.request(visit.table, run_config.commit_config(visit.table), run_key)


def _sweep(visit: Visit) -> str | None:
    found = visit.survey
    # A run that this instance does not know may be alive in another.
    orphaned = [
        rewrite for rewrite in found.running if (run := _run_of(visit, rewrite)) and run.is_finished
    ]
    for rewrite in orphaned:
        marks.discard(visit.store, rewrite)
    if found.needs_sweep:
        recovery.sweep(visit.store, found)
    return "swept abandoned rewrites" if orphaned or found.needs_sweep else None


def _state(visit: Visit, *more: str) -> str:
    target = visit.store.target
    return digest(target.id, target.version, visit.table.policy.model_dump_json(), *more)


def _may_commit_itself(visit: Visit, rewrite: Rewrite) -> bool:
    run = _run_of(visit, rewrite)
    recent = time.time() < rewrite.started_at + _HEAD_START_SECONDS
    return recent and run is not None and not run.is_finished


def _run_of(visit: Visit, rewrite: Rewrite) -> dg.DagsterRun | None:
    run_id = rewrite.owner.run_id
    return visit.context.instance.get_run_by_id(run_id) if run_id else None
