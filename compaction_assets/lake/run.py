"""Compact and maintain many tables, worst first.

All are planned, and then they are taken one at a time, each with the whole memory budget.
"""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Protocol

import pyarrow as pa

from compaction_assets import api
from compaction_assets.engine import machine
from compaction_assets.errors import CommitConflictError, PausedError
from compaction_assets.iceberg.maintenance.other_tables import OtherTables
from compaction_assets.lake import history
from compaction_assets.lake.needs import (
    Need,
    as_limits,
    excess_files,
    priorities,
    share_out,
    worst_first,
)
from compaction_assets.lake.results import Activity, LakeRun, TableRun
from compaction_assets.lake.scope import Scope
from compaction_assets.lake.tables import LakeTable
from compaction_assets.model import Heartbeat
from compaction_assets.pipeline.driver import Compaction, callers_bytes
from compaction_assets.pipeline.maintenance import maintain_target, options_for, table_of
from compaction_assets.planning.allowance import Allowance
from compaction_assets.planning.plan import Plan
from compaction_assets.planning.priority import Priority
from compaction_assets.staging import owner

_WINDOW_CLOSED = "the window closed"
_LIMIT_REACHED = "max_files_per_run or max_bytes_per_run leaves work to a later run"
_EXPIRES_MORE = (
    "A real run compacts first, so it may also expire the present snapshot and erase the files "
    "that were merged."
)


class Watcher(Protocol):
    def planned(self) -> None:
        """One more table has been looked at."""

    def begun(self, plan: Plan) -> Heartbeat: ...

    def ended(self, result: TableRun) -> None: ...


def run_lake(
    scope: Scope,
    watcher: Watcher,
    *,
    dry_run: bool,
    compacts: bool = True,
    maintains: bool = True,
    history_table: str | None = None,
) -> LakeRun:
    started, results = time.time(), list[TableRun]()
    run = LakeRun(run_id=uuid.uuid4().hex, started_at=started, dry_run=dry_run)
    if closed := scope.lake.window.why_closed():
        if not dry_run:
            return replace(run, skipped=closed)
        run = replace(run, warnings=(f"{closed} A real run would do nothing now.",))
    try:
        for result in _Run(scope, watcher, dry_run, compacts, maintains).results():
            results.append(result)
            watcher.ended(result)
    finally:
        # Also after an interrupt: what was committed stays.
        run = replace(run, tables=tuple(results))
        if history_table and results and not dry_run:
            try:
                activity: Activity = "compaction" if compacts else "maintenance"
                history.record(scope.connect(), history_table, run, activity)
            except Exception as error:
                lost = f"This run is missing from {history_table}, but all its work stays."
                run = replace(run, warnings=(f"{lost} {scope.explain(error)}",))
    seconds = time.time() - started
    return replace(run, seconds=seconds, peak_memory_bytes=machine.peak_memory_bytes())


