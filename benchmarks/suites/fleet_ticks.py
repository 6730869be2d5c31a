"""Tick each sensor and schedule until it has visited every table, and check what it did.

Ticks are evaluated as a code server evaluates them, against an instance on SQLite. This module
keeps the cursors as the daemon would, but launches no run.
"""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

import dagster as dg
from pyiceberg.catalog.sql import SqlCatalog

from benchmarks.suites.fleet_server import timed
from benchmarks.suites.fleet_tables import (
    CATALOG,
    WIDE,
    Shape,
    add_partition,
    catalog_in,
    worst_of_wide,
)
from compaction_assets import Policy, prepare
from compaction_assets.orchestration.run_config import entries

# As the manual gives them.
_CAP, _PARTITIONS_PER_RUN, _DOUBLING_SECONDS = 8, 1000, 600
_MAX_TICKS = 30
_NEW_PART = 10**6

loaded: set[str] = set()


class WatchedCatalog(SqlCatalog):
    """Notes which tables were loaded."""

    def load_table(self, identifier: Any) -> Any:
        table = super().load_table(identifier)
        loaded.add(".".join(table.name()))
        return table


@dataclass(slots=True, kw_only=True)
class Round:
    role: str
    phase: str
    ticks: list[dict[str, float]] = field(default_factory=list)
    is_right: bool = False
    remark: str = ""


def rounds(repository: dg.RepositoryDefinition, folder: Path) -> Iterator[Round]:
    shapes = {
        name: Shape(**shape)
        for name, shape in json.loads((folder / "shapes.json").read_text()).items()
    }
    with dg.DagsterInstance.get() as instance:
        daemon = _Daemon(repository, instance, shapes)
        yield from daemon.every_round("cold")
        yield from daemon.every_round("warm")
        daemon.change(folder)
        yield from daemon.every_round("changed")


class _Daemon:
    def __init__(
        self,
        repository: dg.RepositoryDefinition,
        instance: dg.DagsterInstance,
        shapes: dict[str, Shape],
    ) -> None:
        self._repository, self._instance, self._shapes = repository, instance, shapes
        self._cursors: dict[str, str | None] = {}
        self._requests: list[dg.RunRequest] = []
        self._staged: set[str] = set()
        self._partitions = {name: shape.partitions for name, shape in shapes.items()}
        self._started_at = time.time()

    def change(self, folder: Path) -> None:
        """Every tenth table gains a partition. In every hundredth, its rewrite is staged too."""
        catalog = catalog_in(folder)
        for number, name in enumerate(list(self._shapes)[::10]):
            added_bytes = add_partition(catalog.load_table(name), _NEW_PART)
            self._partitions[name] += 1
            if number % 10 == 0:
                prepare(catalog.load_table(name), Policy(where=f"part = {_NEW_PART}"))
                self._staged.add(name)
            else:
                old = self._shapes[name]
                self._shapes[name] = Shape(
                    old.partitions + 1, old.files + 5, old.size_bytes + added_bytes
                )

    def every_round(self, phase: str) -> Iterator[Round]:
        yield self._round("partition_sensor", phase, self._has_every_partition)
        yield self._rewrite_round(phase)
        yield self._round("commit_sensor", phase, lambda: {*self._requested()} == self._staged)
        yield self._round("sweep_sensor", phase, lambda: not self._requests)
        yield self._backfill_round(phase)
        maintenance = self._scheduled("maintenance_schedule", phase)
        maintenance.is_right = sorted(self._requested()) == sorted(self._shapes)
        yield maintenance

    def _round(self, role: str, phase: str, check: Callable[[], bool]) -> Round:
        found, self._requests = Round(role=role, phase=phase), []
        loaded.clear()
        while not found.is_right and len(found.ticks) < _MAX_TICKS:
            self._tick(found)
            found.is_right = loaded >= self._shapes.keys() and check()
        return found

    def _rewrite_round(self, phase: str) -> Round:
        """Every slot is taken until all tables were seen. Then the worst must get them."""
        job = self._repository.get_job(f"rewrite__{CATALOG}__compaction")
        config = {"ops": {"plan": {"config": {"table": "other.table"}}}}
        runs = [self._instance.create_run_for_job(job, run_config=config) for _ in range(_CAP)]
        found = self._round("rewrite_sensor", phase, lambda: not self._requests)
        for run in runs:
            self._instance.report_run_canceled(run)
        while not self._requests and len(found.ticks) < _MAX_TICKS:
            self._tick(found)
        taken = self._requested()
        passed_over = [shape.badness for name, shape in self._shapes.items() if name not in taken]
        # What a table can have gained on another by waiting.
        aging = 1.001 * 2 ** ((time.time() - self._started_at) / _DOUBLING_SECONDS)
        found.is_right &= len(set(taken)) == len(taken) >= min(_CAP, len(self._shapes))
        found.is_right &= len(self._requests) <= _CAP and all(
            self._shapes[name].badness * aging >= max(passed_over, default=0) for name in taken
        )
        if taken == [WIDE]:
            worst = worst_of_wide(self._shapes[WIDE].partitions)[:_PARTITIONS_PER_RUN]
            keys = _entries(self._requests[0])[0]["partitions"]
            found.is_right &= {f"part={part}" for part in worst} <= set(keys)
        return found

    def _backfill_round(self, phase: str) -> Round:
        found = self._scheduled("backfill_schedule", phase)
        ranked = [
            [self._shapes[each["table"]].badness for each in _entries(run) if "partitions" in each]
            for run in self._requests
        ]
        found.is_right = (
            sorted(self._requested()) == sorted(self._shapes)
            and len(self._requests) <= _CAP
            and any(ranked)
            and all(first >= then * 0.999 for run in ranked for first, then in pairwise(run))
        )
        if unseen := len(self._shapes) - sum(map(len, ranked)):
            found.remark = f"no time to rank {unseen:,}"
        return found

    def _tick(self, found: Round) -> None:
        sensor = self._repository.get_sensor_def(f"{found.role}__{CATALOG}__compaction")
        with (
            timed() as used,
            dg.build_sensor_context(
                instance_ref=self._instance.get_ref(),
                cursor=self._cursors.get(found.role),
                repository_def=self._repository,
            ) as context,
        ):
            result = sensor.evaluate_tick(context)
        found.ticks.append(used)
        self._cursors[found.role] = result.cursor
        self._requests += result.run_requests or []

    def _scheduled(self, role: str, phase: str) -> Round:
        schedule = self._repository.get_schedule_def(f"{role}__{CATALOG}__compaction")
        with (
            timed() as used,
            dg.build_schedule_context(
                self._instance, datetime.now(UTC), repository_def=self._repository
            ) as context,
        ):
            self._requests = list(schedule.evaluate_tick(context).run_requests or [])
        return Round(role=role, phase=phase, ticks=[used])

    def _requested(self) -> list[str]:
        return [entry["table"] for request in self._requests for entry in _entries(request)]

    def _has_every_partition(self) -> bool:
        return all(
            len(self._instance.get_dynamic_partitions(_partitions_name(name))) == count
            for name, count in self._partitions.items()
        )


def _entries(request: dg.RunRequest) -> list[Any]:
    return entries(next(iter(request.run_config["ops"].values()))["config"])


def _partitions_name(table: str) -> str:
    return f"compaction__{CATALOG}__{table.replace('.', '__')}"
