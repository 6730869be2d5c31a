"""One sensor tick over a catalog's tables, none of which can hold up the others."""

import base64
import time
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import dagster as dg
import msgspec

from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.names import digest
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.orchestration.triggers import poller
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.staging import recovery

_MAX_NOTES = 20
# Dagster stores the cursor with every tick, so a long one is compressed.
_MAX_PLAIN_CURSOR_BYTES = 2000

Finding = TypeVar("Finding")


class Memo(msgspec.Struct, array_like=True, omit_defaults=True):
    """A state of a table that needs no second look, and when time alone will change that."""

    state: str = ""
    until: float | None = None
    score: float = 0.0
    """What a rewrite would gain, if the table is waiting for one."""
    waiting_since: int = 0

    def holds_for(self, state: str) -> bool:
        return state == self.state and (self.until is None or time.time() < self.until)


class _Cursor(msgspec.Struct):
    first: int = 0
    memos: dict[str, Memo] = {}


@dataclass(kw_only=True)
class Visit:
    """One poll of a table, on a thread of its own."""

    table: AssetTable
    compaction: Compaction
    memo: Memo
    warnings: list[str] = field(default_factory=list)

    def survey(self) -> recovery.Survey:
        found = self.compaction.survey()
        self.warnings += found.warnings
        return found

    def state(self, *more: str) -> str:
        target, options = self.compaction.target, self.table.policy.options
        hour = [str(time.time() // 3600)] if self.compaction.policy.depends_on_time else []
        return digest(target.id, target.version(), options.model_dump_json(), *hour, *more)


class Tick:
    def __init__(
        self, context: dg.SensorEvaluationContext, lake: Location, polls: poller.Poller
    ) -> None:
        self._deadline = time.monotonic() + poller.BUDGET_SECONDS
        with lake.failing_cleanly():
            lake = lake.current()
        self.context, self.lake, self._polls = context, lake, polls
        cursor = _read_cursor(context.cursor or "{}")
        self._next = cursor.first
        self.memos = {name: memo for name, memo in cursor.memos.items() if name in lake.tables}
        self.requests: list[dg.RunRequest] = []
        self._notes: dict[str, str] = {}
        self._errors = dict(lake.unlisted)
        for pattern, why in lake.unlisted.items():
            context.log.error(f"{pattern}: {why}")

    def visit(
        self,
        poll: Callable[[Visit], Finding | None],
        act: Callable[[Visit, Finding], None],
        *,
        first: Iterable[str] = (),
        skip: Container[str] = (),
        most: int | None = None,
    ) -> None:
        """Look at `first`, then at the others in turn, from where the last tick stopped."""
        connect, memos = self.lake.connector(), dict(self.memos)

        def polled(name: str) -> tuple[Visit, Finding | None]:
            table = self.lake.tables[name]
            compaction = self.lake.open(table, run_config.sensor_options(table), connect)
            visit = Visit(table=table, compaction=compaction, memo=memos.get(name, Memo()))
            return visit, poll(visit)

        names = (name for name in self._in_turn(first, most) if name not in skip)
        for name, outcome in self._polls.take(names, polled, self._deadline):
            # A slow poll can outlast its table.
            if name not in self.lake.tables:
                continue
            with self.minding(name):
                visit, finding = outcome.result()
                for warning in visit.warnings:
                    self.context.log.warning(warning)
                if finding is not None and name not in skip:
                    act(visit, finding)

    def _in_turn(self, first: Iterable[str], most: int | None) -> Iterator[str]:
        yield from (name for name in first if name in self.lake.tables)
        names = list(self.lake.tables)
        for _ in names[:most]:
            at = self._next % len(names)
            self._next = (at + 1) % len(names)
            yield names[at]

    @contextmanager
    def minding(self, name: str) -> Iterator[None]:
        """An error is told, and costs only this table's turn."""
        try:
            yield
        except Exception as error:
            self._errors[name] = self.lake.explain(error)
            self.memos.pop(name, None)
            if len(self._errors) <= _MAX_NOTES:
                self.context.log.error(f"{name}: {self._errors[name]}")

    def note(self, name: str, text: str) -> None:
        self._notes[name] = f"{text}."

    def has_note(self, name: str) -> bool:
        return name in self._notes

    def result(self, idle: str) -> dg.SensorResult:
        notes = dict.fromkeys(self._polls.unfinished, "it is still being read.") | self._notes
        said = [*sorted(self._errors.items()), *sorted(notes.items())]
        text = "\n".join(f"{name}: {text}" for name, text in said[:_MAX_NOTES])
        if self._errors and self._errors.keys() >= self.lake.tables.keys():
            raise dg.Failure(text)
        return dg.SensorResult(
            run_requests=self.requests,
            skip_reason=None if self.requests else text or idle,
            cursor=_cursor_text(_Cursor(self._next, self.memos)),
        )


def _cursor_text(cursor: _Cursor) -> str:
    plain = msgspec.json.encode(cursor, order="deterministic")
    if len(plain) <= _MAX_PLAIN_CURSOR_BYTES:
        return plain.decode()
    return base64.b64encode(zlib.compress(plain)).decode()


def _read_cursor(text: str) -> _Cursor:
    try:
        plain = text if text.startswith("{") else zlib.decompress(base64.b64decode(text))
        return msgspec.json.decode(plain, type=_Cursor)
    except (msgspec.DecodeError, ValueError, zlib.error):
        # Anyone can edit it in the UI, and losing it costs only one more look at each table.
        return _Cursor()
