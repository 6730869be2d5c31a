"""One seeded history: our processes, rival writers, crashes and faults, checked at every step."""

import os
import secrets
import tempfile
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from sys import modules
from unittest.mock import patch

from pyiceberg.exceptions import CommitFailedException

from compaction_assets import CompactionError, Policy, compact, prepare
from compaction_assets.iceberg.catalog import timeouts
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.model import Owner
from compaction_assets.pipeline import pool
from compaction_assets.staging import committing, owner, recovery
from compaction_assets.staging.records import StagingArea
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.stateful.model import Model
from compaction_assets_tests.stateful.processes import InlineExecutor, Process

_STEPS = 22
_HOUR = 3600
_FAULTS = [
    "storage error",
    "catalog down",
    "refusal",
    *["late request", "lost answer", "resent request"] * 2,
]
# Most races need a process to pause just before or after a call that others can see.
_PAUSES = {
    "any call": lambda verb, location: True,
    "a mark": lambda verb, location: "_compaction" in location,
    "a write": lambda verb, location: verb in ("create", "delete", "send"),
    "a catalog call": lambda verb, location: verb in ("load", "send", "answer"),
    "no return": lambda verb, at: verb == "send" or (verb, at[-8:]) == ("delete", ".parquet"),
    "the answer": lambda verb, location: verb == "answer",
    "the end": lambda verb, location: False,
}
_PAUSE_WEIGHTS = [1, 2, 2, 3, 5, 2, 2]
# Files that a rewrite leaves alone must keep their deletes.
_SELECTIONS = [
    *[{"rewrite_all": True}] * 3,
    {"rewrite_all": True, "where": "city = 'Oslo'"},
    {"rewrite_all": True, "max_group_size": 1},
    {"min_input_files": 2, "target_file_size": 1000},
]
_ONLY_RECOVER = Policy(min_input_files=1000)


def run_history(seed: int, kind=None) -> Counter:
    """Returns how often each kind of event occurred. A failure carries the story as a note."""
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=in_memory) as folder, ExitStack() as patches:
        history = (kind or History)(seed, Path(folder), patches)
        try:
            history.run()
        except Exception as error:
            error.add_note("\n".join([f"Seed {seed}:", *history.story]))
            raise
        finally:
            for process in history.running:
                process.kill()
        return history.events


