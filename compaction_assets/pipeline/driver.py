"""The steps of a compaction, and every decision between them.

    survey ──▶ plan ──▶ begin ──▶ rewrite ──▶ stage ──▶ commit
                        once for each commit batch; rewrite once for each file group

The thread pool and Dagster's ops call these methods, and decide only where each step runs.
"""

import os
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from compaction_assets import storage
from compaction_assets.engine import machine
from compaction_assets.errors import CancelledError, CompactionError, cleaning_up
from compaction_assets.model import (
    FileGroup,
    Heartbeat,
    Owner,
    PartitionSize,
    Rewrite,
    RewrittenGroup,
    StagedRecord,
)
from compaction_assets.parquet.limits import Limits
from compaction_assets.pipeline import rewriting
from compaction_assets.planning.memory import PROCESS_BYTES
from compaction_assets.planning.plan import Plan, make_plan, why_paused
from compaction_assets.policy.resolution import LayeredPolicy, ResolvedPolicy
from compaction_assets.policy.table_properties import SOURCE, TableProperties, is_enabled
from compaction_assets.report import Report, Requests, format_size
from compaction_assets.staging import committing, intents, recovery
from compaction_assets.staging.fallback import staging_for
from compaction_assets.staging.records import STAGED, STARTED, StagingArea
from compaction_assets.target import Inventory, Target

_POLL_SECONDS = 1.0
_MAX_NAMED_FAILURES = 5


@dataclass(frozen=True, slots=True)
class FailedGroup:
    """Under `partial_progress`, a file group that stays as it was."""

    partition: str
    error: Exception


def callers_bytes() -> int:
    """What the calling program holds, which comes on top of the budget."""
    return max(machine.resident_bytes() - PROCESS_BYTES, 0)


