"""Rewrite one step's file groups, and stage them as it goes, so that they outlive its worker.

A failed step cancels nothing in Dagster. So a step that meets an error cancels the commit batch in
storage and returns the error as a value; the stage step sees them all, cleans up and raises.

Any step can be executed again, from the UI or by a queue, even after the commit. So a step deletes
only what it wrote and has not staged, and leaves everything else to `intents.discard`.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import dagster as dg

from compaction_assets.errors import CancelledError, cleaning_up
from compaction_assets.lake.tables import Connect
from compaction_assets.model import FileGroup, Heartbeat, Rewrite, RewrittenGroup
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.run_config import is_lost
from compaction_assets.orchestration.steps import ended_runs, packing
from compaction_assets.orchestration.steps.progress import BytesRead, signs_of_life
from compaction_assets.orchestration.steps.step_values import (
    Portion,
    PortionResult,
    Share,
    Task,
    TaskError,
    TaskResult,
)
from compaction_assets.pipeline.driver import Compaction, FailedGroup
from compaction_assets.staging import intents
from compaction_assets.staging.records import STARTED, STEP

STAGING_SECONDS = 10.0
# Each record repeats what the plan saw, so a long step stages less and less often.
_SHARE_AT_RISK = 0.1


class _RunEnded(BaseException):
    """As Dagster's own interrupt, which only some executors deliver."""


def hand_on(compaction: Compaction, rewrite_id: str, groups: Any, list_type: Any) -> Share:
    share = Share(rewrite_id=rewrite_id, step_file=f"{STEP}{uuid4().hex[:8]}")
    compaction.staging.put(rewrite_id, share.step_file, groups, list_type)
    return share


def run(context: dg.OpExecutionContext, lake: Location, task: Task) -> TaskResult:
    works: list[_Work] = []
    with signs_of_life(context, lake, lambda: works[-1].status() if works else "Rewriting") as ends:
        with lake.failing_cleanly():
            lake = lake.knowing([portion.table for portion in task.portions])
        connect = lake.connector()
        try:
            for portion in task.portions:
                works.append(work := _Work(context, lake, task, portion, ends))
                work.run(connect)
        except _RunEnded:
            raise dg.DagsterExecutionInterruptedError from None
    return TaskResult(portions=[work.result for work in works])


