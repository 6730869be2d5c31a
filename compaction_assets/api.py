"""The whole pipeline in one process: `plan`, `prepare` and `compact`."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

from compaction_assets.directory import Directory
from compaction_assets.engine.machine import peak_memory_bytes
from compaction_assets.errors import (
    CommitConflictError,
    CompactionError,
    InvalidPolicyError,
    cleaning_up,
    describe,
)
from compaction_assets.model import Heartbeat, StagedRecord
from compaction_assets.pipeline.driver import Compaction, FailedGroup, describe_failures, what_stays
from compaction_assets.pipeline.pool import rewrite_and_stage
from compaction_assets.planning.plan import Plan
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import LayeredPolicy
from compaction_assets.report import Report, combine
from compaction_assets.staging import recovery
from compaction_assets.target import Target

if TYPE_CHECKING:
    from pyiceberg.table import Table

Subject: TypeAlias = "Table | Directory | str | PathLike[str]"
"""A pyiceberg table, or a folder of Parquet files."""

logger = logging.getLogger(__name__)

_IN_AN_EARLIER_ORDER = (
    "What an earlier run had staged was committed first, in the order that it gave the rows. If "
    "that run did not sort as this one does, run again with rewrite_all."
)


@dataclass(repr=False, eq=False)
class StagedRewrite:
    """Rewritten files that are not in the table yet. They can be committed for 12 hours."""

    plan: Plan
    _compaction: Compaction
    _uncommitted: list[StagedRecord]
    _failed: Sequence[FailedGroup]
    _so_far: Report

    def commit(self) -> Report:
        """Swap the new files in. Committing twice is committing once.

        Raises `CommitConflictError` if the table changed in a way that the rewrite would undo;
        under `partial_progress` the report lists conflicts instead, and the error of a file group
        that could not be rewritten is raised once the others are in. After any other error the
        rewrite is still staged, and this can be called again.
        """
        while self._uncommitted:
            report = _commit(self._compaction, self._uncommitted[0])
            self._so_far = combine(report.table, [self._so_far, report])
            del self._uncommitted[0]
        report = replace(self._so_far, requests=self._compaction.requests)
        return _unless_failed(report, self._failed)

    def discard(self) -> None:
        """Delete the new files, unless a commit has used them or still may."""
        for record in self._uncommitted:
            if not self._compaction.discard(record):
                logger.warning(
                    "The rewrite of %s was committed, or still may be, so its files were kept.",
                    self.plan.table,
                )


def plan(table: Subject, policy: Policy | None = None) -> Plan:
    """Say which files a compaction would rewrite, and why each partition is taken or skipped."""
    compaction = open_compaction(table, policy)
    return compaction.plan(_survey(compaction).staged)


def prepare(table: Subject, policy: Policy | None = None) -> StagedRewrite:
    """Rewrite and stage. The table is unchanged until the result's `commit` is called."""
    started = time.monotonic()
    compaction = open_compaction(table, policy)
    found = compaction.sweep(_survey(compaction))
    planned = compaction.plan(found.staged)
    records: list[StagedRecord] = []
    failed: list[FailedGroup] = []
    try:
        with closing(rewrite_and_stage(compaction, planned, _ignore, failed)) as staged:
            for record in staged:
                records.append(record)
    except BaseException:
        for record in records:
            with cleaning_up():
                compaction.discard(record)
        raise
    so_far = replace(_outline(planned, found), seconds=time.monotonic() - started)
    so_far = _with_failures(so_far, failed)
    if records:
        so_far = replace(
            so_far, warnings=so_far.warnings + compaction.overrun(planned.memory.limits)
        )
    if not records:
        _unless_failed(so_far, failed)
    return StagedRewrite(planned, compaction, records, failed, so_far)


def compact(table: Subject, policy: Policy | None = None) -> Report:
    """Rewrite and commit, after finishing or sweeping whatever earlier runs left behind.

    Under `partial_progress`, a file group's error is raised once the other groups are committed.
    """
    return _unless_failed(*run_to_end(open_compaction(table, policy)))


