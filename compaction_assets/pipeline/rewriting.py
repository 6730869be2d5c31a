"""Begin a rewrite, rewrite its groups, and stage or abandon it. None of this changes the table."""

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from compaction_assets import histogram, storage
from compaction_assets.engine.arranging import write_arranged
from compaction_assets.engine.concatenation import Job
from compaction_assets.engine.deduplication import without_duplicates
from compaction_assets.engine.machine import peak_memory_bytes
from compaction_assets.errors import CompactionError
from compaction_assets.model import (
    FileGroup,
    OutputFile,
    Owner,
    PartitionSize,
    Rewrite,
    RewrittenGroup,
    StagedRecord,
)
from compaction_assets.parquet.limits import Limits
from compaction_assets.planning.plan import Plan
from compaction_assets.policy import Policy
from compaction_assets.report import Work
from compaction_assets.staging import intents
from compaction_assets.staging.records import STAGED, STARTED, TOMBSTONE, RecordStore
from compaction_assets.target import Target

_POLL_SECONDS = 1.0

logger = logging.getLogger(__name__)

Heartbeat = Callable[[int], None]
"""Called often, with the input bytes done since the last call. It raises to stop the work."""


class CancelledError(CompactionError):
    """The work stopped because of something that happened elsewhere. Never the first error."""


def begin(
    store: RecordStore, plan: Plan, groups: Sequence[FileGroup], policy: Policy, owner: Owner
) -> Rewrite:
    """Announce a rewrite of some of a plan's groups, which the target has found writable."""
    target = store.target
    keys = {group.partition for group in groups}
    rewrite = Rewrite(
        id=uuid.uuid4().hex,
        target_id=target.id,
        branch=target.branch,
        started_at=time.time(),
        owner=owner,
        all_or_nothing=target.kind == "table" and not policy.partial_progress,
        output_folders=tuple(dict.fromkeys(_output_folder(target, group) for group in groups)),
        partitions={
            partition.key: PartitionSize(
                files=partition.files, size_bytes=partition.size_bytes, sizes=partition.sizes
            )
            for partition in plan.partitions
            if partition.key in keys
        },
        notes=plan.notes,
        changes_rows=bool(policy.deduplicate_by),
    )
    try:
        store.put(rewrite.id, STARTED, rewrite)
    except CompactionError:
        # A full disk leaves it empty, and a sweep would wait hours before trusting that.
        with cleaning_up():
            store.remove(rewrite.id, STARTED)
        raise
    return rewrite


def watch(store: RecordStore, rewrite_id: str, *, check_first: bool = True) -> Heartbeat:
    """A heartbeat that stops the work soon after any process has cancelled the rewrite."""
    next_poll = 0.0 if check_first else time.monotonic() + _POLL_SECONDS

    def heartbeat(_: int) -> None:
        nonlocal next_poll
        if time.monotonic() >= next_poll:
            next_poll = time.monotonic() + _POLL_SECONDS
            _ensure_wanted(store, rewrite_id)

    return heartbeat


def rewrite_group(
    target: Target,
    policy: Policy,
    rewrite_id: str,
    group: FileGroup,
    heartbeat: Heartbeat,
    limits: Limits,
) -> RewrittenGroup:
    """Write one group's outputs. If it fails or is interrupted, it removes them all."""
    unwanted: list[str] = []
    reported = 0

    def attempt() -> RewrittenGroup:
        locations: list[str] = []
        done = 0

        def report_once(size_bytes: int) -> None:
            nonlocal done, reported
            done += size_bytes
            news, reported = max(done - reported, 0), max(done, reported)
            heartbeat(news)

        try:
            return _rewrite_once(target, policy, rewrite_id, group, report_once, limits, locations)
        except BaseException:
            unwanted.extend(locations)
            raise
        finally:
            # Again after each attempt, since what broke one may have hindered its clean-up too.
            with cleaning_up():
                storage.delete_all(target.io, unwanted)
                unwanted.clear()

    # An upload that broke cannot be resumed, so the whole group is what is tried again.
    return storage.retrying(target.io, attempt)


