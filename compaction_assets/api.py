"""The whole pipeline in one process: `plan`, `prepare` and `compact`."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

from compaction_assets import storage
from compaction_assets.directory import Directory
from compaction_assets.engine.machine import peak_memory_bytes
from compaction_assets.errors import CommitConflictError, CompactionError
from compaction_assets.model import StagedRecord
from compaction_assets.pipeline.pool import rewrite_and_stage
from compaction_assets.pipeline.rewriting import Heartbeat, cleaning_up
from compaction_assets.planning.plan import Plan
from compaction_assets.policy import Policy
from compaction_assets.report import Report, combine
from compaction_assets.staging import committing, recovery
from compaction_assets.staging.records import PrivateRecordStore, RecordStore
from compaction_assets.target import Target

if TYPE_CHECKING:
    from pyiceberg.table import Table

Subject: TypeAlias = "Table | Directory | str | PathLike[str]"
"""A pyiceberg table, or a folder of Parquet files."""

logger = logging.getLogger(__name__)


class StagedRewrite:
    """Rewritten files that are not in the table yet. They can be committed for 12 hours."""

    def __init__(
        self, store: RecordStore, plan: Plan, records: Sequence[StagedRecord], so_far: Report
    ) -> None:
        self.plan = plan
        self._store = store
        self._uncommitted = list(records)
        self._so_far = so_far

    def commit(self) -> Report:
        """Swap the new files in. Committing twice is committing once.

        Raises `CommitConflictError` if the table changed in a way that the rewrite would undo;
        under `partial_progress` the report lists conflicts instead. After any other error the
        rewrite is still staged, and this can be called again.
        """
        while self._uncommitted:
            report = _commit(self._store, self._uncommitted[0])
            self._so_far = combine(report.table, [self._so_far, report])
            del self._uncommitted[0]
        return self._so_far

    def discard(self) -> None:
        """Delete the new files, unless a commit has used them or still may."""
        for record in self._uncommitted:
            if not committing.discard(self._store, record):
                logger.warning(
                    "The rewrite of %s was committed, or still may be, so its files were kept.",
                    self.plan.table,
                )


def plan(table: Subject, policy: Policy | None = None) -> Plan:
    """Say which files a compaction would rewrite, and why each partition is taken or skipped."""
    policy = policy or Policy()
    return plan_target(_target_for(table, policy), policy)


def plan_target(target: Target, policy: Policy) -> Plan:
    store = _store_for(target)
    return recovery.plan_around(store, _survey(store), policy)


def prepare(table: Subject, policy: Policy | None = None) -> StagedRewrite:
    """Rewrite and stage. The table is unchanged until the result's `commit` is called."""
    started = time.monotonic()
    policy = policy or Policy()
    store = _store_for(_target_for(table, policy))
    found = _survey(store)
    found.warnings += recovery.sweep(store, found)
    planned = recovery.plan_around(store, found, policy)
    records: list[StagedRecord] = []
    try:
        with closing(rewrite_and_stage(store, planned, policy, _ignore)) as staged:
            for record in staged:
                records.append(record)
    except BaseException:
        for record in records:
            with cleaning_up():
                committing.discard(store, record)
        raise
    so_far = replace(_outline(planned, found), seconds=time.monotonic() - started)
    return StagedRewrite(store, planned, records, so_far)


def compact(table: Subject, policy: Policy | None = None) -> Report:
    """Rewrite and commit, after finishing or sweeping whatever earlier runs left behind."""
    policy = policy or Policy()
    return compact_target(_target_for(table, policy), policy)


def compact_target(
    target: Target, policy: Policy, follow: Callable[[Plan], Heartbeat] | None = None
) -> Report:
    """`compact` for any target. `follow` is shown the plan, and returns a progress callback."""
    started = time.monotonic()
    store = _store_for(target)
    found = _survey(store)
    found.warnings += recovery.sweep(store, found)
    reports: list[Report] = []
    if found.staged:
        recovered = committing.commit(store, found.staged)
        # What conflicted is planned again below, so it is no conflict of this run.
        landed = (replace(part, conflict=None) for part in recovered.partitions if part.work.groups)
        reports.append(replace(recovered, partitions=tuple(landed)))
        # A killed committer's marks can go now, and others may have staged more meanwhile.
        found = replace(recovery.survey(store), warnings=found.warnings)
        found.warnings += recovery.sweep(store, found)
        target.reload()
    planned = recovery.plan_around(store, found, policy)
    outline = _outline(planned, found)
    reports = [*(report.leading_to(outline) for report in reports), outline]
    progress = follow(planned) if follow else _ignore
    with closing(rewrite_and_stage(store, planned, policy, progress)) as staged:
        try:
            for record in staged:
                reports.append(_commit(store, record))
        except CompactionError as error:
            # The error speaks only of the batch that failed.
            if (kept := combine(target.name, reports)).work.groups:
                ids = ", ".join(map(str, kept.snapshot_ids))
                where = f": snapshot {ids}" if ids else ""
                error.args = (f"{error} What this run committed before stays{where}.",)
            raise
    return replace(combine(target.name, reports), seconds=time.monotonic() - started)


def _target_for(subject: Subject, policy: Policy) -> Target:
    # Each kind has imports that take a good part of a small compaction's time.
    if isinstance(subject, Directory | str | PathLike):
        from compaction_assets.directory.target import DirectoryTarget

        directory = subject if isinstance(subject, Directory) else Directory(subject)
        return DirectoryTarget(directory, policy)
    from compaction_assets.iceberg.target import IcebergTarget

    return IcebergTarget.open(subject, policy)


def _store_for(target: Target) -> RecordStore:
    if storage.can_list(target.io):
        return RecordStore(target)
    logger.warning(
        "%s cannot list files, so staged rewrites of %s are kept in memory and will not survive "
        "a crash. Subclass PyArrowFileIO or FsspecFileIO to keep them in storage.",
        type(target.io).__name__,
        target.name,
    )
    return PrivateRecordStore(target)


def _survey(store: RecordStore) -> recovery.Survey:
    found = recovery.survey(store)
    for warning in found.warnings:
        logger.warning("%s", warning)
    return found


def _commit(store: RecordStore, record: StagedRecord) -> Report:
    report = committing.commit(store, [record])
    if report.conflicts and record.rewrite.all_or_nothing:
        reason = next(iter(report.conflicts.values()))
        raise CommitConflictError(
            f"The rewrite of {report.table} was not committed: {reason}. The table is unchanged "
            "by it. Run the compaction again; with partial_progress, a conflict costs only the "
            "groups that it touches."
        )
    return report


def _outline(planned: Plan, found: recovery.Survey) -> Report:
    return Report(
        table=planned.table,
        partitions=tuple(partition.as_report() for partition in planned.partitions),
        warnings=(*found.warnings, *planned.warnings),
        peak_memory_bytes=peak_memory_bytes(),
    )


def _ignore(_: int) -> None:
    pass
