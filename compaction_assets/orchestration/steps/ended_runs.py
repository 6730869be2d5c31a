"""What becomes of the rewrites of a run that has ended, or is being ended."""

import dagster as dg

from compaction_assets.errors import cleaning_up
from compaction_assets.model import Rewrite
from compaction_assets.orchestration.run_config import is_lost
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.staging import intents
from compaction_assets.staging.records import STARTED
from compaction_assets.staging.recovery import Survey

Ended = dict[str, bool]
"""By rewrite id: whether its run was terminated, so that no part of it is wanted."""


def run_of(instance: dg.DagsterInstance, rewrite: Rewrite) -> dg.DagsterRun | None:
    return instance.get_run_by_id(rewrite.owner.run_id) if rewrite.owner.run_id else None


def among(instance: dg.DagsterInstance, found: Survey) -> Ended:
    # A run that this instance does not know may be alive in another.
    return {
        rewrite.id: run.status == dg.DagsterRunStatus.CANCELED and not is_lost(run)
        for rewrite in found.running
        if (run := run_of(instance, rewrite)) and run.is_finished
    }


def give_up(found: Survey, ended: Ended) -> Survey:
    """Only a run that ended before the survey began cannot have staged its rewrite since."""
    over = [rewrite for rewrite in found.running if rewrite.id in ended]
    found.abandoned += over
    found.running = [rewrite for rewrite in found.running if rewrite.id not in ended]
    unwanted = {each.batch_id for each in over if each.all_or_nothing and ended[each.id]}
    found.dead_records += (each for each in found.staged if each.rewrite.batch_id in unwanted)
    found.staged = [each for each in found.staged if each.rewrite.batch_id not in unwanted]
    return found


def survey(instance: dg.DagsterInstance, compaction: Compaction) -> Survey:
    found = compaction.survey()
    return give_up(compaction.survey(), ended) if (ended := among(instance, found)) else found


def drop_batch(compaction: Compaction, rewrite_id: str, *, keeps_parts: bool = False) -> None:
    """Its outputs are looked for in storage, since a step that was killed reported none."""
    if not (batch := compaction.staging.get(rewrite_id, STARTED, Rewrite)):
        return
    # These go first, since the batch is what keeps them from being committed.
    found = compaction.survey()
    for record in found.staged if batch.all_or_nothing and not keeps_parts else ():
        if record.rewrite.batch_id == batch.batch_id:
            with cleaning_up():
                compaction.discard(record)
    intents.discard(compaction.staging, batch)
    for part in found.running:
        if part.batch_id == batch.batch_id and part.id != batch.id:
            with cleaning_up():
                intents.discard(compaction.staging, part)
