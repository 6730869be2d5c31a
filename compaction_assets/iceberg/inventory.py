"""The files of one snapshot, by partition, read from its manifests alone."""

from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Raw
from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from compaction_assets import storage
from compaction_assets.iceberg import metrics, payloads
from compaction_assets.iceberg.catalog.handle import last_sequence_number
from compaction_assets.iceberg.columns import Leaf
from compaction_assets.iceberg.commits.summary import last_compacted_at
from compaction_assets.iceberg.fan_out import SpecFanOut
from compaction_assets.iceberg.live_files import LiveFiles
from compaction_assets.iceberg.manifests.entries import (
    fetch_manifests,
)
from compaction_assets.iceberg.manifests.list_checks import read_checked_list
from compaction_assets.iceberg.manifests.manifest_list import read_manifest_list
from compaction_assets.iceberg.old_specs import newest_delete_in_old_spec, refuse_writer_in_old_spec
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.scope import Scope
from compaction_assets.iceberg.selection import Selection, TableFile, TablePartition, entries_of
from compaction_assets.iceberg.sorting import TableSorting
from compaction_assets.model import Choice, InputFile, Partition, RewrittenGroup
from compaction_assets.planning.rules import Rules
from compaction_assets.policy.resolution import ResolvedPolicy


class TableInventory:
    def __init__(
        self,
        io: FileIO,
        metadata: TableMetadata,
        specs: dict[int, Partitioning],
        base: Snapshot | None,
        scope: Scope,
        leaves: Sequence[Leaf],
        policy: ResolvedPolicy,
    ) -> None:
        sorting = TableSorting(metadata, policy)
        self.columns = len(leaves)
        self.may_expand = any(
            leaf.is_repeated or leaf.kind in ("string", "binary", "opaque") for leaf in leaves
        )
        self.snapshot_id = base.snapshot_id if base else None
        self.compacted_at = last_compacted_at(metadata)
        self._io, self._metadata, self._policy = io, metadata, policy
        self._base, self._specs, self.arrangement = base, specs, sorting.signature
        self._sequence_number = (base and base.sequence_number) or 0
        listed = read_checked_list(io, base.manifest_list, specs) if base else []
        self._manifests = [manifest for manifest in listed if manifest.may_have_live_entries]
        terms = sorting.terms if sorting.arrangement.strategy == "sort" else ()
        kinds = {leaf.field_id: leaf.kind for leaf in leaves}
        self._live = LiveFiles(io, self._manifests, specs, scope, terms, kinds)
        rules = Rules.of(policy, sorting.signature)
        self._selection = Selection(metadata, specs, self._manifests, self._live, policy, rules)
        self.partitions, self.warnings = self._selection.partitions, self._selection.warnings()
        self.warnings += metrics.invalid_modes(metadata.properties)
        self.passed_over = self._live.passed_over

    def choose(self, held: Container[str], now: float) -> list[Choice]:
        choices = self._selection.choose(held, now, self._sequence_number)
        if self._base and any(choice.moved for choice in choices):
            SpecFanOut(self._metadata, self._specs[self._metadata.default_spec_id])
            view = self._io, self._metadata, self._specs, self._base, self._manifests
            refuse_writer_in_old_spec(newest_delete_in_old_spec(*view))
        return choices

    def group_payload(self, partition: Partition | None, files: Sequence[InputFile]) -> Raw:
        inputs, spec = entries_of(files), self._specs[self._metadata.default_spec_id]
        return payloads.encode(
            payloads.GroupPayload(
                format_version=self._metadata.format_version,
                base_sequence_number=self._sequence_number,
                inputs=tuple(inputs),
                deletes=tuple(self._selection.index.applying_to(inputs)),
                only_if_deleted=cast(TableFile, files[0]).only_if_deleted,
                new_spec=None if partition else spec.identity,
            )
        )

    def shared_payload(self, partitions: Sequence[Partition]) -> Raw:
        planned = {cast(TablePartition, partition).id for partition in partitions}
        whole = [key for key in self._live.deletes if key in planned]
        entries = list(self._selection.index.global_deletes)
        for key in whole:
            entries += self._live.deletes[key] + self._live.data[key]
        return payloads.encode(
            payloads.SharedPayload(
                format_version=self._metadata.format_version,
                base_snapshot_id=self.snapshot_id,
                last_sequence_number=last_sequence_number(self._metadata),
                manifests=frozenset(manifest.digest for manifest in self._manifests),
                entries=tuple(dict.fromkeys(entries)),
                whole_partitions=tuple(whole),
                purges=self._policy.purge_deletes_older_than is not None,
            )
        )

    def rows_from(self, groups: Sequence[RewrittenGroup], snapshot_ids: Sequence[int]) -> int:
        live = {entry.location for entries in self._live.data.values() for entry in entries}
        outputs = {file.location for group in groups for file in group.outputs}
        if not outputs <= live:
            # Another writer may have replaced them since, which is no loss.
            live |= self._added_by(snapshot_ids)
        return sum(storage.concurrently(self._rows_in, sorted(outputs & live)))

    def _rows_in(self, location: str) -> int:
        """The row count in its footer, or 0 for a file that is gone or cut off."""

        def count() -> int:
            storage.count(self._io, location, "get")
            with storage.open_input(self._io, location) as stream, suppress(pa.ArrowInvalid):
                return int(pq.read_metadata(stream).num_rows)
            return 0

        with suppress(storage.MissingFileError):
            return storage.request(self._io, location, "read", count)
        return 0

    def _added_by(self, snapshot_ids: Iterable[int]) -> set[str]:
        """The files in the manifests that these snapshots wrote, whatever became of them since."""
        manifests = [
            manifest
            for snapshot in filter(None, map(self._metadata.snapshot_by_id, snapshot_ids))
            for manifest in read_manifest_list(self._io, snapshot.manifest_list)
            if manifest.added_snapshot_id == snapshot.snapshot_id and manifest.added_files_count
        ]
        files = fetch_manifests(self._io, manifests)
        return {location for file in files for location, _ in file.live_files()}
