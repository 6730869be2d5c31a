"""Send a snapshot until it lands or cannot, and delete only the files that no attempt can use."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass

from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadataV3
from pyiceberg.table.snapshots import Operation, Snapshot

from compaction_assets.errors import CommitOutcomeUnknownError, CompactionError, describe
from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.catalog.handle import TableHandle, last_sequence_number
from compaction_assets.iceberg.catalog.sending import Backoff, Failure, outdated_metadata, send
from compaction_assets.iceberg.commits import history
from compaction_assets.iceberg.commits.new_manifests import NewManifests
from compaction_assets.iceberg.commits.summary import summarize
from compaction_assets.iceberg.manifests.entries import DATA, Entry
from compaction_assets.iceberg.manifests.list_checks import read_checked_list
from compaction_assets.iceberg.manifests.manifest_list import Manifest, write_manifest_list
from compaction_assets.iceberg.manifests.manifest_writer import WrittenManifest
from compaction_assets.iceberg.partitions import partitionings
from compaction_assets.iceberg.statistics.carrying import carried_statistics
from compaction_assets.report import CommitCost

logger = logging.getLogger(__name__)


class HeadList:
    """The manifest list that one attempt builds on."""

    def __init__(self, table: TableHandle, snapshot: Snapshot) -> None:
        self.snapshot, self.specs = snapshot, partitionings(table.metadata)
        self.rows = read_checked_list(table.io, snapshot.manifest_list, self.specs)
        self.live = [(row.digest, row) for row in self.rows if row.may_have_live_entries]
        has_numbers = table.metadata.format_version > 1
        self.next_sequence_number = last_sequence_number(table.metadata) + 1 if has_numbers else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    written: Sequence[WrittenManifest]
    replaced: Set[str]
    """The digests of the manifests that those stand in for."""
    added: Sequence[Entry] = ()
    removed: Sequence[Entry] = ()
    operation: Operation = Operation.REPLACE


@dataclass(frozen=True, slots=True)
class Proposal:
    snapshot: Snapshot
    own_files: Sequence[str]
    """The files that this commit wrote and the snapshot uses."""


class SnapshotProducer(ABC):
    _if_refused = "The table is unchanged."

    def __init__(
        self, table: TableHandle, snapshot_id: int, bases: Sequence[payloads.SharedPayload] = ()
    ) -> None:
        self._table, self._snapshot_id, self._last_seen = table, snapshot_id, bases
        self._new_manifests = NewManifests(
            table.io, snapshot_id, purges=any(base.purges for base in bases)
        )
        self._retry = Backoff.of(table.metadata.properties, "commit.retry", 4, 100)
        self._status_check = Backoff.of(table.metadata.properties, "commit.status-check", 3, 1000)
        self._attempts = self._manifests_reused = 0
        self._revalidated_after: dict[str, None] = {}
        self._rejected: list[Proposal] = []
        self._outputs_in_doubt = False
        self._still_exists = True

    @abstractmethod
    def _prepare(self) -> Proposal | None:
        """A snapshot over the present head, or None if there is nothing to commit."""

    def _before_sending(self) -> None:  # noqa: B027
        """May raise, to stop."""

    def settle(self) -> CommitCost:
        try:
            self._try_until_settled()
        finally:
            try:
                self._new_manifests.delete_unused()
            except CompactionError as error:
                logger.warning(
                    "Unused metadata files are left for remove_orphans to delete. %s", error
                )
        return CommitCost(
            attempts=self._attempts,
            manifests_read=self._new_manifests.manifests_read,
            manifests_written=self._new_manifests.manifests_written,
            manifests_reused=self._manifests_reused,
            left_fast_path=tuple(self._revalidated_after),
        )

    def _try_until_settled(self) -> None:
        waits = self._retry.waits()
        give_up_at = time.time() + self._retry.total_seconds
        self._still_exists = self._table.reload()
        while proposal := self._prepare():
            self._before_sending()
            self._attempts += 1
            sent_over = self._table.table
            # Where a request was sent twice, its first copy may land after the second's rejection.
            for sent in (*self._rejected, proposal):
                self._new_manifests.keep(sent.own_files)
            statistics = carried_statistics(sent_over.metadata, proposal.snapshot)
            answer = send(sent_over, self._table.branch, proposal.snapshot, *statistics)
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
                raise answer.as_error(
                    self._table.name, self._attempts, self._if_refused
                ) from answer.error

    def _start_attempt(self, snapshot: Snapshot) -> HeadList:
        table, head = self._table, HeadList(self._table, snapshot)
        for before in self._last_seen:
            changes = history.beyond_appends(before, table, head.live)
            self._revalidated_after |= dict.fromkeys(changes)
        now = payloads.SharedPayload(
            format_version=table.metadata.format_version,
            base_snapshot_id=snapshot.snapshot_id,
            last_sequence_number=last_sequence_number(table.metadata),
            manifests=frozenset(digest for digest, _ in head.live),
            entries=(),
        )
        self._last_seen = [now]
        self._new_manifests.start_attempt(table.metadata, head.specs)
        return head

    def _propose(
        self, head: HeadList, change: Change, left_out: Mapping[str, Collection[int]]
    ) -> Proposal:
        """Write the manifest list, and give the snapshot that has it."""
        metadata, parent = self._table.metadata, head.snapshot
        sequence_number = head.next_sequence_number
        ours = [manifest.listed_at(sequence_number) for manifest in change.written]
        kept = [row for digest, row in head.live if digest not in change.replaced]
        self._manifests_reused = len(kept)
        counts = {"created": len(ours), "kept": len(kept), "replaced": len(change.replaced)}
        summary = summarize(
            parent, change.added, change.removed, counts, left_out, change.operation
        )
        location = self._new_manifests.list_location(self._attempts + 1)
        header = {
            "snapshot-id": str(self._snapshot_id),
            "parent-snapshot-id": str(parent.snapshot_id),
            "format-version": str(metadata.format_version),
        }
        if metadata.format_version > 1:
            kept = self._new_manifests.completed(kept)
            header["sequence-number"] = str(sequence_number)
        rows, row_ids = [*ours, *kept], {}
        if isinstance(metadata, TableMetadataV3):
            first_row_id = metadata.next_row_id or 0
            rows, next_row_id = _with_row_ids(rows, first_row_id)
            row_ids = {"first_row_id": first_row_id, "added_rows": next_row_id - first_row_id}
            header["first-row-id"] = str(first_row_id)
        write_manifest_list(self._table.io, location, rows, header)
        snapshot = Snapshot(
            snapshot_id=self._snapshot_id,
            parent_snapshot_id=parent.snapshot_id,
            sequence_number=sequence_number,
            # Java cannot load a table whose log runs backwards, as it would after a fast clock.
            timestamp_ms=max(int(time.time() * 1000), metadata.last_updated_ms),
            manifest_list=location,
            summary=summary,
            schema_id=metadata.current_schema_id,
            **row_ids,
        )
        deletes = (entry.location for entry in change.added if entry.content != DATA)
        return Proposal(snapshot, [location, *(row.manifest_path for row in ours), *deletes])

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
                self._new_manifests.track(*rejected.own_files)
        else:
            # This rewrite may have landed, here or in another process, and expired with its files.
            self._rejected.clear()
            self._new_manifests.forget()
            self._outputs_in_doubt = True

    def _tidy_up(self, last: Proposal, landed_list: str, sent_over: Table) -> None:
        """Give up the files that only losing attempts use, and those that left the metadata log."""
        by_list = {sent.snapshot.manifest_list: sent for sent in (*self._rejected, last)}
        if landed_list in by_list:
            for sent in by_list.values():
                self._new_manifests.track(*sent.own_files)
            self._new_manifests.keep(by_list[landed_list].own_files)
        outdated = outdated_metadata(self._table.io, sent_over.metadata, self._table.metadata)
        self._new_manifests.track(*outdated)


def _with_row_ids(rows: Sequence[Manifest], next_row_id: int) -> tuple[list[Manifest], int]:
    """Give each data manifest that has no range of row ids one, older manifests too."""
    numbered = []
    for row in rows:
        if not row.holds_deletes and row.first_row_id is None:
            row = row._replace(first_row_id=next_row_id)
            next_row_id += (row.added_rows_count or 0) + (row.existing_rows_count or 0)
        numbered.append(row)
    return numbered, next_row_id
