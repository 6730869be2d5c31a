"""Send one commit to the catalog, and tell a rejection from an answer that says nothing."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pyiceberg import exceptions
from pyiceberg.io import FileIO
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertCurrentSchemaId,
    AssertDefaultSpecId,
    AssertRefSnapshotId,
    AssertTableUUID,
    SetSnapshotRefUpdate,
    TableRequirement,
    TableUpdate,
)

from compaction_assets import storage
from compaction_assets.errors import (
    CommitConflictError,
    CompactionError,
    UnsupportedTableError,
    describe,
)
from compaction_assets.iceberg import properties
from compaction_assets.iceberg.catalog import calls, denials
from compaction_assets.iceberg.catalog.catalogs import load_table
from compaction_assets.iceberg.catalog.committable import refuse_uncommittable
from compaction_assets.iceberg.compat import WatchedCommit
from compaction_assets.storage.schemes import is_misread

_JITTER = 1.5
_VERSION = re.compile(r".*/(\d+)-[^/]+\.metadata\.json")

_REFUSALS = (
    exceptions.BadRequestError,
    exceptions.ForbiddenError,
    exceptions.UnauthorizedError,
    exceptions.AuthorizationExpiredError,
    exceptions.OAuthError,
    exceptions.NoSuchTableError,
    NotImplementedError,
    UnsupportedTableError,
)


@dataclass(frozen=True, slots=True)
class Failure:
    error: Exception
    was_denied: bool = False
    """By a catalog that writes the metadata file itself, or by the store that was to hold it."""

    @property
    def lost_a_race(self) -> bool:
        # Client-side catalogs say so with a plain ValueError when another branch got in first.
        stale = type(self.error) is ValueError and str(self.error).startswith("Cannot add ")
        races = (exceptions.CommitFailedException, exceptions.TooManyRequestsError)
        return stale or isinstance(self.error, races)

    @property
    def is_unknown(self) -> bool:
        """The request may have landed, or may yet. Any error that is not listed means that."""
        return not (self.lost_a_race or self.was_denied or isinstance(self.error, _REFUSALS))

    def as_error(self, table: str, attempts: int, state: str) -> CompactionError:
        """For giving up after a certain rejection."""
        if isinstance(self.error, UnsupportedTableError):
            return self.error
        if self.lost_a_race:
            cause = "Other writers got ahead of all"
            if isinstance(self.error, exceptions.TooManyRequestsError):
                cause = "The catalog throttled the last of"
            return CommitConflictError(
                f"{cause} {attempts} attempts to commit to {table}. {state} Run again, or raise "
                "the table property commit.retry.num-retries."
            )
        return CompactionError(
            f"The catalog refused the commit to {table}: {describe(self.error)}. "
            f"{state} Check that you may write to the table."
        )


def send(
    table: Table, branch: str, snapshot: Snapshot, *more: TableUpdate
) -> CommitTableResponse | Failure:
    ref = table.metadata.refs[branch]
    requirements = (
        AssertTableUUID(uuid=table.metadata.table_uuid),
        AssertRefSnapshotId(ref=branch, snapshot_id=snapshot.parent_snapshot_id),
        # The snapshot may be the first to use them, and what is unused can be removed.
        AssertDefaultSpecId(default_spec_id=table.metadata.default_spec_id),
        AssertCurrentSchemaId(current_schema_id=table.metadata.current_schema_id),
    )
    updates = (
        _adding(snapshot, table.format_version),
        # This replaces the whole ref, so its retention has to be repeated.
        SetSnapshotRefUpdate(
            ref_name=branch,
            type=SnapshotRefType.BRANCH,
            snapshot_id=snapshot.snapshot_id,
            max_ref_age_ms=ref.max_ref_age_ms,
            max_snapshot_age_ms=ref.max_snapshot_age_ms,
            min_snapshots_to_keep=ref.min_snapshots_to_keep,
        ),
    )
    return send_updates(table, requirements, (*updates, *more))


def _adding(snapshot: Snapshot, format_version: int) -> AddSnapshotUpdate:
    if format_version < 3:
        return AddSnapshotUpdate(snapshot=snapshot)
    # Imported late, since building its models takes as long as a small commit.
    from compaction_assets.iceberg.compat.updates import AddV3Snapshot

    return AddV3Snapshot(snapshot=snapshot)


def send_updates(
    table: Table, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]
) -> CommitTableResponse | Failure:
    watched = WatchedCommit(table.catalog)
    try:
        # Here too, for maintenance and for a rewrite that was staged while locks were on.
        refuse_uncommittable(table)
        request = table, tuple(requirements), tuple(updates)
        return calls.commit(table.catalog.properties, watched, *request)
    except Exception as error:
        is_early = error is watched.error_before_swap
        was_denied = denials.is_closed(error) if is_early else denials.is_refused_swap(error)
        is_rejected = was_denied or isinstance(error, exceptions.CommitFailedException)
        if is_rejected and watched.written_location and not is_early:
            _erase_if_lost(table, watched.written_location, was_denied)
        return Failure(error, was_denied)


def _erase_if_lost(table: Table, location: str, was_denied: bool) -> None:
    """pyiceberg leaves behind the metadata file of a commit that lost its swap."""
    # What cannot be erased now is an orphan like any other.
    with suppress(CompactionError):
        now = load_table(table.catalog, table.name())
        kept = {now.metadata_location, *(old.metadata_file for old in now.metadata.metadata_log)}
        # A success can come back as a conflict. The proof is another file with the same version.
        has_lost = location not in kept and _version(location) in set(map(_version, kept)) - {None}
        has_lost |= was_denied and now.metadata_location == table.metadata_location
        # Another table that has taken the name has the same version numbers.
        if has_lost and now.metadata.table_uuid == table.metadata.table_uuid:
            storage.delete(table.io, location)


def _version(location: str) -> int | None:
    return int(found[1]) if (found := _VERSION.fullmatch(location)) else None


def outdated_metadata(io: FileIO, before: TableMetadata, after: TableMetadata) -> set[str]:
    """The metadata files that a commit pushed out of the log, if the table wants them deleted."""
    wanted = properties.is_true(after.properties, "write.metadata.delete-after-commit.enabled")
    if not wanted or not properties.may_erase(after.properties):
        return set()
    logs = [{entry.metadata_file for entry in version.metadata_log} for version in (before, after)]
    return {location for location in logs[0] - logs[1] if not is_misread(io, location)}


@dataclass(frozen=True, slots=True)
class Backoff:
    retries: int
    first_wait_seconds: float
    longest_wait_seconds: float
    total_seconds: float

    @classmethod
    def of(
        cls, table_properties: Mapping[str, str], prefix: str, retries: int, first_wait_ms: int
    ) -> "Backoff":
        def setting(name: str, default: int) -> int:
            return properties.number(table_properties, f"{prefix}.{name}", default, least=0)

        return cls(
            setting("num-retries", retries),
            setting("min-wait-ms", first_wait_ms) / 1000,
            setting("max-wait-ms", 60_000) / 1000,
            setting("total-timeout-ms", 1_800_000) / 1000,
        )

    def waits(self) -> Iterator[float]:
        shortest = wait = min(self.first_wait_seconds, self.longest_wait_seconds)
        for _ in range(self.retries):
            # Jitter, at the cap too, keeps us out of step with a writer that commits on a timer.
            most = min(wait * _JITTER, self.longest_wait_seconds)
            yield random.uniform(max(most / _JITTER, shortest), most)
            wait = min(2 * wait, self.longest_wait_seconds)
