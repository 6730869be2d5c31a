"""Run a compaction's rewrites on a bounded pool of threads, and stage each batch in plan order.

An error that the driver raises cancels its own commit batch and all later ones, whose outputs are
removed. A batch can be committed for a limited time, so it begins when its first group does.
"""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait

from compaction_assets.engine.gauge import Gauge
from compaction_assets.errors import CancelledError, cleaning_up
from compaction_assets.model import FileGroup, Heartbeat, Rewrite, RewrittenGroup, StagedRecord
from compaction_assets.pipeline.driver import Compaction, FailedGroup
from compaction_assets.planning.plan import Plan
from compaction_assets.staging import intents
from compaction_assets.staging.owner import this_process
from compaction_assets.staging.records import TOMBSTONE


class _Batches:
    """What the threads share."""

    def __init__(
        self, compaction: Compaction, plan: Plan, progress: Heartbeat, deadline: float
    ) -> None:
        self._deadline = deadline
        self._compaction, self._plan, self._progress = compaction, plan, progress
        self.groups = compaction.commit_batches(plan)
        self.unstaged: dict[int, Rewrite] = {}
        self.finished: list[list[RewrittenGroup]] = [[] for _ in self.groups]
        self.errors: dict[int, BaseException] = {}
        """The first of each batch."""
        self.late: Counter[int] = Counter()
        """The groups of each batch that were not begun before the deadline."""
        self._watches: dict[int, Heartbeat] = {}
        self._changed, self._running = threading.Condition(), 0
        self._gauge = Gauge(plan.memory.limits.process_bytes, compaction.callers_bytes)
        self._waiting: deque[FileGroup] = deque()

    def run(self, batch: int, group: FileGroup, failed: list[FailedGroup]) -> None:
        def heartbeat(bytes_done: int) -> None:
            self._ensure_wanted(batch)
            self._watches[batch](bytes_done)
            self._progress(bytes_done)

        with self._changed:
            self._waiting.append(group)
            self._changed.wait_for(lambda: self._may_start(group))
            self._waiting.popleft()
            self._changed.notify_all()
            if time.time() >= self._deadline:
                self.late[batch] += 1
                return
            self._running += 1
        try:
            limits = self._plan.memory.limits
            match self._compaction.rewrite(self.begun(batch), group, limits, heartbeat):
                case FailedGroup() as lost:
                    failed.append(lost)
                case done:
                    self.finished[batch].append(done)
        except BaseException as error:
            self.errors.setdefault(batch, error)
        with self._changed:
            self._running -= 1
            self._changed.notify_all()

    def _may_start(self, group: FileGroup) -> bool:
        """Near the budget, fewer run at once. None may jump the queue, or a batch would starve."""
        return self._waiting[0] is group and not (self._running and self._gauge.is_tight())

    def begun(self, batch: int) -> str:
        with self._changed:
            self._ensure_wanted(batch)
            if batch not in self.unstaged:
                groups, owner = self.groups[batch], this_process()
                self.unstaged[batch] = self._compaction.begin(self._plan, groups, batch, owner)
                self._watches[batch] = self._compaction.watch(self.unstaged[batch].id)
            return self.unstaged[batch].id

    def stop(self) -> None:
        """An interrupt inside `submit` hides a thread from its own pool, so they are counted."""
        self.errors[-1] = CancelledError("The run was stopped.")
        with self._changed:
            self._changed.wait_for(lambda: not self._running)

    def _ensure_wanted(self, batch: int) -> None:
        if self.errors and min(self.errors.copy()) <= batch:
            raise CancelledError("Another file group failed.")


def rewrite_and_stage(
    compaction: Compaction,
    plan: Plan,
    progress: Heartbeat,
    failed: list[FailedGroup],
    deadline: float = math.inf,
) -> Generator[StagedRecord, None, None]:
    """Yield each batch's record while later ones are rewritten. `failed` gains what fails.

    After the deadline no group begins, and those that did are staged without the others.
    """
    batches = _Batches(compaction, plan, progress, deadline)
    pool = ThreadPoolExecutor(plan.memory.groups_at_once, thread_name_prefix="compaction-group")
    try:
        if batches.groups:
            batches.begun(0)
        futures = [
            [pool.submit(batches.run, batch, group, failed) for group in groups]
            for batch, groups in enumerate(batches.groups)
        ]
        for batch, own in enumerate(futures):
            wait(own)
            if batch in batches.errors:
                raise batches.errors[batch]
            if batch not in batches.unstaged:
                continue
            rewrite, done = batches.unstaged.pop(batch), batches.finished[batch]
            try:
                record = compaction.stage(rewrite, done, len(done) + batches.late[batch] < len(own))
            except CancelledError:
                batches.unstaged[batch] = rewrite
                raise
            if record:
                yield record
    finally:
        batches.stop()
        pool.shutdown()
        for batch, rewrite in batches.unstaged.items():
            with cleaning_up():
                compaction.delete_outputs(batches.finished[batch])
                intents.forget(compaction.staging, rewrite.id, {TOMBSTONE})