class History:
    model_type = Model

    def __init__(self, seed: int, folder: Path, patches: ExitStack) -> None:
        self.story: list[str] = []
        self.events: Counter = Counter()
        self._random, self._folder = Random(seed), folder
        self._processes: list[Process] = []
        self._late_requests: list[tuple] = []
        self._landed: dict[int, tuple[set[str], set[str]]] = {}
        self._committed_twice = False
        self._last_records: list = []
        self._hours_skipped = 0.0
        # Whether a sweep takes live rewrites for dead ones, which must only waste work.
        self._misjudges_owners = self._random.random() < 0.15
        self._may_leave_orphans = self._misjudges_owners
        self._make_repeatable(Random(f"names {seed}"), patches)
        self.model = self.model_type(folder, self._random)

    @property
    def running(self) -> list[Process]:
        return [process for process in self._processes if not process.ended]

    def run(self) -> None:
        self._note(f"format version {self.model.metadata.format_version}")
        if self._random.random() < 0.8:
            self._stage_alone()
        for _ in range(_STEPS):
            self._choose(self._steps())()
            self._check()
        while self.running:
            self._advance()
            self._check()
        while self._late_requests:
            self._deliver_late()
            self._check()
        self._check_recovery()

    def _steps(self) -> dict:
        steps = {self._change_table: 6}
        if len(self.running) < 3:
            steps[self._start_any] = 3 if len(self.running) == 2 else 9
        if self.running:
            steps |= {self._advance: 12, self._kill: 1.5, self._arm_fault: 1}
        if any(_PAUSES["no return"](*process.next_call) for process in self.running):
            steps[self._cut_in] = 6
        if not any(self._folder.glob("_compaction/*.staged.json")):
            steps[self._stage_alone] = 5
        if self._late_requests:
            steps[self._deliver_late] = 4
        if not self._hours_skipped:
            steps[self._outlive_records] = 0.2
        return steps

    def _start_any(self) -> None:
        programs = {
            self._commit_staged: 5,
            self._discard_staged: 4,
            self._compact: 2,
            self._stage: 1,
            self._stage_and_commit: 1,
        }
        process = self._start(self._choose(programs))
        if self._random.random() < 0.4:
            self._arm_fault(process)
        self._advance(process)

    def _cut_in(self) -> None:
        """Let another process take a long stride while one is about to commit or erase."""
        process = self._start(self._random.choice([self._commit_staged, self._discard_staged]))
        self._advance(process, self._random.choice(["no return", "the answer", "the end"]))

    def _stage_alone(self) -> None:
        self._finish(self._start(self._stage))
        self._last_records = []

    def _start(self, program, policy=None) -> Process:
        policy = policy or Policy(
            **self._selection(),
            partial_progress=self._random.random() < 0.5,
            max_commits=self._random.randint(1, 2),
        )
        name = f"{program.__name__.strip('_')} {len(self._processes)}"
        process = Process(
            name,
            partial(program, policy=policy),
            self.model.catalog,
            send=self._send,
            delay=lambda *request: self._late_requests.append(request),
        )
        self._processes.append(process)
        return process

    def _selection(self) -> dict:
        return self._random.choice(_SELECTIONS)

    def _advance(self, process=None, pause=None) -> None:
        process = process or self._random.choice(self.running)
        pause = pause or self._random.choices(list(_PAUSES), _PAUSE_WEIGHTS)[0]
        process.advance(_PAUSES[pause])
        verb, location = process.next_call
        state = f"ends: {process.error!r}" if process.ended else f"will {verb} {location[-40:]}"
        self.story.append(f"{process.name} {state}")
        if process.error:
            if not isinstance(process.error, CompactionError):
                raise process.error
            self.events[type(process.error).__name__] += 1

    def _finish(self, process: Process) -> None:
        """Run a process with nothing in its way, so that it has no reason to fail."""
        self.story.append(f"{process.name} runs alone")
        process.advance()
        if process.error:
            raise process.error
        self._check()

    def _kill(self) -> None:
        process = self._random.choice(self.running)
        self._note("kill", process.name)
        process.kill()

    def _arm_fault(self, process=None) -> None:
        process = process or self._random.choice(self.running)
        process.fault = self._random.choice(_FAULTS)
        self._may_leave_orphans |= process.fault == "storage error"
        self._note(process.fault, f"awaits {process.name}")

    def _change_table(self) -> None:
        changes = self.model.changes()
        under_way = self._late_requests or any(p.next_call[0] != "load" for p in self.running)
        if under_way and self.model.metadata.format_version == 1:
            # Without sequence numbers, a request cannot tell that the branch left its parent and
            # came back. See the limits in docs/concepts/safety.md.
            del changes[self.model.roll_back], changes[self.model.undo_for_good]
        change = self._choose(changes)
        self._note(change.__name__)
        change()

    def _outlive_records(self) -> None:
        self._note("12.5 hours pass")
        self._hours_skipped = 12.5
        self._may_leave_orphans |= bool(self.running)

    def _deliver_late(self) -> None:
        request = self._late_requests.pop(self._random.randrange(len(self._late_requests)))
        with suppress(CommitFailedException, ValueError):
            self._send(*request)
            self._note("a late request lands")

    def _send(self, requirements, updates):
        rows = self.model.rows
        response = self.model.catalog.commit_table(None, requirements, updates)
        snapshot = updates[0].snapshot
        self.model.expect(rows, snapshot, keeps_lineage=True)
        listed = snapshot.summary["compaction-assets.rewrites"].split(",")
        rewrites = {rewrite.partition("!")[0] for rewrite in listed}
        files = reader.live_files(snapshot)
        added = {file.location for file in files if file.snapshot_id == snapshot.snapshot_id}
        for earlier, (its_rewrites, its_files) in self._landed.items():
            # Once a commit is rolled back and expired, groups that it left out may still land.
            if earlier != snapshot.snapshot_id and rewrites & its_rewrites:
                is_repeat = added & its_files or not self.model.was_undone_for_good(earlier)
                self._committed_twice |= bool(is_repeat)
        self._landed[snapshot.snapshot_id] = rewrites, added
        self._note("our snapshot lands")
        if snapshot.summary["added-data-files"] == snapshot.summary["deleted-data-files"] == "0":
            self._note(f"light tier lands as {snapshot.summary.operation.value}")
        for fact in ("added-delete-files", "removed-delete-files"):
            if snapshot.summary[fact]:
                self._note(f"{fact} on version {self.model.metadata.format_version}")
        return response

    def _check(self) -> None:
        self.model.check()
        assert not self._committed_twice, "committed twice"

    def _check_recovery(self) -> None:
        """The next run works, and one on the next day leaves nothing behind."""
        self._finish(self._start(self._compact, _ONLY_RECOVER))
        if any(self._folder.glob("_compaction/*")):
            self._hours_skipped += 24
            self._finish(self._start(self._compact, _ONLY_RECOVER))
        assert not list(self._folder.glob("_compaction/*"))
        # Carried-over deletes belong to an attempt, and like its manifests may outlive a crash.
        files = self._folder.glob("data/**/*.parquet")
        on_disk = {f"file://{path}" for path in files if not path.stem.endswith("-deletes")}
        assert self._may_leave_orphans or not on_disk - self.model.needed_locations(), "orphans"

    def _stage(self, table, policy) -> None:
        prepare(table, policy)

    def _compact(self, table, policy) -> None:
        self._check_report(compact(table, policy))

    def _stage_and_commit(self, table, policy) -> None:
        staged = prepare(table, policy)
        try:
            self._check_report(staged.commit())
        except CompactionError:
            self._random.choice([staged.commit, staged.discard])()

    def _commit_staged(self, table, policy) -> None:
        store = StagingArea(IcebergTarget(table, policy))
        if records := self._records(store):
            self._check_report(committing.commit(store, records))

    def _discard_staged(self, table, policy) -> None:
        store = StagingArea(IcebergTarget(table, policy))
        for record in self._records(store)[:1]:
            self._note("discarded" if committing.discard(store, record) else "not discarded")
        recovery.sweep(store, recovery.survey(store, store.target.handle.branch))

    def _records(self, store) -> list:
        """Those staged now, or the last seen, which a `StagedRewrite` holds whatever their fate."""
        if not self._last_records or self._random.random() < 0.5:
            self._last_records = recovery.survey(store, store.target.handle.branch).staged
        return self._last_records

    def _check_report(self, report) -> None:
        assert set(report.snapshot_ids) <= self._landed.keys(), "it reports a commit that failed"
        if report.conflicts:
            self._note("conflict", str(report.conflicts))

    def _choose(self, weights: dict):
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _note(self, event: str, detail: str = "") -> None:
        self.events[event] += 1
        self.story.append(f"{event} {detail}")

    def _make_repeatable(self, names: Random, patches: ExitStack) -> None:
        start, ticks = time.time() + _HOUR, count()

        def this_process() -> Owner:
            return Owner(process_id=self._processes.index(threading.current_thread()))

        def is_dead(who: Owner) -> bool:
            return self._misjudges_owners or self._processes[who.process_id].ended

        replacements = [
            (time, "time", lambda: start + next(ticks) / 100 + self._hours_skipped * _HOUR),
            (time, "monotonic", lambda: 0.0),
            (uuid, "uuid4", lambda: uuid.UUID(int=names.getrandbits(128), version=4)),
            (secrets, "randbits", names.getrandbits),
            (pool, "this_process", this_process),
            (owner, "is_dead", is_dead),
            # A process can be paused only on its own thread.
            (timeouts, "in_background", InlineExecutor().submit),
        ]
        for name, module in list(modules.items()):
            if name.startswith("compaction_assets.") and (
                vars(module).get("ThreadPoolExecutor") is ThreadPoolExecutor
            ):
                replacements.append((module, "ThreadPoolExecutor", InlineExecutor))
        for holder, name, replacement in replacements:
            patches.enter_context(patch.object(holder, name, replacement))
