"""Sums over the outcomes of runs. Each materialization of `health` carries them on to the next."""

import time
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg
import msgspec

from compaction_assets.lake import history
from compaction_assets.lake.results import Activity
from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.steps import outcomes
from compaction_assets.orchestration.steps.outcomes import Outcome

KEY = "ledger"

_FORMAT_VERSION = 1
_PAGE = 500
_ERROR_CHARACTERS = 400


class Sums(msgspec.Struct, array_like=True):
    files_saved: int = 0
    bytes_rewritten: int = 0
    bytes_freed: int = 0
    failures: int = 0

    def add(self, outcome: Outcome) -> None:
        counts = Counter(outcome.counts)
        removed = counts["files_removed"] + counts["delete_files_removed"]
        self.files_saved += removed - counts["files_added"]
        self.bytes_rewritten += counts["bytes_removed"]
        self.bytes_freed += counts["bytes_freed"]
        self.failures += outcome.status == "failed"


class Ledger(msgspec.Struct):
    """Users' event logs hold these, so the keys never change."""

    format_version: int = _FORMAT_VERSION
    read_up_to: dict[str, int] = {}
    """For each way in which a run ends, the id of the last such event that is counted."""
    total: Sums = msgspec.field(default_factory=Sums)
    days: dict[str, Sums] = {}
    failing: dict[str, dict[str, tuple[int, str]]] = {}
    """By table and activity: the runs that failed in a row, and the last error."""
    due_since: dict[str, float] = {}
    """When a table was first seen to need compacting, with no compaction since."""

    @classmethod
    def of(cls, stored: Any) -> "Ledger":
        """A new one, where there is none that this release can read."""
        with suppress(msgspec.ValidationError):
            if (found := msgspec.convert(stored, cls)).format_version == _FORMAT_VERSION:
                return found
        return cls()

    def catch_up(self, instance: dg.DagsterInstance, lake: Location) -> None:
        ends = (dg.DagsterEventType[f"RUN_{end}"] for end in ("SUCCESS", "FAILURE", "CANCELED"))
        events = [event for end in ends for event in self._news(instance, end)]
        for _, at, run in sorted(events, key=lambda event: event[0]):
            for outcome in _outcomes_of(instance, lake, run):
                self._enter(outcome, at)
        self.days = {date: self.days[date] for date in _dates() if date in self.days}

    def keep_only(self, tables: Container[str]) -> None:
        self.failing = {name: own for name, own in self.failing.items() if own and name in tables}

    @property
    def streaks(self) -> dict[str, history.Streak]:
        return {n: history.Streak(*max(own.values())) for n, own in self.failing.items() if own}

    @property
    def trend(self) -> tuple[history.Day, ...]:
        sums = ((date, self.days.get(date, Sums())) for date in _dates())
        return tuple(history.Day(date=date, **msgspec.structs.asdict(own)) for date, own in sums)

    def _news(
        self, instance: dg.DagsterInstance, end: Any
    ) -> Iterator[tuple[int, float, dg.DagsterRun]]:
        oldest = time.time() - timedelta(days=history.TREND_DAYS).total_seconds()
        while True:
            unread = dg.RunStatusChangeRecordsFilter(
                end, after_timestamp=oldest, after_storage_id=self.read_up_to.get(end.name)
            )
            records = instance.fetch_run_status_changes(unread, _PAGE, ascending=True).records
            if not records:
                return
            self.read_up_to[end.name] = records[-1].storage_id
            ours = dg.RunsFilter([r.run_id for r in records], tags={run_config.WATCHED_TAG: "true"})
            runs = {run.run_id: run for run in instance.get_runs(ours)}
            # A run that was ended by force may report its end twice.
            for record in records:
                if (run := runs.pop(record.run_id, None)) and end.name.endswith(run.status.name):
                    yield record.storage_id, record.timestamp, run

    def _enter(self, outcome: Outcome, at: float) -> None:
        date = str(datetime.fromtimestamp(at, UTC).date())
        for sums in (self.total, self.days.setdefault(date, Sums())):
            sums.add(outcome)
        own = self.failing.setdefault(outcome.table, {})
        if outcome.status == "failed":
            runs, _ = own.get(outcome.activity, (0, ""))
            error = (outcome.error or "").partition("\n")[0][:_ERROR_CHARACTERS]
            own[outcome.activity] = runs + 1, error
        elif outcome.status in ("done", "idle"):
            own.pop(outcome.activity, None)


def _outcomes_of(instance: dg.DagsterInstance, lake: Location, run: dg.DagsterRun) -> list[Outcome]:
    told = list(outcomes.of_run(instance, run.run_id, lake))
    role = lake.role_of(run)
    if told or not (role and run.is_failure and run_config.UNATTENDED_TAG in run.tags):
        return told
    # It died before it could say anything.
    error = f"The run {run.run_id} failed. See its log."
    activity: Activity = "maintenance" if role == "maintain" else "compaction"
    return [Outcome(name, "failed", activity, error) for name in run_config.tables_of(run)]


def _dates() -> list[str]:
    today = datetime.now(UTC).date()
    return [str(today - timedelta(days=back)) for back in reversed(range(history.TREND_DAYS))]
