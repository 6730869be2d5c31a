"""Commit staged records, and clear away those that have no future."""

import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from compaction_assets import histogram, storage
from compaction_assets.engine.machine import peak_memory_bytes
from compaction_assets.errors import CommitOutcomeUnknownError, CompactionError, cleaning_up
from compaction_assets.model import (
    PartitionSize,
    Publication,
    RewrittenGroup,
    StagedRecord,
    Verdict,
)
from compaction_assets.report import CommitCost, PartitionReport, Report, Work, combine
from compaction_assets.staging import intents
from compaction_assets.staging.records import INTENT, TOMBSTONE, StagingArea


def commit(store: StagingArea, records: Sequence[StagedRecord]) -> Report:
    """Commit what can be. A record that conflicts is discarded, and reported, not raised.

    Records share a snapshot unless they differ in their tier, their commit batch, or in whether
    they change rows. The light tier goes last.
    If this raises, the uncommitted records stay staged and it can be called again.
    """
    alike = defaultdict(list)
    for record in records:
        rewrite = record.rewrite
        is_light = rewrite.tier == "light"
        alike[is_light, rewrite.changes_rows, 0 if is_light else rewrite.commit_batch].append(
            record
        )
    done = [_commit_alike(store, alike[key]) for key in sorted(alike)]
    # A commit may drop delete files in any partition, but only a record knows its "before".
    return combine(store.target.name, [*(own for own, _ in done), *(rest for _, rest in done)])


def _commit_alike(store: StagingArea, records: Sequence[StagedRecord]) -> tuple[Report, Report]:
    """The report of the records' groups, and that of the commit itself."""
    started = time.monotonic()
    target = store.target
    snapshot_id = secrets.randbits(63) or 1
    verdicts: dict[str, Verdict] = {}
    publication = Publication(verdicts={}, cost=CommitCost())
    try:
        objections = storage.concurrently(
            lambda record: intents.declare_intent(store, record, snapshot_id), records, limit=8
        )
        for record, objection in zip(records, list(objections), strict=True):
            if objection:
                refused = {rewritten.group.index: objection for rewritten in record.groups}
                verdict = target.landed(record) or Verdict(snapshot_id=None, conflicts=refused)
                verdicts[record.rewrite.id] = verdict
        if ready := [record for record in records if record.rewrite.id not in verdicts]:
            deadline = min(intents.deadline(record.rewrite) for record in ready)
            publication = target.publish(
                ready, snapshot_id, deadline, partial(intents.was_tried, store, snapshot_id)
            )
            verdicts.update(publication.verdicts)
    except CommitOutcomeUnknownError:
        raise
    except CompactionError:
        with cleaning_up():
            for record in records:
                intents.withdraw_intent(store, record.rewrite.id, snapshot_id)
        raise

    for record in records:
        verdict = verdicts[record.rewrite.id]
        with cleaning_up():
            if verdict.snapshot_id != snapshot_id:
                intents.withdraw_intent(store, record.rewrite.id, snapshot_id)
            _settle(store, record, verdict)
    # The first report gives the "before", and only the latest plan has seen every record's inputs.
    latest_first = sorted(records, key=lambda record: -record.rewrite.started_at)
    reports = [report_of(target.name, each, verdicts[each.rewrite.id]) for each in latest_first]
    overhead = Report(
        table=target.name,
        partitions=tuple(
            PartitionReport(key=key, files_before=0, bytes_before=0, work=work)
            for key, work in publication.delete_changes.items()
        ),
        commit=publication.cost,
        warnings=publication.warnings,
        seconds=time.monotonic() - started,
        peak_memory_bytes=peak_memory_bytes(),
    )
    return combine(target.name, reports), overhead


def discard(store: StagingArea, record: StagedRecord) -> bool:
    """Drop a record. Returns False if a commit has used its outputs, or still may."""
    done = intents.discard(store, record.rewrite, [output.location for output in record.outputs])
    verdict = store.target.landed(record)
    if verdict and not done:
        _settle(store, record, verdict, {TOMBSTONE})
    return done and verdict is None


def _settle(
    store: StagingArea, record: StagedRecord, verdict: Verdict, own_files: Collection[str] = ()
) -> None:
    if not verdict.conflicts:
        intents.forget(store, record.rewrite.id, {f"{INTENT}{verdict.snapshot_id}", *own_files})
        return
    unused = [
        output.location
        for rewritten in record.groups
        if rewritten.group.index in verdict.conflicts
        for output in rewritten.outputs
    ]
    intents.discard(store, record.rewrite, unused, landed_intent=verdict.snapshot_id)


def report_of(table: str, record: StagedRecord, verdict: Verdict) -> Report:
    partitions = []
    for rewritten in record.groups:
        conflict = verdict.conflicts.get(rewritten.group.index)
        for key, work in _work_by_partition(rewritten, has_landed=not conflict):
            before = record.rewrite.partitions.get(key, PartitionSize(files=0, size_bytes=0))
            partitions.append(
                PartitionReport(
                    key=key,
                    files_before=before.files,
                    bytes_before=before.size_bytes,
                    sizes=before.sizes,
                    delete_files_before=before.delete_files,
                    work=Work() if conflict else work,
                    snapshot_id=None if conflict else verdict.snapshot_id,
                    conflict=conflict,
                )
            )
    landed_in = () if verdict.snapshot_id is None else (verdict.snapshot_id,)
    by_group = Report(table=table, partitions=tuple(partitions), snapshot_ids=landed_in)
    return combine(table, [by_group])


def _work_by_partition(
    rewritten: RewrittenGroup, *, has_landed: bool
) -> Iterator[tuple[str, Work]]:
    group, work = rewritten.group, rewritten.work
    if not group.moved_from:
        yield group.partition, work
        return
    files: dict[str, Any] = {"files_removed": 0, "files_added": 0, "size_changes": ()}
    yield group.partition, replace(work, bytes_removed=0, bytes_added=0, **files)
    for key, old in group.moved_from.items():
        sizes = histogram.minus((), old.sizes)
        yield key, Work(files_removed=old.files, bytes_removed=old.size_bytes, size_changes=sizes)
    for new in rewritten.outputs if has_landed else ():
        sizes = histogram.of([new.size_bytes])
        yield (
            new.moved_to or "",
            Work(files_added=1, bytes_added=new.size_bytes, size_changes=sizes),
        )
