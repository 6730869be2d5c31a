"""An Iceberg table as the pipeline's target."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from pyiceberg.table import Table
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType

from compaction_assets import storage
from compaction_assets.errors import CompactionError, InvalidPolicyError, PausedError
from compaction_assets.iceberg import payloads, properties, relative_paths
from compaction_assets.iceberg.catalog.committable import refuse_uncommittable
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.commits import history
from compaction_assets.iceberg.commits.commit import Commit
from compaction_assets.iceberg.commits.summary import committed_rewrites
from compaction_assets.iceberg.deletes.passed_over import PassedOver
from compaction_assets.iceberg.group import find_deleted_rows, open_group
from compaction_assets.iceberg.inventory import TableInventory
from compaction_assets.iceberg.layout import TableLayout
from compaction_assets.iceberg.live_rows import LiveRows
from compaction_assets.iceberg.locations import data_locator, metadata_location
from compaction_assets.iceberg.partitions import partitionings
from compaction_assets.iceberg.refusals import refuse_encryption
from compaction_assets.iceberg.scope import Scope
from compaction_assets.iceberg.sorting import TableSorting
from compaction_assets.model import (
    FileGroup,
    Heartbeat,
    Publication,
    Rewrite,
    StagedRecord,
    Verdict,
)
from compaction_assets.parquet.limits import Limits
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import ResolvedPolicy, Setting
from compaction_assets.policy.table_properties import is_enabled, options_among
from compaction_assets.storage.schemes import refuse_misread
from compaction_assets.target import OpenGroup

_MISREAD_INPUT = (
    "If a file has just that name, set the catalog property "
    "py-io-impl=pyiceberg.io.fsspec.FsspecFileIO. If not, write its rows again with pyiceberg."
)


class _Version:
    """One version of the metadata, with what is derived from it."""

    def __init__(self, handle: TableHandle) -> None:
        self.table, self.head = handle.table, handle.head
        self.specs = partitionings(self.table.metadata)

    @cached_property
    def layout(self) -> TableLayout:
        return TableLayout(self.table.metadata)


class IcebergTarget:
    kind: str = "table"
    is_atomic = True

    def __init__(self, table: Table, policy: Policy) -> None:
        """Take a table that has just been loaded. The policy names its branch and its staging."""
        policy.refuse_options_of("directory")
        self.handle = TableHandle(table, policy.branch)
        # Commits move the handle on while later file groups are still being rewritten.
        self._planned = _Version(self.handle)
        self._passed_over: PassedOver | None = None
        self.name, self.id = self.handle.name, str(self.handle.uuid)
        self.io = self.handle.io
        self.staging_folder = (
            f"{policy.staging_location.rstrip('/')}/{self.id}"
            if policy.staging_location
            else f"{table.location().rstrip('/')}/_compaction"
        )

    @classmethod
    def open(cls, table: Table, policy: Policy) -> "IcebergTarget":
        """Take a table that may be out of date."""
        target = cls(table, policy)
        target.reload()
        return target

    def version(self) -> str:
        head = self._planned.head
        # The target size and the spec decide what is rewritten, and change with no snapshot.
        size = self._planned.table.properties.get("write.target-file-size-bytes", "")
        spec_id = self._planned.table.metadata.default_spec_id
        own = sorted(self.own_options().items()) or ""
        return f"{self.id}/{head.snapshot_id if head else 'empty'}/{size}/{spec_id}{own}"

    def own_options(self) -> dict[str, str]:
        return options_among(self._planned.table.properties)

    def reload(self) -> None:
        if not self.handle.reload():
            raise CompactionError(
                f"{self.name} was dropped, renamed or replaced. Load it again from its catalog."
            )
        self._planned = _Version(self.handle)

    def default_settings(self) -> dict[str, Setting]:
        declared, key = self._planned.table.properties, "write.target-file-size-bytes"
        size = Setting(properties.target_file_bytes(declared), f"the table property {key}")
        return {"target_file_size": size} if key in declared else {}

    def policy_defaults(self, given: Policy) -> dict[str, Any]:
        size = properties.target_file_bytes(self._planned.table.properties)
        return {"target_file_size": size, "max_group_size": 100 * 2**30}

    def inventory(
        self, policy: ResolvedPolicy, keys: Collection[str] | None = None
    ) -> TableInventory:
        planned = self._planned
        metadata = planned.table.metadata
        self.refuse_unknown_branch()
        refuse_encryption(planned.table)
        scope = Scope(metadata.schema(), planned.specs, policy.where, keys)
        inventory = TableInventory(
            self.io, metadata, planned.specs, planned.head, scope, planned.layout.leaves, policy
        )
        self._passed_over = inventory.passed_over
        return inventory

    def refuse_unknown_branch(self) -> None:
        if self._planned.head is None and self.handle.branch != MAIN_BRANCH:
            refs = self._planned.table.metadata.refs.items()
            branches = [
                name for name, ref in refs if ref.snapshot_ref_type == SnapshotRefType.BRANCH
            ]
            tag = " (a tag cannot be written to)" if self.handle.branch in dict(refs) else ""
            raise InvalidPolicyError(
                f"{self.name} has no branch {self.handle.branch!r}{tag}. "
                f"Its branches are: {', '.join(branches) or MAIN_BRANCH}."
            )

    def output_locator(self, group: FileGroup) -> Callable[[str], str]:
        spec_id, partition = payloads.group_payload(group.payload).partition_id
        metadata, spec = self._planned.table.metadata, self._planned.specs[spec_id]
        return data_locator(metadata, spec, None if group.moved_from else partition)

    @contextmanager
    def open_group(
        self, group: FileGroup, policy: Policy, limits: Limits, heartbeat: Heartbeat
    ) -> Iterator[OpenGroup]:
        version, planned = self._planned, payloads.group_payload(group.payload)
        metadata = version.table.metadata
        sorting = TableSorting(metadata, policy)
        with LiveRows(self.io, version.layout, version.specs, limits, heartbeat) as reader:
            if group.tier == "light":
                yield find_deleted_rows(reader, planned, sorting)
            else:
                yield open_group(reader, metadata, planned, sorting)

    def publish(
        self,
        records: Sequence[StagedRecord],
        snapshot_id: int,
        deadline: float,
        was_tried: Callable[[str], bool] = lambda _: False,
    ) -> Publication:
        commit = Commit(
            self.handle, records, snapshot_id, deadline, was_tried, self._stop_if_paused
        )
        return commit.run()

    def _stop_if_paused(self) -> None:
        # A run that began on a paused table was told to pass over that.
        now = options_among(self.handle.metadata.properties)
        if is_enabled(now) is False and is_enabled(self.own_options()) is not False:
            raise PausedError(
                f"{self.name} was paused meanwhile, so its rewrite stays staged. The first run "
                "after compaction.enabled is removed commits or discards it."
            )

    def landed(self, record: StagedRecord) -> Verdict | None:
        self.handle.reload()
        return committed_rewrites(self.handle.metadata).get(record.rewrite.id)

    def delete_unused(self, rewrite: Rewrite, locations: Collection[str]) -> None:
        # A table that is gone may live on under another name, where we cannot look.
        if self.handle.reload():
            base = payloads.shared_payload(rewrite.payload)
            held = history.held_locations(self.handle, base, locations)
            storage.delete_all(self.io, sorted(set(locations) - held))

    def check_writable(self, groups: Sequence[FileGroup]) -> None:
        refuse_uncommittable(self._planned.table)
        metadata, head, adrift = self._planned.table.metadata, self._planned.head, []
        for group in groups[:1]:
            relative_paths.refuse_stray_outputs(metadata)
            refuse_misread(self.io, self.output_locator(group)("0.parquet"))
            refuse_misread(self.io, metadata_location(self.handle.metadata, "0.avro"))
        for planned in (payloads.group_payload(group.payload) for group in groups):
            # Another file's rows could pass for theirs.
            for entry in (*planned.inputs, *planned.deletes):
                refuse_misread(self.io, entry.location, _MISREAD_INPUT)
                if relative_paths.is_adrift(metadata, entry.location):
                    adrift.append(entry)
        if adrift and head:
            relative_paths.refuse_namesakes(self.io, metadata, head, adrift)
        if self._passed_over:
            self._passed_over.refuse_if_named(path for g in groups for path in _data_files(g))

    def repair(self) -> list[str]:
        # A commit is never half done.
        return []


def _data_files(group: FileGroup) -> Sequence[str]:
    if group.tier == "rewrite":
        return group.locations
    return [entry.location for entry in payloads.group_payload(group.payload).inputs]
