"""Run a compaction's rewrites on a bounded pool of threads, and stage each batch in plan order.

An error that the driver raises cancels its own commit batch and all later ones, whose outputs are
removed. A batch can be committed for a limited time, so it begins when its first group does.
"""

import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait

from compaction_assets.errors import CancelledError, cleaning_up
from compaction_assets.model import FileGroup, Heartbeat, Rewrite, RewrittenGroup, StagedRecord
from compaction_assets.pipeline.driver import Compaction, FailedGroup
from compaction_assets.planning.plan import Plan
from compaction_assets.staging import intents
from compaction_assets.staging.owner import this_process
from compaction_assets.staging.records import TOMBSTONE


class _Failure:
    """The first error of the earliest batch that has failed."""

    def __init__(self, batches: int) -> None:
        self.batch = batches
        self.error: BaseException | None = None
        self._lock = threading.Lock()

    def record(self, batch: int, error: BaseException) -> None:
        with self._lock:
            if batch < self.batch:
                self.batch, self.error = batch, error


class _Running:
    """Counts groups under way. An interrupt inside `submit` hides a thread from its own pool."""

    def __init__(self) -> None:
        self._count = 0
        self._changed = threading.Condition()

    def __enter__(self) -> None:
        with self._changed:
            self._count += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._count -= 1
            self._changed.notify_all()

    def wait_for_none(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._count)


def rewrite_and_stage(
    compaction: Compaction, plan: Plan, progress: Heartbeat, failed: list[FailedGroup]
) -> Generator[StagedRecord, None, None]:
    """Yield each batch's record while later ones are rewritten. `failed` gains what fails."""
    batches = compaction.commit_batches(plan)
    failure = _Failure(len(batches))
    running = _Running()
    unstaged: dict[int, Rewrite] = {}
    finished: list[list[RewrittenGroup]] = [[] for _ in batches]
    watches: dict[int, Heartbeat] = {}
    beginning = threading.Lock()

    def ensure_wanted(batch: int) -> None:
        if failure.batch <= batch:
            raise CancelledError("Another group failed.")

    def begun(batch: int) -> str:
        with beginning:
            ensure_wanted(batch)
            if batch not in unstaged:
                unstaged[batch] = compaction.begin(plan, batches[batch], batch, this_process())
                watches[batch] = compaction.watch(unstaged[batch].id)
            return unstaged[batch].id

    def run(batch: int, group: FileGroup) -> None:
        def heartbeat(bytes_done: int) -> None:
            ensure_wanted(batch)
            watches[batch](bytes_done)
            progress(bytes_done)

        with running:
            try:
                match compaction.rewrite(begun(batch), group, plan.memory.limits, heartbeat):
                    case FailedGroup() as lost:
                        failed.append(lost)
                    case done:
                        finished[batch].append(done)
            except BaseException as error:
                failure.record(batch, error)

    pool = ThreadPoolExecutor(plan.memory.groups_at_once, thread_name_prefix="compaction-group")
    try:
        if batches:
            begun(0)
        futures = [
            [pool.submit(run, batch, group) for group in groups]
            for batch, groups in enumerate(batches)
        ]
        for batch in range(len(batches)):
            wait(futures[batch])
            if failure.error and failure.batch <= batch:
                raise failure.error
            rewrite = unstaged.pop(batch)
            try:
                record = compaction.stage(rewrite, finished[batch])
            except CancelledError:
                unstaged[batch] = rewrite
                raise
            if record:
                yield record
    finally:
        failure.record(-1, CancelledError("The run was stopped."))
        pool.shutdown()
        running.wait_for_none()
        for batch, rewrite in unstaged.items():
            with cleaning_up():
                compaction.delete_outputs(finished[batch])
                intents.forget(compaction.staging, rewrite.id, {TOMBSTONE})
