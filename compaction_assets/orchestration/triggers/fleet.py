"""The rewrite sensor: the worst tables first, under a cap on runs in flight."""

import math
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice

from compaction_assets.orchestration import backoff, run_config
from compaction_assets.orchestration.jobs import Jobs
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.orchestration.triggers import partitions, sharing
from compaction_assets.orchestration.triggers.sharing import Load, Room
from compaction_assets.orchestration.triggers.ticks import Memo, Tick, Visit

# The daemon submits them one by one, within the tick, and no other sensor ticks meanwhile.
MAX_REQUESTS = 20
# Each partition costs two events in Dagster's log. The rest go in the next run.
_MAX_PARTITIONS_PER_RUN = 1000
# Otherwise a table of larger files would wait for ever behind those that streams keep refilling.
_DOUBLING_SECONDS = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class _Need:
    state: str
    due: list[str]
    load: Load
    quiet_at: float | None
    refusals: str | None


def request_rewrites(jobs: Jobs, waiting: dict[str, _Need], tick: Tick) -> None:
    """`waiting` lasts from tick to tick.

    Without it, a table that takes longer than a tick to plan would miss every free slot.
    """
    instance, lake = tick.context.instance, tick.lake
    room = Room.of(instance, lake, jobs, "rewrite")
    busy, free = room.busy, min(room.runs, MAX_REQUESTS)
    history = backoff.RunHistories(instance, jobs.rewrite).of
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
        tick.memos[name] = Memo(need.state, need.quiet_at, float(f"{need.load.score:.4g}"), since)
        waiting.pop(name, None)
        if need.due:
            waiting[name] = need
            ready.add(name)
        elif need.refusals:
            tick.note(name, need.refusals)

    # The cursor has their scores but not their partitions. Some may turn out to need nothing.
    most = free * sharing.MOST_TABLES_PER_RUN
    likely = dict.fromkeys(islice(filter(may_start, _worst_first(tick.memos)), most))
    tick.visit(partial(_need, lake, likely, waiting), remember, first=likely, skip=busy)
    for name in filter(None, busy):
        tick.note(name, "a run is under way")
    due: dict[str, list[str]] = {}
    for name in _worst_first(tick.memos):
        with tick.minding(name):
            if len(due) < most and name in ready and may_start(name):
                due[name] = _keys_to_try(tick, lake.tables[name], waiting[name], history(name))
    loads = {name: waiting[name].load for name, keys in due.items() if keys}
    # One that has failed runs alone, so that its back-off holds up no other.
    alone = {name for name in loads if history(name).last_failure}
    for lot in sharing.first_in_line(loads, alone, free):
        own = {name: loads[name] for name in lot}
        limits = sharing.limits_for(lake, own) if len(lot) > 1 else {lot[0]: {}}
        entries = [
            run_config.plan_entry(
                name, due[name], run_config.sensor_options(lake.tables[name]) | each
            )
            for name, each in (limits or {lot[0]: {}}).items()
        ]
        tick.requests.append(run_config.request("rewrite", entries))
        for entry in entries:
            del tick.memos[entry["table"]], waiting[entry["table"]]
    if len(tick.requests) >= free:
        for name in _worst_first(tick.memos)[:1]:
            cap = lake.config.max_runs_in_flight
            tick.note(name, f"waiting its turn, since max_runs_in_flight is {cap}")
    _note_next_release(tick)


def _note_next_release(tick: Tick) -> None:
    """Only the first, since a lake of streams has hundreds that would hide the other notes."""
    held = ((memo.until, name) for name, memo in tick.memos.items() if memo.until)
    if (first := min(held, default=None)) and not tick.has_note(first[1]):
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(first[0]))
        tick.note(first[1], f"waiting until {when}, for quiet_period, min_interval or another try")


def _worst_first(memos: dict[str, Memo]) -> list[str]:
    def priority(name: str) -> float:
        return math.log2(memos[name].score) - memos[name].waiting_since / _DOUBLING_SECONDS

    return sorted((name for name in memos if memos[name].score > 0), key=priority, reverse=True)


def _need(
    lake: Location, likely: Container[str], waiting: Mapping[str, _Need], visit: Visit
) -> _Need | None:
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
        load=Load.of(lake, [group for part in due for group in part.groups]),
        quiet_at=min((part.quiet_at for part in plan.partitions if part.quiet_at), default=None),
        refusals=f"partitions refused: {len(refused):,}; in {refused[0].key}, {refused[0].reason}"
        if refused
        else None,
    )


def _keys_to_try(
    tick: Tick, table: AssetTable, need: _Need, history: backoff.RunHistory
) -> list[str]:
    failures = backoff.failures(tick.context.instance, table)
    delayed = failures.retry_at
    due = [key for key in need.due if key not in delayed]
    # Without partial_progress one error costs the whole run, so those that failed run apart.
    suspect = [key for key in due if key in failures.failed]
    sound = [key for key in due if key not in failures.failed]
    keys = (sound or suspect) if history.last_failure else (suspect or sound)
    if keys:
        return sorted(keys[:_MAX_PARTITIONS_PER_RUN])
    until = min(filter(None, (need.quiet_at, *delayed.values())))
    tick.memos[table.name] = Memo(need.state, until)
    tick.note(table.name, need.refusals or f"partitions waiting for another try: {len(delayed):,}")
    return []