def _rewrite_once(
    target: Target,
    policy: Policy,
    rewrite_id: str,
    group: FileGroup,
    heartbeat: Heartbeat,
    limits: Limits,
    locations: list[str],
) -> RewrittenGroup:
    """Adds each output to `locations` before creating it."""
    started = time.monotonic()
    heartbeat(0)
    locate = target.output_locator(group)
    # A step that is run again must not write over its earlier self, which may still be alive.
    prefix = f"{rewrite_id}-{group.index:05}-{uuid.uuid4().hex[:8]}"
    numbers = count()

    def next_location() -> str:
        locations.append(locate(f"{prefix}-{next(numbers):05}-{group.mark}.parquet"))
        return locations[-1]

    with target.open_group(group) as access:
        sources = access.sources(limits, heartbeat)
        job = Job(
            io=target.io,
            sources=sources,
            format=access.output_format,
            next_location=next_location,
            limits=limits,
            target_file_bytes=group.target_file_bytes,
            heartbeat=heartbeat,
        )
        arrangement, undeleted = access.arrangement, job.live_rows
        if arrangement.latest:
            unique = without_duplicates(job, arrangement.unique_keys, arrangement.latest)
            job = replace(job, sources=unique)
        arranged = write_arranged(job, arrangement, policy)
        merged = arranged.merged
        outputs = tuple(
            OutputFile(
                location=file.location,
                size_bytes=file.size_bytes,
                rows=file.rows,
                notes=access.describe(file),
            )
            for file in merged.files
        )
        row_notes = access.describe_rows(
            in_order=arrangement.strategy == "binpack" and not arrangement.latest
        )
    live_rows = job.live_rows
    rows_written = sum(output.rows for output in outputs)
    if rows_written != live_rows:
        raise CompactionError(
            f"Partition {group.partition} of {target.name} should give "
            f"{live_rows:,} rows, but {rows_written:,} were written. "
            "The rewrite was dropped and no data was changed. Please report this."
        )
    work = Work(
        groups=1,
        files_removed=len(group.locations),
        files_added=len(outputs),
        bytes_removed=group.size_bytes,
        bytes_added=sum(output.size_bytes for output in outputs),
        size_changes=histogram.minus(
            histogram.of(output.size_bytes for output in outputs), group.sizes
        ),
        bytes_copied=merged.bytes_copied,
        bytes_not_copied=dict(merged.bytes_not_copied),
        rows_read=group.rows,
        rows_deleted=group.rows - undeleted,
        rows_deduplicated=undeleted - live_rows,
        runs=arranged.runs,
        peak_fan_in=arranged.peak_fan_in,
        rows_written=rows_written,
        peak_memory_bytes=peak_memory_bytes(),
        rewrite_seconds=time.monotonic() - started,
    )
    return RewrittenGroup(group=group, outputs=outputs, work=work, notes=bytes(row_notes))


def stage(store: RecordStore, rewrite: Rewrite, groups: Sequence[RewrittenGroup]) -> StagedRecord:
    """Make a finished rewrite durable. From here on, any process may commit it."""
    _ensure_wanted(store, rewrite.id)
    in_plan_order = sorted(groups, key=lambda rewritten: rewritten.group.index)
    record = StagedRecord(rewrite=rewrite, groups=tuple(in_plan_order))
    for output in record.outputs:
        storage.sync(output.location)
    store.put(rewrite.id, STAGED, record)
    store.remove(rewrite.id, STARTED)
    return record


def cancel(store: RecordStore, rewrite_id: str) -> None:
    """Tell every process that works on a rewrite to stop. It can no longer be staged."""
    store.put(rewrite_id, TOMBSTONE)


def abandon(store: RecordStore, rewrite_id: str, groups: Sequence[RewrittenGroup]) -> None:
    """Remove a rewrite whose work has all ended, and for which `stage` was never called."""
    outputs = (output.location for rewritten in groups for output in rewritten.outputs)
    storage.delete_all(store.target.io, outputs)
    intents.forget(store, rewrite_id, {TOMBSTONE})


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Keep a failed clean-up from hiding the error, or the success, that led to it."""
    try:
        yield
    except CompactionError as error:
        logger.warning("Clean-up did not finish, and is left to a later run. %s", error)


def _ensure_wanted(store: RecordStore, rewrite_id: str) -> None:
    if not intents.is_wanted(store, rewrite_id):
        raise CancelledError(f"The rewrite of {store.target.name} was cancelled. Nothing changed.")


def _output_folder(target: Target, group: FileGroup) -> str:
    # Some layouts spread files by a hash of the name; their common folder then holds them all.
    locate = target.output_locator(group)
    samples = [locate(f"{number}.parquet") for number in range(16)]
    return os.path.commonprefix(samples).rpartition("/")[0]  # noqa: RUF071
