"""Expire snapshots, then erase the files that only they reach.

All metadata is read before the commit, and nothing is erased until the table is seen without the
snapshots. A run that is cut short leaves only orphans.
"""

import time
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import replace
from itertools import chain

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.io import FileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import (
    RemoveSnapshotRefUpdate,
    TableUpdate,
)

from compaction_assets import storage
from compaction_assets.errors import (
    CommitConflictError,
    CommitOutcomeUnknownError,
    CompactionError,
    InvalidPolicyError,
    describe,
)
from compaction_assets.iceberg import properties
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.catalog.sending import (
    Backoff,
    Failure,
    outdated_metadata,
    send_updates,
)
from compaction_assets.iceberg.compat.updates import RemoveSnapshots, same_refs
from compaction_assets.iceberg.maintenance import retention
from compaction_assets.iceberg.maintenance.cut_lists import Tallies
from compaction_assets.iceberg.maintenance.path_matching import KeySet, misread_among
from compaction_assets.iceberg.maintenance.reachable_files import ReachableFiles, Sized, statistics
from compaction_assets.iceberg.maintenance.retention import Expiring
from compaction_assets.iceberg.relative_paths import unsure_among
from compaction_assets.policy import Maintenance
from compaction_assets.report import Expired


class Expiry:
    def __init__(
        self,
        table: TableHandle,
        options: Maintenance,
        staged_ids: Callable[[], Container[str]],
        warnings: list[str],
    ) -> None:
        self._table, self._options, self._staged_ids = table, options, staged_ids
        self._warnings, self._now_ms = warnings, time.time() * 1000

    def run(self, *, dry_run: bool) -> Expired:
        table, planned = self._table, self._table.metadata
        keys = self._options.checkpoint_keys
        if slip := next(retention.misspelled_keys(planned, keys), None):
            raise InvalidPolicyError(
                f"checkpoint_keys has {slip[0]!r}, which no snapshot of {table.name} holds. Did "
                f"you mean {slip[1]!r}? Spell it that way, or name both. No snapshot was expired."
            )
        expiring = self._choose()
        if expiring.kept_for_checkpoints:
            advice = "leave out checkpoint_keys and " if keys else ""
            self._warnings.append(
                f"Snapshots kept so that a streaming writer finds its checkpoint: "
                f"{expiring.kept_for_checkpoints:,}. If none will resume, {advice}turn "
                "keep_checkpoints off."
            )
        for key in sorted(expiring.keys_not_found):
            self._warnings.append(
                f"No snapshot on a branch of {table.name} has {key!r} in its summary, so nothing "
                "is kept for it. Check its spelling in checkpoint_keys."
            )
        for unknown in sorted(set(self._options.expire_snapshot_ids) - expiring.snapshot_ids):
            self._warnings.append(f"{table.name} has no snapshot {unknown}, or no longer has it.")
        if not expiring.snapshot_ids and not expiring.refs:
            return Expired(cutoff=expiring.cutoff, held_by=expiring.held_by)
        tallies: Tallies = {}
        kinds = self._candidates(expiring.snapshot_ids, tallies)
        needed = ReachableFiles(table.io, tallies)
        kinds = _without(kinds, needed.of(planned, expiring.snapshot_ids))
        unsure = misread_among(table.io, (at for at, _ in chain(*kinds)), self._warnings)
        unsure |= unsure_among(table.io, planned, chain(*kinds), self._warnings)
        kinds = [[file for file in files if file[0] not in unsure] for files in kinds]
        if dry_run:
            kinds.append(self._sized(_leaving_the_log(table.io, planned)))
        else:
            sent = self._commit(expiring)
            left = {snapshot.snapshot_id for snapshot in table.metadata.snapshots}
            refs = sent[0].metadata.refs.keys() - table.metadata.refs.keys() if sent else set()
            try:
                kinds = self._erase(kinds, needed, expiring, sent)
            except storage.StorageError as error:
                raise CompactionError(
                    f"{error} The snapshots of {table.name} have expired and the table is sound. "
                    "Run with remove_orphans to delete the files that are left."
                ) from error
            expiring = replace(
                expiring, snapshot_ids=expiring.snapshot_ids - left, refs=expiring.refs & refs
            )
        return Expired(
            snapshot_ids=tuple(
                s.snapshot_id for s in planned.snapshots if s.snapshot_id in expiring.snapshot_ids
            ),
            named_ids=tuple(sorted(expiring.snapshot_ids & set(self._options.expire_snapshot_ids))),
            refs=tuple(sorted(expiring.refs)),
            cutoff=expiring.cutoff,
            held_by=expiring.held_by,
            files=tuple(sorted(location for files in kinds for location, _ in files)),
            size_bytes=sum(size for files in kinds for _, size in files),
        )

    def _erase(
        self,
        kinds: list[list[Sized]],
        needed: ReachableFiles,
        planned: Expiring,
        sent_over: list[Table],
    ) -> list[list[Sized]]:
        table = self._table
        if sent_over:
            self._look_for_lost_refs(sent_over[0], planned)
        if not table.may_erase:
            return []
        # Snapshots that were spared or made meanwhile.
        kinds = _without(kinds, needed.of(table.metadata))
        if sent_over:
            outdated = outdated_metadata(table.io, sent_over[-1].metadata, table.metadata)
            kinds.append(self._sized(outdated))
        for files in kinds:
            storage.delete_all(table.io, (location for location, _ in files))
        return kinds

    def _sized(self, locations: Iterable[str]) -> list[Sized]:
        return list(storage.sizes_of(self._table.io, sorted(locations)).items())

    def _choose(self) -> Expiring:
        metadata = self._table.metadata
        return retention.choose(metadata, self._options, self._staged_ids(), self._now_ms)

    def _candidates(self, gone: Collection[int], tallies: Tallies) -> list[list[Sized]]:
        """Their reachable files, less the manifests that others share, in the order to erase."""
        metadata, reachable = self._table.metadata, ReachableFiles(self._table.io, tallies)
        # The lists that stay are checked next, when what they need is taken from the candidates.
        staying = (s for s in metadata.snapshots if s.snapshot_id not in gone)
        reachable.listed(metadata, staying, missing_ok=True)
        # A snapshot that has lost files must not keep all others from expiring for ever.
        lists, manifests = reachable.listed(
            metadata, (s for s in metadata.snapshots if s.snapshot_id in gone), missing_ok=True
        )
        try:
            files = list(dict(reachable.files_in(manifests)).items())
        except storage.MissingFileError:
            existing = storage.sizes_of(self._table.io, [row.manifest_path for row in manifests])
            manifests = [row for row in manifests if row.manifest_path in existing]
            files = list(dict(reachable.files_in(manifests)).items())
        return [
            files,
            [(manifest.manifest_path, manifest.manifest_length) for manifest in manifests],
            [*lists, *dict(statistics(metadata)).items()],
        ]

    def _commit(self, planned: Expiring) -> list[Table]:
        """Returns the version that each attempt was sent over."""
        table = self._table
        waits = Backoff.of(table.metadata.properties, "commit.retry", 4, 100).waits()
        attempts, failure = 0, None
        sent: list[Table] = []
        while True:
            if not table.reload():
                raise CommitConflictError(
                    f"{table.name} was dropped or replaced. Nothing was erased."
                )
            now = self._choose()
            snapshot_ids, refs = now.snapshot_ids & planned.snapshot_ids, now.refs & planned.refs
            # A ref that was not planned to go still needs its snapshot.
            snapshot_ids -= {r.snapshot_id for n, r in table.metadata.refs.items() if n not in refs}
            if not (snapshot_ids or refs) or not table.may_erase:
                break
            if failure:
                wait = next(waits, None)
                if wait is None or not (failure.lost_a_race or failure.is_unknown):
                    raise self._gave_up(failure, attempts) from failure.error
                time.sleep(wait)
                failure = None
                continue
            attempts += 1
            sent.append(table.table)
            answer = _send(table.table, snapshot_ids, refs)
            if not isinstance(answer, Failure):
                table.committed(answer.metadata, answer.metadata_location)
                break
            failure = answer
        return sent

    def _look_for_lost_refs(self, sent_over: Table, planned: Expiring) -> None:
        """A server silently drops a ref that was put on an expiring snapshot just before."""
        table = self._table
        if isinstance(table.table.catalog, MetastoreCatalog):
            return
        log = [entry.metadata_file for entry in table.metadata.metadata_log]
        is_covered = not log or sent_over.metadata_location in (*log, table.table.metadata_location)
        if sent_over.metadata_location in log:
            log = log[log.index(sent_over.metadata_location) + 1 :]
        left = {snapshot.snapshot_id for snapshot in table.metadata.snapshots}
        gone = planned.snapshot_ids - left
        for location in log:
            between = _metadata_at(table.io, location)
            if between.last_updated_ms < sent_over.metadata.last_updated_ms:
                continue
            is_covered = is_covered or any(s.snapshot_id in gone for s in between.snapshots)
            for name, ref in between.refs.items():
                is_gone = name not in table.metadata.refs and name not in planned.refs
                if is_gone and ref.snapshot_id not in left:
                    raise CommitConflictError(
                        f"The tag or branch {name!r} of {table.name} was made while its snapshot "
                        f"{ref.snapshot_id} was expiring, and the catalog dropped both. No file "
                        f"was erased. To get its rows back, read the metadata file {location} "
                        "before you run with remove_orphans."
                    )
        if gone and not is_covered:
            raise CommitConflictError(
                f"Snapshots of {table.name} have expired, but its metadata log is too short to "
                "show that no new tag or branch was lost with them. No file was erased. If none is "
                "missing, run with remove_orphans to delete their files."
            )

    def _gave_up(self, failure: Failure, attempts: int) -> CompactionError:
        if failure.is_unknown:
            return CommitOutcomeUnknownError(
                f"The expiry of {self._table.name} may yet land: the catalog said "
                f"{describe(failure.error)!r}. No file was erased. Run it again."
            )
        return failure.as_error(self._table.name, attempts, "No file was erased.")


