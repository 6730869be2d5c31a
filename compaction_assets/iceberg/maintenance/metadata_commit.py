"""Commit a change that makes no snapshot, and does no harm if it is sent twice."""

import time
from collections.abc import Callable, Sequence

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.table.update import AssertTableUUID, TableRequirement, TableUpdate

from compaction_assets import storage
from compaction_assets.errors import CommitConflictError, CommitOutcomeUnknownError, describe
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.catalog.sending import (
    Backoff,
    Failure,
    outdated_metadata,
    send_updates,
)
from compaction_assets.iceberg.compat.updates import RemoveSnapshots

Change = tuple[Sequence[TableRequirement], Sequence[TableUpdate]]


def commit_metadata(table: TableHandle, change_now: Callable[[], Change | None]) -> None:
    """`change_now` is asked for each attempt, and gives None if nothing is left to do."""
    waits, attempts = Backoff.of(table.metadata.properties, "commit.retry", 4, 100).waits(), 0
    while True:
        if not table.reload():
            raise CommitConflictError(f"{table.name} was dropped or replaced.")
        if not (change := change_now()):
            return
        (requirements, updates), before = change, table.metadata
        if isinstance(table.table.catalog, MetastoreCatalog):
            # It removes nothing, but lets such a catalog write version 3.
            updates = [*updates, RemoveSnapshots(snapshot_ids=[])]
        attempts += 1
        answer = send_updates(
            table.table, [AssertTableUUID(uuid=table.uuid), *requirements], updates
        )
        if not isinstance(answer, Failure):
            table.committed(answer.metadata, answer.metadata_location)
            storage.delete_all(table.io, outdated_metadata(table.io, before, table.metadata))
            return
        if (wait := next(waits, None)) is not None and (answer.lost_a_race or answer.is_unknown):
            time.sleep(wait)
        elif answer.is_unknown:
            raise CommitOutcomeUnknownError(
                f"The change to {table.name} may yet land: the catalog said "
                f"{describe(answer.error)!r}. Run it again."
            ) from answer.error
        else:
            raise answer.as_error(table.name, attempts, "Its rows are unchanged.") from answer.error
