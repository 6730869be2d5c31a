"""Send a snapshot until it lands or cannot, and delete only the files that no attempt can use."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from compaction_assets.errors import CommitOutcomeUnknownError, CompactionError, describe
from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.catalog.handle import TableHandle, last_sequence_number
from compaction_assets.iceberg.catalog.sending import Backoff, Failure, outdated_metadata, send
from compaction_assets.iceberg.commits import history
from compaction_assets.iceberg.commits.new_manifests import Drafts
from compaction_assets.iceberg.commits.proposal import Proposal
from compaction_assets.iceberg.manifests.manifest_list import Manifest
from compaction_assets.report import CommitCost

logger = logging.getLogger(__name__)


class Attempts(ABC):
    _if_refused = "The table is unchanged."

    def __init__(
        self, table: TableHandle, snapshot_id: int, bases: Sequence[payloads.SharedPayload] = ()
    ) -> None:
        self._table, self._snapshot_id, self._last_seen = table, snapshot_id, bases
        self._drafts = Drafts(table.io, snapshot_id)
        self._retry = Backoff.of(table.metadata.properties, "commit.retry", 4, 100)
        self._status_check = Backoff.of(table.metadata.properties, "commit.status-check", 3, 1000)
        self._attempts = self._manifests_reused = 0
        self._detours: dict[str, None] = {}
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
                self._drafts.delete_unused()
            except CompactionError as error:
                logger.warning("Some unused metadata files are left as orphans. %s", error)
        return CommitCost(
            attempts=self._attempts,
            manifests_read=self._drafts.manifests_read,
            manifests_written=self._drafts.manifests_written,
            manifests_reused=self._manifests_reused,
            left_fast_path=tuple(self._detours),
        )

    def _try_until_settled(self) -> None:
        waits = self._retry.waits()
        give_up_at = time.time() + self._retry.total_seconds
        self._still_exists = self._table.reload()
        while proposal := self._prepare():
            self._before_sending()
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
                raise answer.as_error(
                    self._table.name, self._attempts, self._if_refused
                ) from answer.error

    def _note_changes(self, listed: Sequence[tuple[str, Manifest]], head_id: int) -> None:
        metadata = self._table.metadata
        for before in self._last_seen:
            self._detours |= dict.fromkeys(history.beyond_appends(before, self._table, listed))
        now = payloads.SharedPayload(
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
        self._drafts.track(*outdated_metadata(sent_over.metadata, self._table.metadata))
