"""Rewrite batches of groups on a bounded pool of threads, and stage each batch in plan order.

The first error cancels its own batch and all later ones, and is the one raised. Their outputs are
all removed. Earlier batches still finish.
"""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from compaction_assets.pipeline import marks, rewriting
from compaction_assets.pipeline.owner import this_process
from compaction_assets.pipeline.records import RecordStore
from compaction_assets.pipeline.rewriting import CancelledError, Heartbeat, cleaning_up
from compaction_assets.planning.plan import Plan
from compaction_assets.policy import Policy
from compaction_assets.target import FileGroup, Rewrite, RewrittenGroup, StagedRecord


def batches_of(groups: Sequence[FileGroup], policy: Policy) -> list[Sequence[FileGroup]]:
    """The groups of each snapshot."""
    count = min(len(groups), max(policy.max_commits, 1) if policy.partial_progress else 1)
    return [groups[len(groups) * n // count : len(groups) * (n + 1) // count] for n in range(count)]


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


def rewrite_and_stage(
    store: RecordStore, plan: Plan, policy: Policy, progress: Heartbeat
) -> Generator[StagedRecord, None, None]:
    """Yield each batch's record while later batches are being rewritten."""
    batches = batches_of(plan.groups, policy)
    workers = max(1, min(rewriting.concurrency(policy), len(plan.groups)))
    failure = _Failure(len(batches))
    unstaged: dict[int, tuple[Rewrite, list[Future[RewrittenGroup]]]] = {}

    def run(batch: int, rewrite: Rewrite, watch: Heartbeat, group: FileGroup) -> RewrittenGroup:
        def heartbeat(bytes_done: int) -> None:
            if failure.batch <= batch:
                raise CancelledError("Another group failed.")
            watch(bytes_done)
            progress(bytes_done)

        try:
            return rewriting.rewrite_group(
                store.target, policy, rewrite.id, group, heartbeat, groups_at_once=workers
            )
        except BaseException as error:
            failure.record(batch, error)
            raise

    pool = ThreadPoolExecutor(workers, thread_name_prefix="compaction-group")
    try:
        for batch, groups in enumerate(batches):
            rewrite = rewriting.begin(store, plan, groups, policy, this_process())
            watch = rewriting.watch(store, rewrite.id, check_first=False)
            futures: list[Future[RewrittenGroup]] = []
            unstaged[batch] = rewrite, futures
            futures.extend(pool.submit(run, batch, rewrite, watch, group) for group in groups)
        for batch in range(len(batches)):
            wait(unstaged[batch][1])
            if failure.error and failure.batch <= batch:
                raise failure.error
            rewrite, futures = unstaged.pop(batch)
            yield _stage(store, rewrite, [future.result() for future in futures])
    finally:
        failure.record(-1, CancelledError("The run was stopped."))
        pool.shutdown()
        for rewrite, futures in unstaged.values():
            finished = [future.result() for future in futures if not future.exception()]
            with cleaning_up():
                rewriting.abandon(store, rewrite.id, finished)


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
            marks.discard(store, rewrite, [out.location for done in groups for out in done.outputs])
        raise
