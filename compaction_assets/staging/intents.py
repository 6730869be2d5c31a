"""Who may commit a staged rewrite, and who may delete its outputs.

Each side writes its own file before it looks for the other's, so at least one sees the other: a
committer writes an intent and looks for a tombstone, a discarder writes a tombstone and looks for
intents. No lock is needed, and any step may be killed. When in doubt, an orphan is left.

A target that is not atomic needs none of this: it publishes and deletes outputs under one lock.
"""

import logging
import time
from collections.abc import Collection

from compaction_assets import storage
from compaction_assets.errors import CancelledError
from compaction_assets.model import Rewrite, StagedRecord
from compaction_assets.staging.records import INTENT, STAGED, STARTED, TOMBSTONE, StagingArea

logger = logging.getLogger(__name__)

LIFETIME_SECONDS = 12 * 3600
"""How long after its start a rewrite can be committed: well inside any age limit for orphans."""

# Covers a request in flight at the deadline, and clocks that disagree.
_GRACE_SECONDS = 3600
LAST_LANDING_SECONDS = LIFETIME_SECONDS + _GRACE_SECONDS


def deadline(rewrite: Rewrite) -> float:
    return rewrite.started_at + LIFETIME_SECONDS


def is_expired(rewrite: Rewrite) -> bool:
    return time.time() > deadline(rewrite)


def ensure_wanted(store: StagingArea, rewrite_id: str) -> None:
    """Stop a rewrite under way if any process has cancelled it."""
    if store.exists(rewrite_id, TOMBSTONE) or not store.exists(rewrite_id, STARTED):
        raise CancelledError(f"The rewrite of {store.target.name} was cancelled. Nothing changed.")


def declare_intent(store: StagingArea, record: StagedRecord, snapshot_id: int) -> str | None:
    """Write an intent. Returns why the record must not be committed, or None if it may be."""
    rewrite = record.rewrite
    store.put(rewrite.id, f"{INTENT}{snapshot_id}")
    # A discarder removes the record before its tombstone, so these two go in this order.
    if _has_tombstone(store, rewrite.id):
        return "the staged rewrite was discarded"
    if not store.exists(rewrite.id, STAGED):
        return "the staged rewrite was discarded, or committed by a snapshot that has expired since"
    if is_expired(rewrite):
        return f"the staged rewrite is over {LIFETIME_SECONDS // 3600} hours old"
    outputs = record.outputs if store.target.is_atomic else []
    sizes = storage.concurrently(
        lambda output: storage.size_of(store.target.io, output.location), outputs
    )
    for output, size in zip(outputs, list(sizes), strict=True):
        if size != output.size_bytes:
            return f"its output {output.location} is gone or has changed"
    return None


def was_tried(store: StagingArea, snapshot_id: int, rewrite_id: str) -> bool:
    """Whether a commit other than that of `snapshot_id` may have landed this record."""
    # A committer removes the record before its intent, so these two go in this order.
    others = _intents(store, rewrite_id) - {f"{INTENT}{snapshot_id}"}
    return bool(others) or not store.exists(rewrite_id, STAGED)


def withdraw_intent(store: StagingArea, rewrite_id: str, snapshot_id: int) -> None:
    """Only for a commit that certainly did not land and never will."""
    store.remove(rewrite_id, f"{INTENT}{snapshot_id}")


def forget(store: StagingArea, rewrite_id: str, kinds: Collection[str]) -> None:
    """Remove a rewrite that was committed or whose outputs are gone, then its other files.

    The order matters. "Started" without a record means that no commit has ever been possible,
    and a record with no other file is free to be committed or discarded.
    """
    store.remove(rewrite_id, STARTED)
    store.remove(rewrite_id, STAGED)
    for kind in sorted(set(kinds) - {STARTED, STAGED}):
        store.remove(rewrite_id, kind)


def discard(
    store: StagingArea,
    rewrite: Rewrite,
    outputs: Collection[str] | None = None,
    *,
    landed_intent: int | None = None,
) -> bool:
    """Delete those of a rewrite's outputs that no commit has used and none still can.

    Without `outputs`, they are looked for in storage. `landed_intent` is the caller's own, from a
    commit that took other outputs. Returns False if the job must wait for a later sweep.
    """
    # A discard that has to wait is tried again by every run, and an idle run writes nothing.
    if not store.exists(rewrite.id, TOMBSTONE):
        store.put(rewrite.id, TOMBSTONE)
    intents = _intents(store, rewrite.id)
    may_land = store.target.is_atomic and intents - {f"{INTENT}{landed_intent}"}
    if may_land and time.time() < deadline(rewrite) + _GRACE_SECONDS:
        return False
    if _is_uncommitted(store, rewrite.id):
        found = _find_outputs(store, rewrite) if outputs is None else outputs
        if found:
            store.target.delete_unused(rewrite, found)
    store.remove_step_files(rewrite.id)
    forget(store, rewrite.id, {*intents, TOMBSTONE})
    return True


def delete_other_outputs(store: StagingArea, rewrite: Rewrite, kept: Collection[str]) -> None:
    """What failed a group may have failed its clean-up, and once staged no sweep looks for it."""
    # By name, since a listing may spell a location in another way.
    names = {location.rpartition("/")[2] for location in kept}
    found = _find_outputs(store, rewrite)
    if others := [location for location in found if location.rpartition("/")[2] not in names]:
        store.target.delete_unused(rewrite, others)


def _has_tombstone(store: StagingArea, rewrite_id: str) -> bool:
    return store.exists(rewrite_id, TOMBSTONE)


def _intents(store: StagingArea, rewrite_id: str) -> set[str]:
    listed = store.list().get(rewrite_id)
    return listed.intents if listed else set()


def _is_uncommitted(store: StagingArea, rewrite_id: str) -> bool:
    # Staging writes the record before it removes "started", so these two go in this order.
    return store.exists(rewrite_id, STARTED) or store.exists(rewrite_id, STAGED)


def _find_outputs(store: StagingArea, rewrite: Rewrite) -> set[str]:
    try:
        return {
            file.location
            for folder in rewrite.output_folders
            for file in storage.list_files(store.target.io, folder, recursive=True)
            if rewrite.id in file.location.rpartition("/")[2]
            and file.location.endswith((".parquet", ".parquet.tmp"))
        }
    except storage.StorageError as error:
        # Otherwise every later run would try again, and in vain.
        if not (storage.is_denial(error) and store.target.is_atomic):
            raise
        logger.warning("What the rewrite %s wrote is left as orphans. %s", rewrite.id, error)
        return set()
