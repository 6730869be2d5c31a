"""Commit staged records as one snapshot, trying again while other writers win the race.

Every attempt is validated in full, from what is already known plus the manifests that are new.
After appends, a retry therefore reloads the metadata, reads one list and the appended manifests,
and writes one list. No input is ever erased: older snapshots still need them.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from compaction_assets import storage
from compaction_assets.errors import CommitConflictError
from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.commits import history, light_snapshot, validation
from compaction_assets.iceberg.commits.conversion import Conversion, Reread
from compaction_assets.iceberg.commits.head import HeadReader, HeadView, Staged
from compaction_assets.iceberg.commits.proposal import Accepted, swap_files
from compaction_assets.iceberg.commits.snapshot_producer import (
    Change,
    HeadList,
    Proposal,
    SnapshotProducer,
)
from compaction_assets.iceberg.commits.summary import committed_rewrites
from compaction_assets.iceberg.deletes.ages import DeleteAges
from compaction_assets.iceberg.manifests.entries import DATA, Entry, PartitionId
from compaction_assets.iceberg.old_specs import newest_delete_in_old_spec
from compaction_assets.model import Publication, StagedRecord, Verdict
from compaction_assets.report import CommitCost, Work

_STILL_NEEDED = "its equality deletes also apply to a data file that was not read"


class Commit(SnapshotProducer):
    _if_refused = (
        "The table is unchanged, and the rewrite stays staged for the next run, "
        "unless it was staged in memory."
    )

    def __init__(
        self,
        table: TableHandle,
        records: Sequence[StagedRecord],
        snapshot_id: int,
        deadline: float,
        was_tried: Callable[[str], bool],
        stop_if_paused: Callable[[], None],
    ) -> None:
        self._stop_if_paused = stop_if_paused
        met = (payloads.warning_in(o.payload) for record in records for o in record.outputs)
        # One example is enough, where each of a thousand file groups may have its own.
        self._warnings = tuple(islice(filter(None, met), 1))
        self._records = [Staged(record) for record in {r.rewrite.id: r for r in records}.values()]
        self._reader = HeadReader(table.io, self._records)
        super().__init__(table, snapshot_id, [record.base for record in self._records])
        self._deadline, self._was_tried = deadline, was_tried
        self._verdicts: dict[str, Verdict] = {}
        self._unsafe: dict[str, str] = {}
        self._reread: Reread = {}
        self._delete_changes: dict[str, Work] = {}

    def run(self) -> Publication:
        cost = self.settle() + CommitCost(manifests_read=self._reader.manifests_read)
        has_landed = any(v.snapshot_id == self._snapshot_id for v in self._verdicts.values())
        changes = self._delete_changes if has_landed else {}
        return Publication(
            verdicts=self._verdicts, cost=cost, delete_changes=changes, warnings=self._warnings
        )

    def _before_sending(self) -> None:
        self._stop_if_paused()
        if time.time() > self._deadline:
            raise CommitConflictError(
                f"The rewrite of {self._table.name} is too old to commit: its new files may be "
                "cleaned up at any time. The table is unchanged; run the compaction again."
            )

    def _prepare(self) -> Proposal | None:
        """Judge every record against the head, and build a snapshot if any of it may commit."""
        table, head = self._table, self._table.head
        landed = committed_rewrites(table.metadata)
        self._verdicts = {r.id: landed[r.id] for r in self._records if r.id in landed}
        records = [record for record in self._records if record.id not in self._verdicts]
        if not records:
            return None
        if not self._still_exists or head is None:
            gone = f"the branch {table.branch!r}" if self._still_exists else "the table"
            for record in records:
                self._verdicts[record.id] = _refused(record, f"{gone} was dropped or replaced")
            return None

        listed = self._start_attempt(head)
        views = self._reader.views(listed.live, listed.specs)
        is_light = records[0].record.rewrite.tier == "light"
        change = (self._convert if is_light else self._swap)(records, views, listed)
        self._outputs_in_doubt = False
        if not change:
            return None
        self._delete_changes = _delete_changes(change, listed)
        left_out = {
            rewrite_id: list(verdict.conflicts)
            for rewrite_id, verdict in self._verdicts.items()
            if verdict.snapshot_id == self._snapshot_id
        }
        return self._propose(listed, change, left_out)

    def _swap(
        self, records: Sequence[Staged], views: Mapping[str, HeadView], listed: HeadList
    ) -> Change | None:
        accepted: list[Accepted] = []
        taken: set[str] = set()
        stale = None
        if any(record.record.rewrite.repartitions for record in records):
            # Another compaction may have taken such a writer's deletes out of the head again.
            table, live = self._table, [row for _, row in listed.live]
            stale = newest_delete_in_old_spec(
                table.io, table.metadata, listed.specs, listed.snapshot, live
            )
        batches: dict[object, list[Staged]] = defaultdict(list)
        for record in records:
            rewrite = record.record.rewrite
            batches[rewrite.batch_id if rewrite.all_or_nothing else rewrite.id].append(record)
        for parts in batches.values():
            accepted += self._judge_together(parts, views, taken, stale)
        ages = DeleteAges(self._table.metadata)
        return swap_files(accepted, listed, self._new_manifests, ages) if accepted else None

    def _convert(
        self, records: Sequence[Staged], views: Mapping[str, HeadView], listed: HeadList
    ) -> Change | None:
        owners = {
            Conversion(group, views[record.id], self._table.metadata): record.id
            for record in records
            for group in record.groups
        }
        conflicts: dict[Conversion, str] = {}
        taken: set[str] = set()
        for conversion in owners:
            files = {file.location for file in conversion.files}
            if conflict := conversion.conflict():
                conflicts[conversion] = conflict
            elif not taken.isdisjoint(files):
                conflicts[conversion] = "another staged rewrite replaces the same delete files"
            else:
                taken |= files
        replaced = light_snapshot.equalities_replaced(
            [c for c in owners if c not in conflicts], listed
        )
        for conversion in owners:
            if conversion.equalities and replaced.isdisjoint(conversion.equalities):
                conflicts.setdefault(conversion, _STILL_NEEDED)
        accepted = [conversion for conversion in owners if conversion not in conflicts]
        change = light_snapshot.replace_deletes(
            self._table.io, accepted, replaced, listed, self._new_manifests, self._reread
        )
        landing = {owners[conversion] for conversion in accepted if change}
        for record in records:
            self._verdicts[record.id] = Verdict(
                snapshot_id=self._snapshot_id if record.id in landing else None,
                conflicts={
                    c.group.index: why for c, why in conflicts.items() if owners[c] == record.id
                },
            )
        return change

    def _judge_together(
        self,
        parts: Sequence[Staged],
        views: Mapping[str, HeadView],
        taken: set[str],
        stale: Entry | None,
    ) -> list[Accepted]:
        """A conflict in one part of an all-or-nothing rewrite drops its other parts too."""
        claimed = set(taken)
        judged = {part.id: self._judge(part, views[part.id], claimed, stale) for part in parts}
        reasons = [why for part in parts for why in self._verdicts[part.id].conflicts.values()]
        if len(parts) > 1 and reasons:
            for part in (part for part in parts if judged[part.id]):
                self._verdicts[part.id] = _refused(part, reasons[0])
            return []
        taken |= claimed
        return [group for groups in judged.values() for group in groups]

    def _judge(
        self, record: Staged, head: HeadView, taken: set[str], stale: Entry | None
    ) -> list[Accepted]:
        landed = {group.index: validation.landed_in(group, head) for group in record.groups}
        if earlier := next(filter(None, landed.values()), None):
            # It was committed before, by a snapshot that has expired since.
            rest = [] if record.record.rewrite.all_or_nothing else landed
            reason = "an earlier commit of this rewrite left it out"
            conflicts = {index: reason for index in rest if not landed[index]}
            self._verdicts[record.id] = Verdict(snapshot_id=earlier, conflicts=conflicts)
            return []

        self._look_for_unsafe_outputs(record)
        conflicts, late_rows = {}, {}
        for group in record.groups:
            judgement = validation.judge(group, head, self._table.metadata)
            conflict, late_rows[group] = judgement.conflict, judgement.late_rows
            if not conflict and stale and group.payload.new_spec:
                conflict = f"a writer sent the equality deletes {stale.location} in an old spec"
            if not conflict and not taken.isdisjoint(group.rewritten.group.locations):
                conflict = "another staged rewrite replaces the same files"
            for output in group.rewritten.outputs:
                if not conflict and output.location in self._unsafe:
                    conflict = f"its output {output.location} {self._unsafe[output.location]}"
            if conflict:
                conflicts[group.index] = conflict
        if conflicts and record.record.rewrite.all_or_nothing:
            conflicts = {**_refused(record, next(iter(conflicts.values()))).conflicts, **conflicts}
        groups = [group for group in record.groups if group.index not in conflicts]
        snapshot_id = self._snapshot_id if groups else None
        self._verdicts[record.id] = Verdict(snapshot_id=snapshot_id, conflicts=conflicts)
        taken.update(location for group in groups for location in group.rewritten.group.locations)
        return [Accepted(group, head, late_rows[group]) for group in groups]

    def _look_for_unsafe_outputs(self, record: Staged) -> None:
        """Find outputs that expiry has erased, or may: those of a commit that was rolled back."""
        table, base = self._table, record.base
        if self._attempts:
            in_doubt = self._outputs_in_doubt
        else:
            in_doubt = base.format_version == 1 or not history.is_unbroken(base, table)
        if not in_doubt:
            return
        locations = [output.location for output in record.record.outputs]
        if history.has_side_lines(base, table) and not table.hides_snapshots:
            held = history.held_locations(table, base, locations)
            self._unsafe |= dict.fromkeys(held, "belongs to a commit that was rolled back")
        missing = set(locations) - storage.sizes_of(table.io, locations).keys()
        self._unsafe |= dict.fromkeys(missing, "is gone")
        # Expiry drops a snapshot first, and may erase its files at any time afterwards.
        if history.may_have_lost_snapshots(base, table.metadata) and self._was_tried(record.id):
            for location in locations:
                self._unsafe.setdefault(location, "may belong to a commit that has expired since")


def _refused(record: Staged, reason: str) -> Verdict:
    return Verdict(snapshot_id=None, conflicts={group.index: reason for group in record.groups})


def _delete_changes(change: Change, listed: HeadList) -> dict[str, Work]:
    added, removed, sizes = Counter[PartitionId](), Counter[PartitionId](), Counter[PartitionId]()
    removed.update(entry.partition_id for entry in change.removed if entry.content != DATA)
    for entry in (entry for entry in change.added if entry.content != DATA):
        added[entry.partition_id] += 1
        sizes[entry.partition_id] += entry.size_bytes
    by_key: dict[str, Work] = defaultdict(Work)
    for partition in added | removed:
        by_key[listed.specs[partition[0]].key(partition[1])] += Work(
            delete_files_removed=removed[partition],
            delete_files_added=added[partition],
            delete_bytes_added=sizes[partition],
        )
    return dict(by_key)