class Compaction:
    def __init__(
        self, target: Target, given: LayeredPolicy, staging: StagingArea | None = None
    ) -> None:
        self.target, self.given = target, given
        self.staging = staging or staging_for(target, given.options)
        self._earlier_requests = storage.requests_of(target.io)
        self.callers_bytes = callers_bytes()
        self._earlier_peak_bytes = machine.peak_memory_bytes()

    @cached_property
    def properties(self) -> Mapping[str, str]:
        """The target's own options. A step in another process is given those of its plan."""
        return self.target.own_options()

    @cached_property
    def policy(self) -> ResolvedPolicy:
        """Resolved on first use, so that a bad table property stops no commit and no sweep."""
        own = TableProperties.of(self.properties)
        resources = {
            "max_concurrent_groups": machine.cores(),
            "memory_budget": machine.default_budget_bytes(),
        }
        layered = own.over(self.given, resources)
        defaults = resources | dict(self.target.policy_defaults(layered.options))
        return layered.resolved(defaults, own.warnings)

    @property
    def paused(self) -> str | None:
        """Why nothing may be done, if so. Not even a staged rewrite is committed then."""
        given = self.given
        own = {} if "enabled" in given.firm else self.target.own_options()
        if (enabled := is_enabled(own)) is not None:
            return None if enabled else why_paused(SOURCE)
        return None if given.options.enabled else why_paused(given.sources["enabled"])

    @property
    def requests(self) -> Requests:
        """Since it was opened."""
        return storage.requests_of(self.target.io).since(self._earlier_requests)

    def survey(self) -> recovery.Survey:
        """What earlier runs left in the staging folder. Writes nothing."""
        if self.paused:
            return recovery.Survey()
        found = recovery.survey(self.staging, self.given.options.branch)
        if (
            any(record.rewrite.changes_rows for record in found.staged)
            and self._forbids_deduplication()
        ):
            found.dead_records += (record for record in found.staged if record.rewrite.changes_rows)
            found.staged = [record for record in found.staged if not record.rewrite.changes_rows]
        return found

    def _forbids_deduplication(self) -> bool:
        """Whether a property has turned deduplication off, or only a property the table on."""
        own = TableProperties.of(self.target.own_options(), only="deduplicate_by")
        is_off = own.values.get("deduplicate_by") == () and "deduplicate_by" not in self.given.firm
        return is_off or not self.given.options.enabled

    def sweep(self, found: recovery.Survey) -> recovery.Survey:
        """Remove what can never be committed, and add any warnings to `found`."""
        if not self.paused:
            found.warnings += recovery.sweep(self.staging, found)
        return found

    def inventory(self, keys: Collection[str] | None = None) -> Inventory:
        return self.target.inventory(self.policy, keys)

    def plan(
        self,
        staged: Sequence[StagedRecord] = (),
        inventory: Inventory | None = None,
        workers: int = 1,
    ) -> Plan:
        """Plan the whole target or an inventory of some of it, less the files that are staged.

        With several `workers`, a very large file group is cut up so that they can share it.
        """
        held = {
            path for record in staged for each in record.groups for path in each.group.locations
        }
        inventory = inventory or self.inventory()
        cores, now = machine.cores(), time.time()
        return make_plan(
            self.target, inventory, self.policy, cores, held=held, now=now, workers=workers
        )

    def units(self, groups: Sequence[FileGroup]) -> list[list[FileGroup]]:
        """The least that can be staged by itself."""
        if groups and groups[0].tier == "light":
            return [list(groups)]
        if self.target.is_atomic:
            return [[group] for group in groups]
        return [list(same) for _, same in groupby(groups, attrgetter("partition"))]

    def commit_batches(self, plan: Plan) -> list[list[FileGroup]]:
        """The groups of each commit. Refuses, before any work, what could never be committed."""
        units = self.units([group for group in plan.groups if group.tier == "rewrite"])
        most = max(self.policy.max_commits, 1) if self.policy.partial_progress else 1
        count = min(len(units), most)
        cuts = (
            units[len(units) * n // count : len(units) * (n + 1) // count] for n in range(count)
        )
        batches = [[group for unit in cut for group in unit] for cut in cuts]
        # Last, since a delete file can leave only once the files that are rewritten have.
        if light := [group for group in plan.groups if group.tier == "light"]:
            batches.append(light)
        for groups in batches:
            self.target.check_writable(groups)
        return batches

    def begin(self, plan: Plan, groups: Sequence[FileGroup], number: int, owner: Owner) -> Rewrite:
        """Announce the rewrite of a commit batch, so that a sweep can find all that it writes."""
        keys, tier = {key for group in groups for key in group.partitions}, groups[0].tier
        is_whole = self.target.is_atomic and not self.policy.partial_progress
        rewrite = Rewrite(
            id=uuid.uuid4().hex,
            target_id=self.target.id,
            branch=self.policy.branch,
            started_at=time.time(),
            owner=owner,
            all_or_nothing=is_whole and tier == "rewrite",
            output_folders=tuple(dict.fromkeys(map(self._output_folder, groups))),
            partitions={
                part.key: PartitionSize(
                    files=part.files,
                    size_bytes=part.size_bytes,
                    sizes=part.sizes,
                    delete_files=part.delete_files,
                )
                for part in plan.partitions
                if part.key in keys
            },
            payload=plan.payload,
            changes_rows=bool(self.policy.deduplicate_by) and tier == "rewrite",
            commit_batch=number,
            tier=tier,
            repartitions=any(group.moved_from for group in groups),
        )
        return self._announce(rewrite)

    def begin_part(self, batch: Rewrite) -> Rewrite:
        """Announce a rewrite for some of a batch's groups, which can outlive the others' loss."""
        return self._announce(replace(batch, id=uuid.uuid4().hex))

    def _announce(self, rewrite: Rewrite) -> Rewrite:
        try:
            self.staging.put(rewrite.id, STARTED, rewrite, Rewrite)
        except CompactionError:
            # A full disk leaves it empty, and a sweep would wait hours before trusting that.
            with cleaning_up():
                self.staging.remove(rewrite.id, STARTED)
            raise
        return rewrite

    def watch(self, rewrite_id: str) -> Heartbeat:
        """A heartbeat that stops the work soon after any process has cancelled the rewrite."""
        next_poll = time.monotonic() + _POLL_SECONDS

        def heartbeat(_: int) -> None:
            nonlocal next_poll
            if time.monotonic() >= next_poll:
                next_poll = time.monotonic() + _POLL_SECONDS
                intents.ensure_wanted(self.staging, rewrite_id)

        return heartbeat

    def rewrite(
        self, rewrite_id: str, group: FileGroup, limits: Limits, heartbeat: Heartbeat
    ) -> RewrittenGroup | FailedGroup:
        """A group that fails leaves no file. Without `partial_progress`, its error is raised."""
        limits = replace(limits, callers_bytes=self.callers_bytes)
        try:
            return rewriting.rewrite_group(
                self.target, self.policy, rewrite_id, group, heartbeat, limits
            )
        except Exception as error:
            if isinstance(error, CancelledError) or not self.policy.partial_progress:
                raise
            storage.release_frames(error)
            return FailedGroup(group.partition, error)

    def stage(
        self, rewrite: Rewrite, groups: Sequence[RewrittenGroup], has_failures: bool = False
    ) -> StagedRecord | None:
        """Make a batch durable, so that any process may commit it. None if no group is left.

        After a `CancelledError` the outputs are still the caller's to remove.
        """
        # A file that turned out to hold no row to purge stays. Staged, it would be dropped whole.
        groups = [rewritten for rewritten in groups if rewritten.work.groups]
        in_plan_order = sorted(groups, key=lambda rewritten: rewritten.group.index)
        keys = {key for rewritten in groups for key in rewritten.group.partitions}
        keys.update(output.moved_to or "" for rewritten in groups for output in rewritten.outputs)
        own = {key: size for key, size in rewrite.partitions.items() if key in keys}
        record = StagedRecord(rewrite=replace(rewrite, partitions=own), groups=tuple(in_plan_order))
        outputs = [output.location for output in record.outputs]
        try:
            intents.ensure_wanted(self.staging, rewrite.id)
            if not rewrite.changes_rows and any(each.work.rows_deduplicated for each in groups):
                raise CompactionError(
                    f"deduplicate_by was set for {self.target.name} after this run had planned "
                    "without it, so its rewrite was dropped. Run again."
                )
            if has_failures:
                with cleaning_up():
                    intents.delete_other_outputs(self.staging, rewrite, outputs)
            if groups:
                for location in outputs:
                    storage.sync(location)
                self.staging.put(rewrite.id, STAGED, record, StagedRecord)
            self.staging.remove(rewrite.id, STARTED)
        except CancelledError:
            raise
        except BaseException:
            # The record may have been written all the same, and another process may hold it by now.
            with cleaning_up():
                intents.discard(self.staging, rewrite, outputs)
            raise
        return record if groups else None

    def overrun(self, limits: Limits) -> tuple[str, ...]:
        """A warning, if this process has had more than its part of the budget."""
        peak = machine.peak_memory_bytes()
        if peak <= max(self._earlier_peak_bytes, limits.process_bytes + self.callers_bytes):
            return ()
        return (
            f"Compacting {self.target.name} took {format_size(peak - self.callers_bytes)} of "
            f"memory where memory_budget allows {format_size(limits.process_bytes)}. The result "
            "is right, but leave that much room in a container, and please report this.",
        )

    def delete_outputs(self, groups: Sequence[RewrittenGroup]) -> None:
        """Only for groups that the caller rewrote, and that no one can have staged."""
        outputs = (output.location for rewritten in groups for output in rewritten.outputs)
        storage.delete_all(self.target.io, outputs)

    def commit(self, records: Sequence[StagedRecord]) -> Report:
        """A record that conflicts is discarded and reported. After an error, call it again."""
        return committing.commit(self.staging, records)

    def discard(self, record: StagedRecord) -> bool:
        """Returns False, and keeps the outputs, if a commit has used them or still may."""
        return committing.discard(self.staging, record)

    def _output_folder(self, group: FileGroup) -> str:
        # Some layouts spread files by a hash of the name; their common folder then holds them all.
        locate = self.target.output_locator(group)
        samples = [locate(f"{number}.parquet") for number in range(16)]
        return os.path.commonprefix(samples).rpartition("/")[0]  # noqa: RUF071


def describe_failures(failures: Mapping[str, str], committed: Report) -> str:
    """What a run fails with once its other groups are in. `failures` has errors by partition."""
    (first, error), *others = failures.items()
    names = [key for key, _ in others[:_MAX_NAMED_FAILURES]]
    if unnamed := len(others) - len(names):
        names.append(f"{unnamed:,} more")
    also = f" File groups also failed in {', '.join(names)}." if others else ""
    return (
        f"A file group in {first} of {committed.table} failed. {error}{also}{what_stays(committed)}"
    )


def what_stays(committed: Report) -> str:
    """For the end of an error, which speaks only of the work that failed."""
    ids = ", ".join(map(str, committed.snapshot_ids))
    where = f": snapshot {ids}" if ids else ""
    return f" The run's other work is committed, and stays{where}." if committed.work.groups else ""
