"""Rewrite one file group. This writes new files, and does not change the target."""

import time
import uuid
from dataclasses import replace
from itertools import count

from compaction_assets import histogram, storage
from compaction_assets.engine.arranging import write_arranged
from compaction_assets.engine.concatenation import Job, Locator, NextLocation
from compaction_assets.engine.deduplication import without_duplicates
from compaction_assets.engine.gauge import Gauge
from compaction_assets.engine.machine import peak_memory_bytes
from compaction_assets.errors import CompactionError, cleaning_up
from compaction_assets.model import FileGroup, Heartbeat, OutputFile, RewrittenGroup
from compaction_assets.parquet.limits import Limits
from compaction_assets.policy import Policy
from compaction_assets.report import Work
from compaction_assets.target import Target


def rewrite_group(
    target: Target,
    policy: Policy,
    rewrite_id: str,
    group: FileGroup,
    heartbeat: Heartbeat,
    limits: Limits,
) -> RewrittenGroup:
    """Write one group's outputs. If it fails or is interrupted, it removes them all."""
    locate, locations = target.output_locator(group), list[str]()
    unwanted: list[str] = []
    done = reported = 0

    def report_once(size_bytes: int) -> None:
        nonlocal done, reported
        done += size_bytes
        news, reported = max(done - reported, 0), max(done, reported)
        heartbeat(news)

    def attempt() -> RewrittenGroup:
        nonlocal done
        # A step that is run again must not write over its earlier self, which may still be alive.
        prefix, done = f"{rewrite_id}-{group.index:05}-{uuid.uuid4().hex[:8]}", 0
        locations.clear()
        numbers = count()

        def next_location(locate: Locator = locate) -> str:
            name = f"{prefix}-{next(numbers):05}-{group.fingerprint}.parquet"
            locations.append(location := locate(name))
            return location

        try:
            return _rewrite_once(target, policy, group, report_once, limits, next_location)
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
    group: FileGroup,
    progress: Heartbeat,
    limits: Limits,
    next_location: NextLocation,
) -> RewrittenGroup:
    started = time.monotonic()
    gauge = Gauge(limits.process_bytes, limits.callers_bytes)

    def heartbeat(size_bytes: int) -> None:
        # Asking makes it give freed memory back, whichever part of the work is under way.
        gauge.is_tight()
        progress(size_bytes)

    heartbeat(0)
    with target.open_group(group, policy, limits, heartbeat) as opened:
        if not opened.sources:
            work = Work(
                groups=int(group.tier == "light"),
                peak_memory_bytes=peak_memory_bytes(),
                rewrite_seconds=time.monotonic() - started,
            )
            heartbeat(group.size_bytes)
            return RewrittenGroup(group=group, outputs=(), work=work, payload=opened.row_payload)
        job = Job(
            io=target.io,
            sources=opened.sources,
            format=opened.output_format,
            next_location=next_location,
            limits=limits,
            target_file_bytes=group.target_file_bytes,
            heartbeat=heartbeat,
            is_tight=gauge.is_tight,
            fan_out=opened.fan_out,
        )
        arrangement, undeleted = opened.arrangement, job.live_rows
        if arrangement.latest:
            unique = without_duplicates(job, arrangement.unique_keys, arrangement.latest)
            job = replace(job, sources=unique)
        merged = write_arranged(job, arrangement, policy)
        outputs = tuple(
            OutputFile(
                location=file.location,
                size_bytes=file.size_bytes,
                rows=file.rows,
                payload=opened.output_payload(file),
                moved_to=job.fan_out.key_of(file.location) if job.fan_out else None,
            )
            for file in merged.files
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
        runs=merged.runs,
        peak_fan_in=merged.peak_fan_in,
        rows_written=rows_written,
        peak_memory_bytes=peak_memory_bytes(),
        rewrite_seconds=time.monotonic() - started,
    )
    return RewrittenGroup(group=group, outputs=outputs, work=work, payload=opened.row_payload)
