"""Fit the tables that need work into the runs that `max_runs_in_flight` leaves room for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from compaction_assets.lake import needs
from compaction_assets.model import FileGroup
from compaction_assets.orchestration import backoff, run_config
from compaction_assets.orchestration.jobs import Jobs
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.steps import packing
from compaction_assets.planning.allowance import Allowance
from compaction_assets.planning.priority import Priority

MOST_TABLES_PER_RUN = 50
# Starting a run takes about as long as compacting a small table.
_SMALL_TABLE_SECONDS, _SHARED_RUN_SECONDS = 5, 60
_SECONDS_PER_TABLE = 0.5


@dataclass(frozen=True, slots=True)
class Load:
    """All that is kept of the file groups that a table would have rewritten."""

    seconds: float = _SECONDS_PER_TABLE
    score: float = 0.0
    groups: Sequence[Priority] = field(default=(), repr=False)

    @classmethod
    def of(cls, lake: Location, groups: Sequence[FileGroup]) -> "Load":
        return cls(
            _SECONDS_PER_TABLE + packing.seconds_for(groups),
            Priority.of(groups).score,
            needs.priorities(groups) if Allowance.of(lake.shared) else (),
        )


@dataclass(frozen=True, slots=True)
class Room:
    runs: int
    busy: set[str]
    """The tables of the runs that would do the same work."""

    @classmethod
    def of(cls, instance: dg.DagsterInstance, lake: Location, jobs: Jobs, role: str) -> "Room":
        """A sensor leaves a run to each schedule, which has one tick in which to find room."""
        config, runs = lake.config, backoff.runs_in_flight(instance, jobs.limited)
        crons = {"backfill": config.cron_schedule, "maintain": config.maintenance_schedule}
        running = {run.job_name for run in runs}
        kept = sum(
            bool(cron) and lake.name_for(other) not in running
            for other, cron in crons.items()
            if other != role
        )
        most = max(config.max_runs_in_flight - kept, 1)
        alike = [
            r for r in runs if (r.job_name == lake.name_for("maintain")) == (role == "maintain")
        ]
        busy = {name for run in alike for name in run_config.tables_of(run)}
        return cls(max(most - len(runs), 0), busy)


def first_in_line(loads: Mapping[str, Load], alone: set[str], runs: int) -> list[list[str]]:
    """For a sensor, which will tick again. `loads` are worst first, and some may have to wait."""
    if len(loads) <= runs:
        return [[name] for name in loads]
    lots, shared, seconds = list[list[str]](), list[str](), 0.0
    for name, load in loads.items():
        is_small = load.seconds < _SMALL_TABLE_SECONDS and name not in alone
        has_room = len(shared) < MOST_TABLES_PER_RUN and seconds < _SHARED_RUN_SECONDS
        if is_small and shared and has_room:
            shared.append(name)
            seconds += load.seconds
        elif len(lots) < runs:
            lots.append(lot := [name])
            if is_small:
                shared, seconds = lot, load.seconds
    return lots


def all_at_once(loads: Mapping[str, Load], runs: int) -> list[list[str]]:
    """For a schedule. Runs are of about equal work, and they and their tables are worst first."""

    def worst_first(name: str) -> float:
        return -loads[name].score

    lots = packing.spread(loads, runs, lambda name: loads[name].seconds)
    return sorted(
        (sorted(lot, key=worst_first) for lot in lots), key=lambda lot: worst_first(lot[0])
    )


def limits_for(lake: Location, loads: Mapping[str, Load]) -> dict[str, dict[str, Any]]:
    """Each table's part of the lake's limits. One that is left out gets none."""
    if not (allowance := Allowance.of(lake.shared)):
        return {name: {} for name in loads}
    shares = needs.share_out(allowance, {name: load.groups for name, load in loads.items()})
    return {
        name: needs.as_limits(shares[name]) if load.groups else {}
        for name, load in loads.items()
        if name in shares or not load.groups
    }