class _Work:
    """On one table."""

    def __init__(
        self,
        context: dg.OpExecutionContext,
        lake: Location,
        task: Task,
        portion: Portion,
        run_ends: threading.Event,
    ) -> None:
        self._context, self._lake, self._task, self._portion = context, lake, task, portion
        self._run_ends, self._started = run_ends, time.monotonic()
        self.result = PortionResult(table=portion.table)
        self._partition: str | None = None
        self._read = BytesRead(())

    def status(self) -> str:
        return self._read.status()

    def run(self, connect: Connect) -> None:
        portion, log = self._portion, self._context.log
        try:
            compaction = self._lake.open(self._lake.table(portion.table), portion.options, connect)
            compaction.properties = portion.properties
            shares = {share: self._take(compaction, share) for share in portion.shares}
            if not all(shares.values()):
                log.warning("Not done: this step was begun before, or its rewrite has ended.")
                return
            groups = [group for own in shares.values() for group in own]
            self._read = BytesRead(groups)
            self._limits = packing.limits_here(compaction.policy, self._task, portion, groups)
            for share, own in shares.items():
                self._do(compaction, share, own)
                self.result.done.append(share.rewrite_id)
            if compaction.requests.total:
                log.info(f"Requests to the storage of {portion.table}: {compaction.requests}.")
            for warning in compaction.overrun(self._limits):
                log.warning(warning)
        except CancelledError:
            log.info("Stopped, because the rewrite was cancelled.")
        except Exception as error:
            self.result.error = self._told(error)

    def _take(self, compaction: Compaction, share: Share) -> list[FileGroup]:
        groups = compaction.staging.get(share.rewrite_id, share.step_file, list[FileGroup])
        # Were a second attempt staged, nothing would ever remove the outputs of the first.
        compaction.staging.remove(share.rewrite_id, share.step_file)
        return groups or []

    def _do(self, compaction: Compaction, share: Share, groups: Sequence[FileGroup]) -> None:
        try:
            intents.ensure_wanted(compaction.staging, share.rewrite_id)
            if share.stages:
                self._stage_in_parts(compaction, share, groups)
            else:
                self._hand_to_stage_step(compaction, share.rewrite_id, groups)
        except CancelledError:
            raise
        except BaseException:
            # The other steps of this batch then stop. After an interrupt, no stage step will come.
            with cleaning_up():
                ended_runs.drop_batch(compaction, share.rewrite_id, keeps_parts=self._is_lost())
            raise

    def _stage_in_parts(
        self, compaction: Compaction, share: Share, groups: Sequence[FileGroup]
    ) -> None:
        staging, units = compaction.staging, deque(compaction.units(groups))
        if not (batch := staging.get(share.rewrite_id, STARTED, Rewrite)):
            raise CancelledError
        while units and not self._is_late():
            began, failures = time.monotonic(), len(self.result.failed_groups)
            until = began + max(STAGING_SECONDS, _SHARE_AT_RISK * (began - self._started))
            part, done = compaction.begin_part(batch), list[RewrittenGroup]()
            heartbeat = self._heartbeat(compaction, batch.id)
            try:
                while units:
                    self._rewrite(compaction, part.id, units.popleft(), heartbeat, done)
                    if time.monotonic() >= until:
                        break
                intents.ensure_wanted(staging, batch.id)
            except BaseException:
                _remove(compaction, part, done)
                raise
            try:
                if compaction.stage(part, done, len(self.result.failed_groups) > failures):
                    self.result.staged.append(part.id)
            except CancelledError:
                _remove(compaction, part, done)
                raise
        if share.is_whole:
            # Its parts can be committed while the step goes on to its next batch.
            staging.remove(batch.id, STARTED)
            self.result.ended.append(batch.id)

    def _hand_to_stage_step(
        self, compaction: Compaction, rewrite_id: str, groups: Sequence[FileGroup]
    ) -> None:
        done, handed = list[RewrittenGroup](), None
        try:
            self._rewrite(
                compaction, rewrite_id, groups, self._heartbeat(compaction, rewrite_id), done
            )
            handed = hand_on(compaction, rewrite_id, done, list[RewrittenGroup])
            # A sweep that came since the last poll has missed the newest files.
            intents.ensure_wanted(compaction.staging, rewrite_id)
        except BaseException:
            with cleaning_up():
                compaction.delete_outputs(done)
                if handed:
                    compaction.staging.remove(rewrite_id, handed.step_file)
            raise
        self.result.handed.append(handed)

    def _rewrite(
        self,
        compaction: Compaction,
        rewrite_id: str,
        groups: Sequence[FileGroup],
        heartbeat: Heartbeat,
        done: list[RewrittenGroup],
    ) -> None:
        for group in groups:
            if self._is_late():
                break
            self._partition = group.partition
            self._read.begin(group)
            match compaction.rewrite(rewrite_id, group, self._limits, heartbeat):
                case FailedGroup(error=error):
                    self.result.failed_groups.append(self._told(error))
                case rewritten:
                    done.append(rewritten)
                    read = self._read
                    self._context.log.info(metadata.progress(rewritten, read.begun, read.groups))
        self._partition = None

    def _heartbeat(self, compaction: Compaction, batch_id: str) -> Heartbeat:
        watch = compaction.watch(batch_id)

        def heartbeat(size_bytes: int) -> None:
            if self._run_ends.is_set():
                raise _RunEnded
            watch(size_bytes)
            self._read.add(size_bytes)

        return heartbeat

    def _is_late(self) -> bool:
        is_late = time.time() >= (self._task.deadline or math.inf)
        if is_late and not self.result.is_cut_short:
            self.result.is_cut_short = True
            self._context.log.info(
                f"The window has closed, or the run is 10 hours old, so the rest of "
                f"{self._portion.table} is left to a later run."
            )
        return is_late

    def _is_lost(self) -> bool:
        run = self._context.instance.get_run_by_id(self._context.run.run_id)
        return run is not None and is_lost(run)

    def _told(self, error: Exception) -> TaskError:
        self._context.log.error(message := self._lake.explain(error))
        return TaskError(message=message, partition=self._partition)


def _remove(compaction: Compaction, part: Rewrite, done: Sequence[RewrittenGroup]) -> None:
    """Only this step could have staged the part, and it has not."""
    with cleaning_up():
        compaction.delete_outputs(done)
        intents.discard(compaction.staging, part)
