"""A directory as the pipeline's target."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import Any

from compaction_assets import storage
from compaction_assets.directory import Directory, naming, paths, swap
from compaction_assets.directory.footers import stamp_at
from compaction_assets.directory.group import DirectoryGroup
from compaction_assets.directory.inventory import DirectoryInventory
from compaction_assets.directory.journal import JOURNAL, Output, StuckSwapError, SwappedGroup
from compaction_assets.directory.listing import Listing, walk
from compaction_assets.directory.originals import Originals
from compaction_assets.directory.ownership import refuse_owned
from compaction_assets.directory.payloads import payload_of
from compaction_assets.directory.stores.local_store import LocalStore
from compaction_assets.directory.stores.store import Store, folder_of, inside, name_of
from compaction_assets.directory.undo import undo
from compaction_assets.errors import (
    CommitConflictError,
    CompactionError,
    UnsupportedTableError,
    cleaning_up,
)
from compaction_assets.model import (
    FileGroup,
    Heartbeat,
    Publication,
    Rewrite,
    RewrittenGroup,
    StagedRecord,
    Verdict,
)
from compaction_assets.parquet.limits import Limits
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import ResolvedPolicy, Setting
from compaction_assets.report import CommitCost, Undone
from compaction_assets.target import OpenGroup

logger = logging.getLogger(__name__)


class DirectoryTarget:
    kind: str = "directory"
    is_atomic = False

    def __init__(self, directory: Directory, policy: Policy) -> None:
        policy.refuse_options_of("table")
        self._store = _open_store(directory)
        self._listed: Listing | None = None
        self._name_pattern = policy.name_pattern
        self._originals = Originals(self._store, policy.originals_location)
        self._keep_seconds = policy.keep_originals.total_seconds() if policy.keep_originals else 0
        self.name, self.io = self._store.root, self._store.io
        self.id = blake2b(os.fsencode(self.name), digest_size=16).hexdigest()
        self.staging_folder = inside(self.name, "_compaction")

    def version(self) -> str:
        return self._listing().digest

    def reload(self) -> None:
        self._listed = None

    def own_options(self) -> dict[str, str]:
        return {}

    def default_settings(self) -> dict[str, Setting]:
        return {}

    def policy_defaults(self, given: Policy) -> dict[str, Any]:
        # One size is enough, as a file group is about as large as its output.
        size = given.target_file_size or given.max_group_size or 200_000_000
        least = 2 if given.strategy == "binpack" and not given.deduplicate_by else 1
        return {"target_file_size": size, "max_group_size": size, "min_input_files": least}

    def inventory(
        self, policy: ResolvedPolicy, keys: Collection[str] | None = None
    ) -> DirectoryInventory:
        return DirectoryInventory(self._store, self._listing(), policy, keys)

    def check_writable(self, groups: Sequence[FileGroup]) -> None:
        folder = folder_of(groups[0].locations[0])
        self._store.try_deleting(folder)
        if self._keep_seconds:
            self._originals.check_writable()
        with self._store.lock(folder):
            pass

    def output_locator(self, group: FileGroup) -> Callable[[str], str]:
        return lambda name: inside(folder_of(group.locations[0]), naming.temporary(name))

    @contextmanager
    def open_group(
        self, group: FileGroup, policy: Policy, limits: Limits, heartbeat: Heartbeat
    ) -> Iterator[OpenGroup]:
        try:
            yield DirectoryGroup(self._store, group).open(policy, limits)
        except Exception as error:
            # A file that changes under the reader can fail in any way.
            planned = payload_of(group)
            files = self._store.list_folder(planned.folder).files
            for name, identity in planned.inputs.items():
                if files.get(name) != identity:
                    raise CommitConflictError(
                        f"{inside(planned.folder, name)} was changed or removed while it was read, "
                        "so the rewrite was dropped. Run again, with quiet_period if it recurs."
                    ) from error
            raise

    def publish(
        self,
        records: Sequence[StagedRecord],
        snapshot_id: int,
        deadline: float,
        was_tried: Callable[[str], bool] = lambda _: False,
    ) -> Publication:
        self.reload()
        inputs = (each.group.locations[0] for record in records for each in record.groups)
        refuse_owned(self._store, set(map(folder_of, inputs)))
        verdicts, warnings = {}, list[str]()
        for record in records:
            conflicts: dict[int, str] = {}
            for groups in _by_partition(record):
                try:
                    objection = self._swap(groups, deadline, warnings)
                except StuckSwapError as error:
                    # It must not keep the other folders from being compacted.
                    objection = str(error).rstrip(".")
                if objection:
                    conflicts |= dict.fromkeys((each.group.index for each in groups), objection)
            verdicts[record.rewrite.id] = Verdict(snapshot_id=None, conflicts=conflicts)
        return Publication(verdicts=verdicts, cost=CommitCost(), warnings=tuple(warnings))

    def landed(self, record: StagedRecord) -> Verdict | None:
        conflicts = {
            each.group.index: "the staged rewrite was discarded"
            for groups in _by_partition(record)
            if not self._has_landed(groups)
            for each in groups
        }
        is_any_in = len(conflicts) < len(record.groups)
        return Verdict(snapshot_id=None, conflicts=conflicts) if is_any_in else None

    def delete_unused(self, rewrite: Rewrite, locations: Collection[str]) -> None:
        names, warnings = defaultdict(list), list[str]()
        for location in locations:
            names[folder_of(location)].append(name_of(location))
        for folder in names:
            if self._store.list_folder(folder).names:
                with swap.locked(self._store, folder, warnings) as held:
                    held.delete(names[folder])
        for warning in warnings:
            logger.warning("%s", warning)

    def repair(self) -> list[str]:
        listing, warnings = self._listing(), list[str]()
        for folder in sorted(listing.swapping | listing.locked):
            self.reload()
            try:
                with swap.locked(self._store, folder, warnings) as held:
                    held.delete([f"{JOURNAL}.tmp"])
            except CompactionError as error:
                # Its journal stays, which keeps this folder out of the plan and no other.
                warnings.append(str(error))
        with cleaning_up():
            self._originals.drop_expired()
        return warnings

    def undo(self, *, dry_run: bool) -> Undone:
        """Bring back the originals that are held."""
        result = undo(self._store, self._originals, self._listing(), dry_run=dry_run)
        self.reload()
        return result

    def _listing(self) -> Listing:
        self._listed = self._listed or walk(self._store, self._name_pattern)
        return self._listed

    def _swap(
        self, rewritten: Sequence[RewrittenGroup], deadline: float, warnings: list[str]
    ) -> str | None:
        planned = [payload_of(each.group) for each in rewritten]
        outputs = (
            [Output(name_of(o.location), o.size_bytes) for o in r.outputs] for r in rewritten
        )
        groups = [
            SwappedGroup(p.id, p.inputs, own) for p, own in zip(planned, outputs, strict=True)
        ]
        first = planned[0]
        if not self._store.look_into(first.folder):
            return "its folder is gone"
        are_all_files = sum(len(payload.inputs) for payload in planned) == first.usable_files
        originals, kept = self._originals, list[str]()
        if first.keep_seconds:
            originals = Originals(self._store, first.originals_location)

        def keep() -> None:
            if seconds := max(first.keep_seconds, self._keep_seconds):
                kept.extend(
                    originals.keep(first.folder, first.partition, g, seconds) for g in groups
                )

        with swap.locked(self._store, first.folder, warnings) as held:
            objection = held.swap(
                first.partition, groups, are_all_files=are_all_files, deadline=deadline, keep=keep
            )
            for location in kept if objection else ():
                with cleaning_up():
                    originals.drop(location)
            # Another process may have swapped this very record in.
            return objection if objection and not self._has_landed(rewritten) else None

    def _has_landed(self, groups: Sequence[RewrittenGroup]) -> bool:
        wanted = {payload_of(each.group).id for each in groups}
        sizes = {output.size_bytes for each in groups for output in each.outputs}
        folder = folder_of(groups[0].group.locations[0])
        for name, found in self._store.list_folder(folder).files.items():
            if found.size_bytes in sizes and not naming.is_hidden(name):
                with suppress(storage.MissingFileError):
                    stamp = stamp_at(self._store, inside(folder, name))
                    if stamp and stamp.group_id in wanted:
                        return True
        return False


def _by_partition(record: StagedRecord) -> list[list[RewrittenGroup]]:
    found = defaultdict(list)
    for rewritten in record.groups:
        found[rewritten.group.partition].append(rewritten)
    return list(found.values())


def _open_store(directory: Directory) -> Store:
    path = os.fspath(directory.path)
    paths.check(path)
    if storage.is_local(path):
        return LocalStore(path.removeprefix("file://"))
    if path.partition("://")[0] not in ("s3", "s3a", "s3n"):
        raise UnsupportedTableError(
            f"Directories under {path.partition('://')[0]}:// have neither a file lock nor a lease "
            "here, so two compactors could double rows. Use local disk or S3."
        )
    try:
        from compaction_assets.directory.stores.s3_store import S3Store
    except ModuleNotFoundError as error:
        raise CompactionError(
            "A directory on S3 needs boto3. Install compaction-assets[s3]."
        ) from error
    return S3Store(path, directory.properties)
