"""One sensor tick over a catalog's tables, none of which can hold up the others."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import dagster as dg
import msgspec
from pyiceberg.catalog import Catalog

from compaction_assets.orchestration.lake import Lake, LakeTable
from compaction_assets.pipeline import recovery
from compaction_assets.pipeline.records import RecordStore

BUDGET_SECONDS = 25
"""Dagster ends a tick after 60 s, and forgets all that it did."""

_MAX_NOTES = 20


class Memo(msgspec.Struct, array_like=True):
    """A state of a table in which there was nothing to do, and when time alone will change that."""

    state: str = ""
    until: float | None = None

    def holds_for(self, state: str) -> bool:
        return state == self.state and (self.until is None or time.time() < self.until)


class _Cursor(msgspec.Struct):
    first: int = 0
    memos: dict[str, Memo] = {}


@dataclass(kw_only=True)
class Visit:
    """A sensor's look at one table. The table is loaded only if the sensor asks for it."""

    context: dg.SensorEvaluationContext
    lake: Lake
    catalog: Catalog
    table: LakeTable
    memo: Memo

    @cached_property
    def store(self) -> RecordStore:
        return self.lake.open(self.table, self.table.policy, self.catalog)

    @cached_property
    def survey(self) -> recovery.Survey:
        found = recovery.survey(self.store)
        for warning in found.warnings:
            self.context.log.warning(warning)
        return found


Visitor = Callable[[Visit], dg.RunRequest | str | None]
"""Returns a run to launch, or something to say about the table, or nothing."""


def tick(
    context: dg.SensorEvaluationContext, lake: Lake, visitor: Visitor, idle: str
) -> dg.SensorResult:
    """Visit the tables in turn. When time runs out, the next tick goes on from there."""
    deadline = time.monotonic() + BUDGET_SECONDS
    cursor = _read_cursor(context.cursor)
    with lake.failing_cleanly():
        catalog = lake.connect()
    tables = list(lake.tables.values())
    memos = {name: memo for name, memo in cursor.memos.items() if name in lake.tables}
    requests, notes, errors = [], [], []
    visited = 0
    while visited < len(tables) and (not visited or time.monotonic() < deadline):
        table = tables[(cursor.first + visited) % len(tables)]
        visited += 1
        memo = memos.get(table.name, Memo())
        visit = Visit(context=context, lake=lake, catalog=catalog, table=table, memo=memo)
        try:
            outcome = visitor(visit)
        except Exception as error:
            errors.append(f"{table.name}: {lake.explain(error)}")
            context.log.error(errors[-1])
            continue
        if visit.memo.state:
            memos[table.name] = visit.memo
        if isinstance(outcome, dg.RunRequest):
            requests.append(outcome)
        elif outcome:
            notes.append(f"{table.name}: {outcome}.")
    if len(errors) == len(tables):
        raise dg.Failure("\n".join(errors[:_MAX_NOTES]))
    return dg.SensorResult(
        run_requests=requests,
        skip_reason=None if requests else "\n".join((errors + notes)[:_MAX_NOTES]) or idle,
        cursor=msgspec.json.encode(_Cursor((cursor.first + visited) % len(tables), memos)).decode(),
    )


def _read_cursor(text: str | None) -> _Cursor:
    try:
        return msgspec.json.decode(text or "{}", type=_Cursor)
    except msgspec.DecodeError:
        # Anyone can edit it in the UI, and losing it costs only one more look at each table.
        return _Cursor()
