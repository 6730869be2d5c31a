"""Commit the staged rewrites of a run's tables, and tell Dagster what became of them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from compaction_assets.errors import PausedError
from compaction_assets.lake.health import WITHOUT_DELAYS
from compaction_assets.lake.results import Status, TableRun
from compaction_assets.orchestration import backoff, run_config
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.display.last_work import LastWork
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.partition_keys import register
from compaction_assets.orchestration.run_config import Entry
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.orchestration.steps import checks, outcomes
from compaction_assets.orchestration.steps.orders import Orders
from compaction_assets.orchestration.steps.progress import signs_of_life
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.planning.plan import PartitionPlan, Plan
from compaction_assets.policy.resolution import THIS_RUN
from compaction_assets.report import PartitionReport, Report
from compaction_assets.target import Inventory

# The size check asks what is still fragmented, not what would be rewritten right now.
_FRAGMENTED = {**WITHOUT_DELAYS, "rewrite_all": False, "quiet_period": None}


def run(context: dg.OpExecutionContext, lake: Location, entries: Sequence[Entry]) -> Iterator[Any]:
    """Yields the results of the checks."""
    results, evaluations, conflicts = list[TableRun](), list[Any](), dict[str, str]()
    status = "Committing"
    with signs_of_life(context, lake, lambda: status):
        with lake.failing_cleanly():
            orders = Orders(context, lake, entries)
            orders.check()
        lake, connect = orders.lake, orders.lake.connector()
        errors, seen = dict[str, str](), backoff.SeenInRun(context)
        if orders.is_shared:
            errors = outcomes.errors_in([*outcomes.of_run(context.instance, seen.run_id, lake)])
        for table in (table for table, _ in orders.entries if table.name not in errors):
            status = f"Committing to {table.name}"
            try:
                compaction = lake.open(table, orders.for_commit(table), connect)
                commit = _Commit(context, orders, seen, table, compaction)
                results.append(commit.run())
                evaluations += commit.checks
                conflicts |= commit.conflict
            except PausedError as error:
                context.log.warning(str(error))
                results.append(TableRun(table=table.name, status="paused"))
                conflicts |= {table.name: str(error)} if context.has_assets_def else {}
            except Exception as error:
                results += outcomes.failed(context, lake, table.name, error)
        outcomes.tell(context, lake, results)
    yield from checks.as_events(context, evaluations)
    outcomes.fail_for(conflicts | errors | outcomes.errors_in(results), is_shared=orders.is_shared)


class _Commit:
    """Of every record of a table, or of those that touch the partitions of an asset run."""

    def __init__(
        self,
        context: dg.OpExecutionContext,
        orders: Orders,
        seen: backoff.SeenInRun,
        table: AssetTable,
        compaction: Compaction,
    ) -> None:
        self._context, self._orders, self._seen = context, orders, seen
        self._table, self._compaction = table, compaction
        self._keys = run_config.selected_keys(context)
        self.checks: list[dg.AssetCheckResult] = []
        self.conflict: dict[str, str] = {}
        """By table, what an asset run fails with if a rewrite of its partitions was dropped."""

    def run(self) -> TableRun:
        table, compaction, keys, log = self._table, self._compaction, self._keys, self._context.log
        started = time.monotonic()
        if ignored := self._orders.ignored_by_commit(table):
            step = "the asset `rewritten`" if keys else "the step plan"
            log.warning(f"A commit has no use for {', '.join(ignored)}. Give that to {step}.")
        found = compaction.survey()
        records = [
            record
            for record in found.committable
            if keys is None or not record.rewrite.partitions.keys().isdisjoint(keys)
        ]
        report = compaction.commit(records)
        for warning in (*found.warnings, *report.warnings):
            log.warning(warning)
        log.info(metadata.outcome(report))
        if any(record.rewrite.repartitions for record in records):
            moved_to = (part.key for part in report.partitions if part.work.files_added)
            register(self._context.instance, table, moved_to)

        failed, refused = (self._seen.reasons(table, k) for k in (backoff.FAILED, backoff.REFUSED))
        reported = {part.key for part in report.partitions if part.work.is_any or part.conflict}
        if reported or keys is not None:
            last_work = LastWork.of_compaction(self._context.instance, table, report)
            self._announce(report, last_work)
            for kind, reasons in ((backoff.FAILED, failed), (backoff.REFUSED, refused)):
                for key in reported.intersection(reasons):
                    # Its materialization has just ended its back-off.
                    self._log(backoff.setbacks(table, key, kind, reasons[key]))
            inventory, after = self._look_again()
            refused |= self._explain_idle(after, {*reported, *failed, *refused}, last_work)
            groups = [group for record in records for group in record.groups]
            rows = inventory.rows_from(groups, report.snapshot_ids)
            remedy = checks.remedy(self._context.instance, self._orders.lake, compaction)
            self.checks = [
                checks.rows_kept(table, rows, report.work),
                checks.file_sizes(table, after, remedy),
            ]
        self._note_conflicts(report.conflicts)
        result = TableRun(
            table=table.name, seconds=time.monotonic() - started + report.work.rewrite_seconds
        )
        result = result.with_compaction(report)
        if failed or refused:
            return replace(
                result, status="failed", error=metadata.setbacks(failed, refused, report)
            )
        if compaction.paused:
            return replace(result, status="paused")
        status: Status = "done" if result.has_work else "idle"
        return replace(result, status="conflict" if report.conflicts else status)

    def _announce(self, report: Report, last_work: LastWork) -> None:
        # Conflicts go first: until they are logged, the rewrite sensor sees no reason to wait.
        for part in sorted(report.partitions, key=lambda part: not part.conflict):
            if part.work.is_any:
                shared = metadata.of_commit(part, report) | last_work.of_table
                self._materialize(part.key, metadata.of_partition(part) | shared)
            if part.conflict:
                self._log(backoff.setbacks(self._table, part.key, backoff.CONFLICT, part.conflict))
                self._context.log.warning(f"{part.key} was not committed: {part.conflict}.")

    def _look_again(self) -> tuple[Inventory, Plan]:
        """At the whole table."""
        target, given = self._compaction.target, self._compaction.given
        target.reload()
        eager = Compaction(target, given.under(_FRAGMENTED, THIS_RUN, is_firm=True))
        return (inventory := eager.inventory()), eager.plan(inventory=inventory)

    def _explain_idle(self, after: Plan, told: set[str], last_work: LastWork) -> dict[str, str]:
        """Say of each other partition of an asset run why it is as it is. Returns the refusals."""
        if not (idle := [key for key in self._keys or () if key not in told]):
            return {}
        # The commit sensor takes the early batches of a long run.
        taken, dropped = self._seen.settled(self._table)
        self._note_conflicts({key: why for key, why in dropped.items() if key in idle})
        current, refused = {part.key: part for part in after.partitions}, {}
        skipped, earlier = self._seen.left_alone(self._table), last_work.of_partitions(idle)
        for key in (key for key in idle if key not in dropped):
            now, why = current.get(key), self._compaction.paused or skipped.get(key)
            if now and now.refused and not self._compaction.paused:
                refused[key] = now.reason
                self._log(backoff.setbacks(self._table, key, backoff.REFUSED, now.reason))
                continue
            if key in taken:
                why = "another run has just committed it"
            elif not now:
                why = f"the {after.kind} has no such partition"
            elif not why:
                why = self._why_nothing_is_staged(now)
            part = (
                now.as_report() if now else PartitionReport(key=key, files_before=0, bytes_before=0)
            )
            entries = metadata.of_idle(replace(part, skipped=why), earlier.get(key))
            self._materialize(key, entries | metadata.of_snapshot_read(after) | last_work.of_table)
        return refused

    def _why_nothing_is_staged(self, now: PartitionPlan) -> str:
        if not now.is_taken or self._orders.plans(self._table):
            return "nothing was staged" if now.is_taken else now.reason
        advice = "it needs `rewritten` too: `compacted` only commits, so materialize both"
        self._context.log.warning(f"{now.key} has {now.reason}, and {advice}.")
        return f"nothing was staged; {advice}"

    def _note_conflicts(self, conflicts: Mapping[str, str]) -> None:
        for key in sorted(conflicts.keys() & set(self._keys or ())):
            self.conflict[self._table.name] = (
                f"The rewrite of {key} in {self._table.name} was dropped: {conflicts[key]}. No row "
                "was changed. Materialize both assets again."
            )

    def _materialize(self, key: str, entries: Mapping[str, Any]) -> None:
        self._log([dg.AssetMaterialization(self._table.compacted, partition=key, metadata=entries)])

    def _log(self, events: Sequence[dg.AssetMaterialization | dg.AssetObservation]) -> None:
        for event in events:
            self._context.log_event(event)