def _metadata_at(io: FileIO, location: str) -> TableMetadata:
    return storage.request(
        io, location, "read", lambda: FromInputFile.table_metadata(io.new_input(location))
    )


def _send(
    table: Table, snapshot_ids: Collection[int], refs: Collection[str]
) -> CommitTableResponse | Failure:
    requirements, ids = same_refs(table.metadata), sorted(snapshot_ids)
    # Servers before Iceberg 1.9 take one snapshot in each update.
    is_client_side = isinstance(table.catalog, MetastoreCatalog)
    shares = [ids] if is_client_side or not ids else [[snapshot_id] for snapshot_id in ids]
    updates: list[TableUpdate] = [
        *(RemoveSnapshotRefUpdate(ref_name=name) for name in sorted(refs)),
        *(RemoveSnapshots(snapshot_ids=share) for share in shares if share or is_client_side),
    ]
    return send_updates(table, requirements, updates)


def _leaving_the_log(io: FileIO, metadata: TableMetadata) -> set[str]:
    """The metadata files that one more commit would have deleted."""
    most = properties.number(
        metadata.properties, "write.metadata.previous-versions-max", 100, least=0
    )
    staying = metadata.metadata_log[max(len(metadata.metadata_log) + 1 - max(most, 1), 0) :]
    return outdated_metadata(io, metadata, metadata.model_copy(update={"metadata_log": staying}))


def _without(kinds: list[list[Sized]], needed: Iterable[str]) -> list[list[Sized]]:
    kept = KeySet(needed)
    return [[file for file in files if file[0] not in kept] for files in kinds]
