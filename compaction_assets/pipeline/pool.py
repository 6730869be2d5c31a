"""Rewrite batches of groups on a bounded pool of threads, and stage each batch in plan order.

The first error cancels its own batch and all later ones, and is the one raised. Their outputs are
all removed. Earlier batches still finish.

A batch can be committed for a limited time, so it is begun only when its first group gets a thread.
"""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from compaction_assets.model import FileGroup, Rewrite, RewrittenGroup, StagedRecord
from compaction_assets.pipeline import rewriting
from compaction_assets.pipeline.rewriting import CancelledError, Heartbeat, cleaning_up
from compaction_assets.planning.plan import Plan
from compaction_assets.policy import Policy
from compaction_assets.staging import intents
from compaction_assets.staging.owner import this_process
from compaction_assets.staging.records import RecordStore


def batches_of(plan: Plan, policy: Policy) -> list[Sequence[FileGroup]]:
    """The groups of each commit. A directory's partition is swapped whole."""
    units = [part.groups for part in plan.partitions if part.groups]
    if plan.kind == "table":
        units = [(group,) for group in plan.groups]
    count = min(len(units), max(policy.max_commits, 1) if policy.partial_progress else 1)
    shares = (units[len(units) * n // count : len(units) * (n + 1) // count] for n in range(count))
    return [[group for unit in share for group in unit] for share in shares]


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
    store: RecordStore, plan: Plan, policy: Policy, progress: Heartbeat
) -> Generator[StagedRecord, None, None]:
    """Yield each batch's record while later batches are being rewritten."""
    batches = batches_of(plan, policy)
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
                groups = batches[batch]
                unstaged[batch] = rewriting.begin(store, plan, groups, policy, this_process())
                watches[batch] = rewriting.watch(store, unstaged[batch].id, check_first=False)
            return unstaged[batch].id

    def run(batch: int, group: FileGroup) -> None:
        def heartbeat(bytes_done: int) -> None:
            ensure_wanted(batch)
            watches[batch](bytes_done)
            progress(bytes_done)

        with running:
            try:
                done = rewriting.rewrite_group(
                    store.target, policy, begun(batch), group, heartbeat, plan.memory.limits
                )
                finished[batch].append(done)
            except BaseException as error:
                failure.record(batch, error)

    pool = ThreadPoolExecutor(plan.memory.groups_at_once, thread_name_prefix="compaction-group")
    try:
        # What could never be published is refused before any batch is rewritten.
        for groups in batches:
            store.target.check_writable(groups)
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
            yield _stage(store, unstaged.pop(batch), finished[batch])
    finally:
        failure.record(-1, CancelledError("The run was stopped."))
        pool.shutdown()
        running.wait_for_none()
        for batch, rewrite in unstaged.items():
            with cleaning_up():
                rewriting.abandon(store, rewrite.id, finished[batch])


def _stage(store: RecordStore, rewrite: Rewrite, groups: list[RewrittenGroup]) -> StagedRecord:
    try:
        return rewriting.stage(store, rewrite, groups)
    except CancelledError:
        with cleaning_up():
            rewriting.abandon(store, rewrite.id, groups)
        raise
    except BaseException:
        # The record may have been written all the same, and another process may hold it by now.
        with cleaning_up():
            intents.discard(
                store, rewrite, [out.location for done in groups for out in done.outputs]
            )
        raise