def run_to_end(
    compaction: Compaction,
    follow: Callable[[Plan], Heartbeat] | None = None,
    deadline: float = math.inf,
) -> tuple[Report, list[FailedGroup]]:
    """`follow` is shown the plan, and returns a progress callback. See the pool on `deadline`."""
    started, name = time.monotonic(), compaction.target.name
    found = compaction.sweep(_survey(compaction))
    reports: list[Report] = []
    if found.committable:
        recovered = compaction.commit(found.committable)
        # What conflicted is planned again below, so it is no conflict of this run.
        landed = (replace(part, conflict=None) for part in recovered.partitions if part.work.is_any)
        reports.append(replace(recovered, partitions=tuple(landed)))
        if recovered.work.groups and compaction.given.options.strategy != "binpack":
            reports.append(Report(table=name, warnings=(_IN_AN_EARLIER_ORDER,)))
        # A killed committer's intents can go now, and others may have staged more meanwhile.
        found = compaction.sweep(replace(compaction.survey(), warnings=found.warnings))
        compaction.target.reload()
    planned = compaction.plan(found.staged)
    outline = _outline(planned, found)
    reports = [*(report.leading_to(outline) for report in reports), outline]
    progress, failed = follow(planned) if follow else _ignore, list[FailedGroup]()
    with closing(rewrite_and_stage(compaction, planned, progress, failed, deadline)) as staged:
        try:
            for record in staged:
                reports.append(_commit(compaction, record))
        except CompactionError as error:
            error.args = (f"{error}{what_stays(combine(name, reports))}",)
            raise
    if planned.groups:
        reports.append(Report(table=name, warnings=compaction.overrun(planned.memory.limits)))
    seconds = time.monotonic() - started
    report = replace(combine(name, reports), seconds=seconds, requests=compaction.requests)
    return _with_failures(report, failed), failed


def open_compaction(subject: Subject, policy: Policy | None, *, reload: bool = True) -> Compaction:
    """`reload` can be turned off for a table that has just been loaded."""
    if not isinstance(policy := policy or Policy(), Policy):
        raise InvalidPolicyError("The options must be a Policy, as in Policy(**options).")
    target = _target_for(subject, policy)
    if reload:
        target.reload()
    return Compaction(target, LayeredPolicy.of(policy))


def failure_of(report: Report, failed: Sequence[FailedGroup]) -> Exception:
    """The error of the first partition that failed, with all the failures named."""
    first = min(failed, key=lambda group: group.partition).error
    error = first if isinstance(first, CompactionError) else CompactionError()
    error.args = (describe_failures(report.failures, report),)
    error.__cause__ = first.__cause__ if error is first else first
    return error


def _target_for(subject: Subject, policy: Policy) -> Target:
    # Each kind has imports that take a good part of a small compaction's time.
    if isinstance(subject, Directory | str | PathLike):
        from compaction_assets.directory.target import DirectoryTarget

        directory = subject if isinstance(subject, Directory) else Directory(subject)
        return DirectoryTarget(directory, policy)
    from compaction_assets.iceberg.target import IcebergTarget

    return IcebergTarget(subject, policy)


def _survey(compaction: Compaction) -> recovery.Survey:
    found = compaction.survey()
    for warning in found.warnings:
        logger.warning("%s", warning)
    return found


def _with_failures(report: Report, failed: Sequence[FailedGroup]) -> Report:
    errors = {group.partition: describe(group.error) for group in reversed(failed)}
    parts = (replace(part, failure=errors.get(part.key)) for part in report.partitions)
    return replace(report, partitions=tuple(parts)) if errors else report


def _unless_failed(report: Report, failed: Sequence[FailedGroup]) -> Report:
    if failed:
        raise failure_of(report, failed)
    return report


def _commit(compaction: Compaction, record: StagedRecord) -> Report:
    report = compaction.commit([record])
    if report.conflicts and record.rewrite.all_or_nothing:
        reason = next(iter(report.conflicts.values()))
        raise CommitConflictError(
            f"The rewrite of {report.table} was not committed: {reason}. The table is unchanged "
            "by it. Run the compaction again; with partial_progress, a conflict costs only the "
            "file groups that it touches."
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
