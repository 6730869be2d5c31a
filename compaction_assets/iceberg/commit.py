"""Commit staged records as one `replace` snapshot, trying again while other writers win the race.

Every attempt is validated in full, from what is already known plus the manifests that are new.
After appends, a retry therefore reloads the metadata, reads one list and the appended manifests,
and writes one list. No input is ever erased: older snapshots still need them.
"""

import logging
import time
from collections.abc import Sequence

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from compaction_assets import storage
from compaction_assets.errors import (
    CommitConflictError,
    CommitOutcomeUnknownError,
    CompactionError,
    describe,
)
from compaction_assets.iceberg import history, notes, properties, validation
from compaction_assets.iceberg.drafts import Drafts
from compaction_assets.iceberg.handle import TableHandle, last_sequence_number
from compaction_assets.iceberg.head import HeadReader, HeadView, Staged
from compaction_assets.iceberg.manifest_list import Manifest, read_manifest_list
from compaction_assets.iceberg.partitions import partitionings
from compaction_assets.iceberg.proposal import Accepted, Proposal, propose
from compaction_assets.iceberg.sending import Backoff, Failure, send
from compaction_assets.iceberg.summary import committed_rewrites
from compaction_assets.report import CommitCost
from compaction_assets.target import Publication, StagedRecord, Verdict

logger = logging.getLogger(__name__)


