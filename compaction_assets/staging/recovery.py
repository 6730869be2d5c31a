"""Find what earlier runs left in the staging folder: work to commit, and work to sweep."""

import time
from dataclasses import dataclass, field

from compaction_assets import storage
from compaction_assets.errors import cleaning_up
from compaction_assets.model import Rewrite, StagedRecord
from compaction_assets.staging import committing, intents, owner
from compaction_assets.staging.records import (
    STAGED,
    STARTED,
    TOMBSTONE,
    Listed,
    NewerRecordError,
    StagingArea,
    UnreadableRecordError,
)


@dataclass(slots=True)
class Survey:
    staged: list[StagedRecord] = field(default_factory=list)
    """Records of the target's branch that can be committed, oldest first."""
    running: list[Rewrite] = field(default_factory=list)
    dead_records: list[StagedRecord] = field(default_factory=list)
    abandoned: list[Rewrite] = field(default_factory=list)
    stray_files: dict[str, set[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def committable(self) -> list[StagedRecord]:
        """Less the parts of a commit batch whose other parts are still to come."""
        unfinished = {rewrite.batch_id for rewrite in self.running}
        return [record for record in self.staged if record.rewrite.batch_id not in unfinished]

    @property
    def needs_sweep(self) -> bool:
        return bool(self.dead_records or self.abandoned or self.stray_files)


def survey(store: StagingArea, branch: str) -> Survey:
    """Read the staging folder, writing nothing. An empty folder costs one request."""
    found = Survey()
    listing = sorted(store.list().items())
    for _ in storage.concurrently(lambda item: _inspect(store, branch, *item, found), listing):
        pass
    found.staged.sort(key=lambda record: (record.rewrite.started_at, record.rewrite.id))
    found.warnings.sort()
    return found


def sweep(store: StagingArea, found: Survey) -> list[str]:
    """Remove what has no future, leaving for later what cannot go yet. Returns warnings."""
    warnings = store.target.repair()
    for record in found.dead_records:
        with cleaning_up():
            committing.discard(store, record)
    for rewrite in found.abandoned:
        with cleaning_up():
            intents.discard(store, rewrite)
    for rewrite_id, kinds in found.stray_files.items():
        with cleaning_up():
            for kind in sorted(kinds):
                store.remove(rewrite_id, kind)
    return warnings


def _inspect(
    store: StagingArea, branch: str, rewrite_id: str, listed: Listed, found: Survey
) -> None:
    # "Started" comes first: staging writes the record before it removes that file.
    rewrite = record = problem = None
    try:
        rewrite = store.get(rewrite_id, STARTED, Rewrite)
        record = store.get(rewrite_id, STAGED, StagedRecord)
    except UnreadableRecordError as error:
        problem = error
    rewrite = record.rewrite if record else rewrite

    # Beside "started", a record that does not parse is still being written, or was cut off.
    if isinstance(problem, NewerRecordError) or (problem and not rewrite):
        if listed.kinds != {STARTED} or isinstance(problem, NewerRecordError):
            found.warnings.append(str(problem))
        elif time.time() > listed.modified_at + intents.LIFETIME_SECONDS:
            found.stray_files[rewrite_id] = listed.kinds
    elif rewrite is None:
        found.stray_files[rewrite_id] = listed.kinds - {STARTED, STAGED}
    elif rewrite.target_id != store.target.id:
        return
    elif TOMBSTONE in listed.kinds or intents.is_expired(rewrite):
        if record:
            found.dead_records.append(record)
        else:
            found.abandoned.append(rewrite)
    elif record:
        if rewrite.branch == branch:
            found.staged.append(record)
    else:
        (found.abandoned if owner.is_dead(rewrite.owner) else found.running).append(rewrite)
