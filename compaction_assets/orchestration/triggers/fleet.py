"""The rewrite sensor: the worst tables first, under a cap on runs in flight."""

import math
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

from compaction_assets.orchestration import backoff, run_config
from compaction_assets.orchestration.jobs import Jobs
from compaction_assets.orchestration.location import AssetTable
from compaction_assets.orchestration.triggers import partitions, ticks
from compaction_assets.orchestration.triggers.ticks import Memo, Tick, Visit
from compaction_assets.planning.priority import Priority

# Each partition costs two events in Dagster's log. The rest go in the next run.
_MAX_PARTITIONS_PER_RUN = 1000
# Otherwise a table of larger files would wait for ever behind those that streams keep refilling.
_DOUBLING_SECONDS = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class _Need:
    state: str
    due: list[str]
    score: float
    quiet_at: float | None
    refusals: str | None


def request_rewrites(jobs: Jobs, most_runs: int, waiting: dict[str, _Need], tick: Tick) -> None:
    """`waiting` lasts from tick to tick.

    Without it, a table that takes longer than a tick to plan would miss every free slot.
    """
    instance, tables = tick.context.instance, tick.lake.tables
    busy = [
        name
        for job in (jobs.rewrite, jobs.backfill)
        for name in backoff.tables_in_flight(instance, job)
    ]
    free = min(max(0, most_runs - len(busy)), ticks.MAX_REQUESTS)
    history = cache(lambda name: backoff.run_history(instance, jobs.rewrite, tables[name]))
    # Only tables that answered in this tick: the run of one that hangs would hold a slot.
    ready: set[str] = set()
    now = int(time.time())

    def may_start(name: str) -> bool:
        if name not in busy and (wait := history(name).wait):
            tick.note(name, wait)
            return False
        return name not in busy

    def remember(visit: Visit, need: _Need) -> None:
        name = visit.table.name
        since = (visit.memo.waiting_since or now) if need.due else 0
        tick.memos[name] = Memo(need.state, need.quiet_at, need.score, since)
        waiting.pop(name, None)
        if need.due:
            waiting[name] = need
            ready.add(name)
        elif need.refusals:
            tick.note(name, need.refusals)

    # The cursor has their scores but not their partitions. Some may turn out to need nothing.
    likely = list(islice(filter(may_start, _worst_first(tick.memos)), 2 * free))
    tick.visit(partial(_need, likely, waiting), remember, first=likely, skip=busy)
    for name in filter(None, busy):
        tick.note(name, "a run is under way")
    for name in _worst_first(tick.memos):
        if len(tick.requests) >= free:
            tick.note(name, f"waiting its turn, since max_runs_in_flight is {most_runs}")
            break
        with tick.minding(name):
            if name in ready and may_start(name):
                _request(tick, tables[name], waiting.pop(name), history(name))


def _worst_first(memos: dict[str, Memo]) -> list[str]:
    def priority(name: str) -> float:
        return math.log2(memos[name].score) - memos[name].waiting_since / _DOUBLING_SECONDS

    return sorted((name for name in memos if memos[name].score > 0), key=priority, reverse=True)


def _need(likely: Container[str], waiting: Mapping[str, _Need], visit: Visit) -> _Need | None:
    table, found = visit.table, visit.survey()
    staged = (f"staged {record.rewrite.id}" for record in found.staged)
    state = visit.state(*staged, *sorted(rewrite.id for rewrite in found.running))
    if visit.memo.holds_for(state):
        if (known := waiting.get(table.name)) and known.state == state:
            return known
        if table.name not in likely:
            return None
    plan = visit.compaction.plan(found.staged)
    visit.warnings += plan.warnings
    due = partitions.due(plan, found)
    refused = [part for part in plan.partitions if part.refused]
    return _Need(
        state=state,
        due=[part.key for part in due],
        score=float(f"{Priority.of(group for part in due for group in part.groups).score:.4g}"),
        quiet_at=min((part.quiet_at for part in plan.partitions if part.quiet_at), default=None),
        refusals=f"partitions refused: {len(refused):,}; in {refused[0].key}, {refused[0].reason}"
        if refused
        else None,
    )


def _request(tick: Tick, table: AssetTable, need: _Need, history: backoff.RunHistory) -> None:
    failures = backoff.failures(tick.context.instance, table)
    delayed = failures.retry_at
    due = [key for key in need.due if key not in delayed]
    # Without partial_progress one error costs the whole run, so those that failed run apart.
    suspect = [key for key in due if key in failures.failed]
    sound = [key for key in due if key not in failures.failed]
    keys = (sound or suspect) if history.last_failure else (suspect or sound)
    if keys := keys[:_MAX_PARTITIONS_PER_RUN]:
        ops = run_config.plan_config(table, sorted(keys), run_config.sensor_options(table))
        tick.requests.append(run_config.request(table, ops))
        del tick.memos[table.name]
        return
    until = min(filter(None, (need.quiet_at, *delayed.values())))
    tick.memos[table.name] = Memo(need.state, until)
    tick.note(table.name, need.refusals or f"partitions waiting for another try: {len(delayed):,}")