class Commit:
    def __init__(
        self, table: TableHandle, records: Sequence[StagedRecord], snapshot_id: int, deadline: float
    ) -> None:
        self._table, self._snapshot_id = table, snapshot_id
        self._records = [Staged(record) for record in {r.rewrite.id: r for r in records}.values()]
        self._reader = HeadReader(table.io, self._records)
        self._drafts = Drafts(table.io, snapshot_id)
        self._retry = Backoff.of(table.metadata.properties, "commit.retry", 4, 100)
        self._status_check = Backoff.of(table.metadata.properties, "commit.status-check", 3, 1000)
        self._deadline = deadline
        self._last_seen = [record.base for record in self._records]
        self._verdicts: dict[str, Verdict] = {}
        self._attempts = self._manifests_reused = 0
        self._detours: dict[str, None] = {}
        self._spent: dict[str, str] = {}
        self._rejected: list[Proposal] = []
        self._outputs_in_doubt = False
        self._still_exists = True

    def run(self) -> Publication:
        try:
            self._try_until_settled()
        finally:
            try:
                self._drafts.delete_unused()
            except CompactionError as error:
                logger.warning("Some unused metadata files are left as orphans. %s", error)
        cost = CommitCost(
            attempts=self._attempts,
            manifests_read=self._reader.manifests_read + self._drafts.manifests_read,
            manifests_written=self._drafts.manifests_written,
            manifests_reused=self._manifests_reused,
            left_fast_path=tuple(self._detours),
        )
        return Publication(verdicts=self._verdicts, cost=cost)

    def _try_until_settled(self) -> None:
        waits = self._retry.waits()
        give_up_at = time.time() + self._retry.total_seconds
        self._still_exists = self._table.reload()
        while proposal := self._prepare():
            if time.time() > self._deadline:
                raise CommitConflictError(
                    f"A staged rewrite of {self._table.name} grew too old while it was being "
                    "committed. The table is unchanged; run the compaction again."
                )
            self._attempts += 1
            self._manifests_reused = proposal.manifests_reused
            sent_over = self._table.table
            # Where a request was sent twice, its first copy may land after the second's rejection.
            for sent in (*self._rejected, proposal):
                self._drafts.keep(sent.own_files)
            answer = send(sent_over, self._table.branch, proposal.snapshot)
            if not isinstance(answer, Failure):
                self._table.committed(answer.metadata, answer.metadata_location)
                self._tidy_up(proposal, proposal.snapshot.manifest_list, sent_over)
                return
            wait = next(waits, None) if time.time() < give_up_at else None
            if wait and answer.lost_a_race:
                time.sleep(wait)
            landed = self._landed_despite(answer)
            location = self._table.table.metadata_location
            if landed:
                self._table.committed(self._table.metadata, location)
                self._tidy_up(proposal, landed.manifest_list, sent_over)
                return
            self._take_back(proposal, sent_over)
            moved = not self._still_exists or location != sent_over.metadata_location
            if wait is None or not (answer.lost_a_race or moved):
                raise self._gave_up(answer) from answer.error

    def _prepare(self) -> Proposal | None:
        """Judge every record against the head, and build a snapshot if any group may commit."""
        table, head = self._table, self._table.head
        self._verdicts = committed_rewrites(table.metadata)
        self._verdicts = {
            r.id: self._verdicts[r.id] for r in self._records if r.id in self._verdicts
        }
        records = [record for record in self._records if record.id not in self._verdicts]
        if not records:
            return None
        if not self._still_exists or head is None:
            gone = f"the branch {table.branch!r}" if self._still_exists else "the table"
            for record in records:
                self._verdicts[record.id] = _refused(record, f"{gone} was dropped or replaced")
            return None

        rows = read_manifest_list(table.io, head.manifest_list)
        listed = [(row.digest, row) for row in rows if row.may_have_live_entries]
        self._note_changes(listed, head.snapshot_id)
        specs = partitionings(table.metadata)
        views = self._reader.views(listed, specs)
        accepted: list[Accepted] = []
        taken: set[str] = set()
        for record in records:
            accepted += self._judge(record, views[record.id], taken)
        self._outputs_in_doubt = False
        if not accepted:
            return None
        left_out = {
            rewrite_id: list(verdict.conflicts)
            for rewrite_id, verdict in self._verdicts.items()
            if verdict.snapshot_id == self._snapshot_id
        }
        return propose(
            table,
            specs,
            listed,
            accepted,
            left_out,
            self._drafts,
            snapshot_id=self._snapshot_id,
            attempt=self._attempts + 1,
        )

    def _judge(self, record: Staged, head: HeadView, taken: set[str]) -> list[Accepted]:
        landed = {group.index: validation.landed_in(group, head) for group in record.groups}
        if earlier := next(filter(None, landed.values()), None):
            # It was committed before, by a snapshot that has expired since.
            rest = [] if record.record.rewrite.all_or_nothing else landed
            conflicts = {index: "it was committed in part" for index in rest if not landed[index]}
            self._verdicts[record.id] = Verdict(snapshot_id=earlier, conflicts=conflicts)
            return []

        self._look_for_spent_outputs(record)
        conflicts, late_rows = {}, {}
        for group in record.groups:
            judgement = validation.judge(group, head, self._table.metadata)
            conflict, late_rows[group] = judgement.conflict, judgement.late_rows
            if not conflict and not taken.isdisjoint(group.rewritten.group.locations):
                conflict = "another staged rewrite replaces the same files"
            for output in group.rewritten.outputs:
                if not conflict and output.location in self._spent:
                    conflict = f"its output {output.location} {self._spent[output.location]}"
            if conflict:
                conflicts[group.index] = conflict
        if conflicts and record.record.rewrite.all_or_nothing:
            conflicts = {**_refused(record, next(iter(conflicts.values()))).conflicts, **conflicts}
        groups = [group for group in record.groups if group.index not in conflicts]
        snapshot_id = self._snapshot_id if groups else None
        self._verdicts[record.id] = Verdict(snapshot_id=snapshot_id, conflicts=conflicts)
        taken.update(location for group in groups for location in group.rewritten.group.locations)
        return [Accepted(group, head, late_rows[group]) for group in groups]

    def _look_for_spent_outputs(self, record: Staged) -> None:
        """Expiry erases the outputs of a commit that was rolled back, and may erase its witness."""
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
            self._spent |= dict.fromkeys(held, "belongs to a commit that was rolled back")
        sizes = storage.concurrently(
            lambda location: storage.size_of(table.io, location), locations
        )
        for location, size in zip(locations, sizes, strict=True):
            if size is None:
                self._spent[location] = "is gone"

    def _note_changes(self, listed: Sequence[tuple[str, Manifest]], head_id: int) -> None:
        metadata = self._table.metadata
        for before in self._last_seen:
            self._detours |= dict.fromkeys(history.beyond_appends(before, metadata, listed))
        now = notes.SharedNotes(
            format_version=metadata.format_version,
            base_snapshot_id=head_id,
            last_sequence_number=last_sequence_number(metadata),
            manifests=frozenset(digest for digest, _ in listed),
            entries=(),
        )
        self._last_seen = [now]

    def _landed_despite(self, failure: Failure) -> Snapshot | None:
        """Look for our snapshot: a client that resends a request turns success into a conflict."""
        give_up_at = time.time() + self._status_check.total_seconds
        for wait in (0, *self._status_check.waits()):
            if wait and time.time() + wait > give_up_at:
                break
            time.sleep(wait)
            try:
                self._still_exists = self._table.reload()
            except CompactionError:
                continue
            landed = self._table.metadata.snapshot_by_id(self._snapshot_id)
            if landed or not failure.is_unknown:
                return landed
        raise CommitOutcomeUnknownError(
            f"The commit to {self._table.name} may have landed, or may yet: the catalog said "
            f"{describe(failure.error)!r}. All new files were kept; do not delete them. Run the "
            f"commit again: it first looks for snapshot {self._snapshot_id}."
        ) from failure.error

    def _take_back(self, proposal: Proposal, sent_over: Table) -> None:
        table = self._table
        if (
            self._still_exists
            and history.is_unbroken(self._last_seen[0], table)
            and (
                sent_over.metadata.format_version > 1
                or history.only_gained_snapshots(sent_over, table.metadata)
            )
        ):
            self._rejected.append(proposal)
            for rejected in self._rejected:
                self._drafts.track(*rejected.own_files)
        else:
            # Our snapshot, or a twin's, may have landed and expired, and its files with it.
            self._rejected.clear()
            self._drafts.forget()
            self._outputs_in_doubt = True

    def _tidy_up(self, last: Proposal, landed_list: str, sent_over: Table) -> None:
        """Give up the files that only losing attempts use, and those that left the metadata log."""
        by_list = {sent.snapshot.manifest_list: sent for sent in (*self._rejected, last)}
        if landed_list in by_list:
            for sent in by_list.values():
                self._drafts.track(*sent.own_files)
            self._drafts.keep(by_list[landed_list].own_files)
        metadata = self._table.metadata
        if properties.is_true(metadata.properties, "write.metadata.delete-after-commit.enabled"):
            before = {entry.metadata_file for entry in sent_over.metadata.metadata_log}
            self._drafts.track(*before - {entry.metadata_file for entry in metadata.metadata_log})

    def _gave_up(self, failure: Failure) -> CompactionError:
        state = "The table is unchanged, and the rewrite stays staged for the next run."
        if failure.lost_a_race:
            return CommitConflictError(
                f"Other writers got ahead of all {self._attempts} attempts to commit to "
                f"{self._table.name}. {state} Raising commit.retry.num-retries would help."
            )
        return CompactionError(
            f"The catalog refused the commit to {self._table.name}: {describe(failure.error)}. "
            f"{state} Check that you may write to the table."
        )


def _refused(record: Staged, reason: str) -> Verdict:
    return Verdict(snapshot_id=None, conflicts={group.index: reason for group in record.groups})