class _Run:
    def __init__(
        self, scope: Scope, watcher: Watcher, dry_run: bool, compacts: bool, maintains: bool
    ) -> None:
        tables = {name: _unattended(table) for name, table in scope.lake.tables.items()}
        self._scope, self._watcher = (
            replace(scope, lake=replace(scope.lake, tables=tables)),
            watcher,
        )
        self._dry_run, self._compacts, self._maintains = dry_run, compacts, maintains
        self._deadline = float("inf") if dry_run else scope.lake.window.closes_at(time.time())
        # Measured once, or what earlier tables left behind would be added to the budget.
        self._callers_bytes = callers_bytes()
        self._others: Callable[[], OtherTables] = cache(lambda: OtherTables(scope.connect()))

    def results(self) -> Iterator[TableRun]:
        needs = []
        for need in self._scope.visit(self._look, lambda *why: Need(_failed(*why))):
            needs.append(need)
            self._watcher.planned()
        allowance = Allowance.of(self._scope.shared)
        shares = _share_out(allowance, needs) if allowance else None
        waiting = deque(worst_first(needs))
        if shares is not None:
            # Those with no share come after all that may leave theirs unspent.
            waiting = deque(
                sorted(waiting, key=lambda need: need.so_far.table not in (shares or ()))
            )
        while waiting:
            result = (need := waiting.popleft()).so_far
            if need.is_due or need.is_maintained:
                share = None if shares is None else shares.get(result.table, (0, 0))
                result = self._take(self._scope.lake.tables[result.table], need, share)
            if allowance and shares:
                allowance.spend(result.files_removed, result.bytes_removed)
                if result.files_removed < shares.get(result.table, (0, 0))[0]:
                    shares = _share_out(allowance, waiting)
            if result.status == "idle" and result.has_work:
                result = replace(result, status="due" if self._dry_run else "done")
            yield result

    def _look(self, table: LakeTable, compaction: Compaction) -> Need:
        started, result = time.monotonic(), TableRun(table=table.name)
        if paused := compaction.paused:
            return Need(replace(result, status="paused", reason=paused))
        options, warnings = options_for(compaction, table.maintenance)
        need = Need(result, is_maintained=self._maintains and options is not None)
        if self._compacts:
            found = compaction.survey()
            plan = compaction.plan((found if self._dry_run else compaction.sweep(found)).staged)
            result = _with_plan(result.with_warnings((*found.warnings, *plan.warnings)), plan)
            result = replace(result, options=plan.options) if self._dry_run else result
            need = replace(
                need,
                is_due=bool(plan.groups or found.staged),
                excess_files=excess_files(plan),
                groups=priorities(plan.groups),
            )
        result = result.with_warnings(tuple(warnings) if self._maintains else ())
        return replace(need, so_far=replace(result, seconds=time.monotonic() - started))

    def _take(self, table: LakeTable, need: Need, share: tuple[int, int] | None) -> TableRun:
        started, result = time.monotonic(), need.so_far
        try:
            if time.time() >= self._deadline:
                return _left(result, _WINDOW_CLOSED)
            if need.is_due and need.groups and share == (0, 0):
                result = _left(result, _LIMIT_REACHED)
            elif need.is_due:
                result = self._compact(table, result, share if need.groups else None)
            if need.is_maintained and time.time() >= self._deadline:
                result = _left(result, _WINDOW_CLOSED)
            elif need.is_maintained and result.status != "busy":
                result = self._maintain(table, result)
        except PausedError as error:
            result = replace(result, status="paused", reason=str(error))
        except CommitConflictError as error:
            result = replace(result, status="conflict", reason=self._scope.explain(error))
        except Exception as error:
            if self._scope.is_gone(table, error):
                return replace(result, reason="it was dropped or renamed meanwhile")
            result = replace(result, status="failed", error=self._scope.explain(error))
        finally:
            pa.default_memory_pool().release_unused()
        return replace(result, seconds=result.seconds + time.monotonic() - started)

    def _compact(
        self, table: LakeTable, result: TableRun, share: tuple[int, int] | None
    ) -> TableRun:
        compaction = self._open(table, share)
        found = compaction.survey()
        if any(owner.is_alive(rewrite.owner) for rewrite in found.running):
            return replace(result, status="busy", reason="another process is compacting it")
        if self._dry_run:
            return _as_planned(result, compaction.plan(found.staged), len(found.staged))
        plans: list[Plan] = []

        def follow(plan: Plan) -> Heartbeat:
            plans.append(plan)
            return self._watcher.begun(plan)

        try:
            report, failed = api.run_to_end(compaction, follow, self._deadline)
        except CommitConflictError:
            if self._is_still_due(compaction):
                raise
            return result
        result = _with_plan(result.with_compaction(report), plans[0])
        if failed:
            error = self._scope.explain(api.failure_of(report, failed))
            return replace(result, status="failed", error=error)
        if report.conflicts and result.status != "failed" and self._is_still_due(compaction):
            return replace(result, status="conflict", reason=min(report.conflicts.values()))
        is_cut_short = time.time() >= self._deadline and report.work.groups < len(plans[0].groups)
        return _left(result, _WINDOW_CLOSED) if is_cut_short else result

    def _maintain(self, table: LakeTable, result: TableRun) -> TableRun:
        compaction, dry_run = self._open(table), self._dry_run
        report = maintain_target(
            compaction, table.maintenance, dry_run=dry_run, others=self._others()
        )
        head, cutoff = table_of(compaction).head, report.expiry and report.expiry.cutoff
        is_old = (
            head
            and cutoff
            and head.timestamp_ms < 1000 * (datetime.fromisoformat(cutoff).timestamp() + 1)
        )
        if dry_run and result.files_removed and is_old:
            result = result.with_warnings((_EXPIRES_MORE,))
        return result.with_maintenance(report)

    def _is_still_due(self, compaction: Compaction) -> bool:
        """After a conflict. If another run has done the same work, nothing is amiss."""
        staged = compaction.survey().staged
        compaction.target.reload()
        return bool(compaction.plan(staged).groups)

    def _open(self, table: LakeTable, share: tuple[int, int] | None = None) -> Compaction:
        """A table's own options may lower what the whole lake has, but never raise it."""
        limits = as_limits(share) if share else {}
        for name in ("memory_budget", "max_concurrent_groups"):
            most, own = getattr(self._scope.shared, name), getattr(table.policy.options, name)
            if most is not None and (own is None or own > most):
                limits[name] = most
        compaction = self._scope.open(table, limits)
        compaction.callers_bytes = self._callers_bytes
        return compaction


def _share_out(allowance: Allowance, needs: Iterable[Need]) -> dict[str, tuple[int, int]]:
    return share_out(allowance, {need.so_far.table: need.groups for need in needs})


def _unattended(table: LakeTable) -> LakeTable:
    if not (defaults := table.policy.unattended()):
        return table
    return replace(table, policy=table.policy.under(defaults, "the default for many tables"))


def _failed(table: str, error: str) -> TableRun:
    return TableRun(table=table, status="failed", error=error)


def _left(result: TableRun, reason: str) -> TableRun:
    return replace(result, status="deferred", reason=reason) if result.status == "idle" else result


def _with_plan(result: TableRun, plan: Plan) -> TableRun:
    if refused := next((part for part in plan.partitions if part.refused), None):
        error = f"The partition {refused.key} was refused: {refused.reason}."
        return replace(result, status="failed", error=error)
    if any(part.deferred for part in plan.partitions):
        return _left(result, _LIMIT_REACHED)
    waiting = next((part.reason for part in plan.partitions if part.quiet_at), None)
    return replace(result, reason=result.reason or waiting)


def _as_planned(result: TableRun, plan: Plan, staged: int) -> TableRun:
    gain = Priority.of(group for group in plan.groups if group.tier == "rewrite")
    result = replace(
        _with_plan(result, plan),
        files_removed=gain.files_to_rewrite,
        files_added=gain.files_to_rewrite - gain.files_removed,
        bytes_removed=gain.bytes_to_rewrite,
        bytes_added=gain.bytes_to_rewrite,
        delete_files_removed=sum(part.delete_files for part in plan.partitions if part.is_taken),
    )
    if staged and result.status == "idle":
        return replace(result, status="due", reason="a staged rewrite awaits its commit")
    return result
