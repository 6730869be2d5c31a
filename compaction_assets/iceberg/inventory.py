"""The files of one snapshot, by partition, read from its manifests alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Raw
from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot

from compaction_assets import storage
from compaction_assets.engine.runs import KeyRange
from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.catalog.handle import last_sequence_number
from compaction_assets.iceberg.columns import Leaf
from compaction_assets.iceberg.commits.summary import REWRITES
from compaction_assets.iceberg.deletes.delete_counts import DeleteCounts, delete_counts
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex, with_two_vectors
from compaction_assets.iceberg.deletes.passed_over import PassedOver
from compaction_assets.iceberg.deletes.position_deletes import is_readable
from compaction_assets.iceberg.key_ranges import key_range
from compaction_assets.iceberg.manifests.entries import (
    DATA,
    Entry,
    PartitionId,
    StoredEntry,
    fetch_manifests,
)
from compaction_assets.iceberg.manifests.list_checks import allows, read_checked_list
from compaction_assets.iceberg.manifests.manifest_list import Manifest, read_manifest_list
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.scope import Scope
from compaction_assets.iceberg.sorting import TableSorting
from compaction_assets.model import Choice, InputFile, Partition, RewrittenGroup
from compaction_assets.planning import size_band
from compaction_assets.planning.rules import Rules
from compaction_assets.policy.resolution import ResolvedPolicy


@dataclass(frozen=True, slots=True, kw_only=True)
class _TableFile(InputFile):
    entry: Entry


def _entries(files: Sequence[InputFile]) -> list[Entry]:
    return [cast(_TableFile, file).entry for file in files]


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
        self._policy, self._sorting = policy, TableSorting(metadata, policy)
        self._rules = Rules.of(policy, self._sorting.signature)
        self._key_ranges: dict[str, KeyRange | None] = {}
        self.columns, self.warnings = len(leaves), list[str]()
        self.may_expand = any(
            leaf.is_repeated or leaf.kind in ("string", "binary") for leaf in leaves
        )
        self.snapshot_id = base.snapshot_id if base else None
        self._io, self._metadata, self._specs, self._base = io, metadata, specs, base
        listed = read_checked_list(io, base.manifest_list, specs) if base else []
        self._manifests = [manifest for manifest in listed if manifest.may_have_live_entries]
        self._data: dict[PartitionId, list[Entry]] = defaultdict(list)
        self._deletes: dict[PartitionId, list[Entry]] = defaultdict(list)
        self._sees_everything = scope.is_everything
        self.passed_over = self._read_in_scope(scope)
        self._index = DeleteIndex(chain.from_iterable(self._deletes.values()), specs)
        self.partitions = self._describe()

    def choose(self, files: Sequence[InputFile], held: Container[str], now: float) -> Choice:
        return size_band.choose(files, self._rules, held, self._policy, now)

    def group_payload(self, partition: Partition, files: Sequence[InputFile]) -> Raw:
        assert self._base is not None
        inputs = _entries(files)
        return payloads.encode(
            payloads.GroupPayload(
                format_version=self._metadata.format_version,
                base_sequence_number=self._base.sequence_number or 0,
                inputs=tuple(inputs),
                deletes=tuple(self._index.applying_to(inputs)),
            )
        )

    def shared_payload(self, partitions: Sequence[Partition]) -> Raw:
        planned = {_entries(partition.files[:1])[0].partition_id for partition in partitions}
        whole = [key for key in self._deletes if key in planned or self._has_dangling_deletes(key)]
        entries = list(self._index.global_deletes)
        for key in whole:
            entries += self._deletes[key] + self._data.get(key, [])
        return payloads.encode(
            payloads.SharedPayload(
                format_version=self._metadata.format_version,
                base_snapshot_id=self.snapshot_id,
                last_sequence_number=last_sequence_number(self._metadata),
                manifests=frozenset(manifest.digest for manifest in self._manifests),
                entries=tuple(dict.fromkeys(entries)),
                whole_partitions=tuple(whole),
            )
        )

    def rows_from(self, groups: Sequence[RewrittenGroup], snapshot_ids: Sequence[int]) -> int:
        live = {entry.location for entries in self._data.values() for entry in entries}
        outputs = {file.location for group in groups for file in group.outputs}
        if not outputs <= live:
            # Another writer may have replaced them since, which is no loss.
            live |= self._added_by(snapshot_ids)
        return sum(storage.concurrently(self._rows_in, sorted(outputs & live)))

    def _rows_in(self, location: str) -> int:
        """The row count in its footer, or 0 for a file that is gone or cut off."""

        def count() -> int:
            with self._io.new_input(location).open() as stream, suppress(pa.ArrowInvalid):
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

    def _has_dangling_deletes(self, key: PartitionId) -> bool:
        if key not in self._data:
            return self._sees_everything
        return not set(self._deletes[key]) <= set(self._index.applying_to(self._data[key]))

    def _read_in_scope(self, scope: Scope) -> PassedOver:
        # Lists put their newest manifests first.
        likely: list[Manifest] = []
        others: list[Manifest] = []
        for manifest in reversed(self._manifests):
            is_likely = not manifest.holds_deletes and scope.may_include(manifest)
            (likely if is_likely else others).append(manifest)
        self._read(likely, lambda entry: scope.includes(entry.partition_id))

        # Whatever the filter made of the summaries, a partition is seen whole or not at all.
        may_hold = {
            spec_id: spec.may_hold([values for id, values in self._data if id == spec_id])
            for spec_id, spec in self._specs.items()
        }
        needed = [
            manifest
            for manifest in others
            if scope.is_everything
            or allows(may_hold[manifest.partition_spec_id], manifest.partitions)
            or (manifest.holds_deletes and self._specs[manifest.partition_spec_id].is_unpartitioned)
        ]
        self._read(needed, lambda entry: entry.content != DATA or entry.partition_id in self._data)

        read = {manifest.manifest_path for manifest in needed}
        unread = [row for row in others if row.holds_deletes and row.manifest_path not in read]
        files = chain.from_iterable(self._data.values()) if unread else ()
        return PassedOver(self._io, self._specs, unread, {entry.location for entry in files})

    def _read(self, manifests: Sequence[Manifest], keep: Callable[[Entry], bool]) -> None:
        sorts = self._sorting.arrangement.strategy == "sort"
        for file in fetch_manifests(self._io, manifests):
            spec = self._specs[file.manifest.partition_spec_id]
            for stored in file.live_entries(spec, with_counts=sorts):
                if keep(entry := stored.entry):
                    kind = self._data if entry.content == DATA else self._deletes
                    kind[entry.partition_id].append(entry)
                    if sorts and entry.content == DATA:
                        self._key_ranges[entry.location] = self._key_range(stored)

    def _key_range(self, stored: StoredEntry) -> KeyRange | None:
        lower, upper, nulls, nans = stored.metrics
        # Our outputs have no upper bound beside NaN. The range ends at NaN, so any will do.
        upper = {id: bound for id, bound in lower.items() if nans.get(id)} | upper
        return key_range(self._sorting.terms, stored.entry.rows, lower, upper, nulls, nans)

    def _describe(self) -> list[Partition]:
        snapshots = self._metadata.snapshots
        commit_times = {s.snapshot_id: s.timestamp_ms / 1000 for s in snapshots}
        compactions = {
            s.snapshot_id
            for s in snapshots
            if s.summary and (s.summary.operation == Operation.REPLACE or s.summary[REWRITES])
        }
        listings = Counter(entry.location for entry in chain.from_iterable(self._data.values()))

        def committed_at(entry: Entry) -> float:
            return commit_times.get(entry.snapshot_id or 0, 0.0)

        def written_at(entry: Entry) -> float:
            return 0.0 if entry.snapshot_id in compactions else committed_at(entry)

        table_rows = sum(
            (manifest.added_rows_count or 0) + (manifest.existing_rows_count or 0)
            for manifest in self._manifests
            if not manifest.holds_deletes
        )
        partitions = []
        for (spec_id, values), entries in self._data.items():
            # Version 1 has no sequence numbers, so the commits' times stand in for them.
            entries.sort(key=lambda entry: (entry.sequence_number, written_at(entry)))
            deletes = self._index.applying_to(entries) if self._deletes else []
            refusal = self._partition_refusal(spec_id, deletes)
            deleted_at = max(map(written_at, deletes), default=0.0)
            estimates: Iterable[DeleteCounts] = [DeleteCounts()] * len(entries)
            if deletes:
                estimates = delete_counts(entries, self._index, table_rows, compactions)
            files = [
                _TableFile(
                    location=entry.location,
                    size_bytes=entry.size_bytes,
                    rows=entry.rows,
                    written_at=max(written_at(entry), deleted_at),
                    refusal=refusal or _file_refusal(entry, listings[entry.location]),
                    deleted_rows=counts.deleted_rows,
                    delete_files=counts.delete_files,
                    key_range=self._key_ranges.get(entry.location),
                    entry=entry,
                )
                for entry, counts in zip(entries, estimates, strict=True)
            ]
            key = self._specs[spec_id].key(values)
            partitions.append(Partition(key=key, files=files, refusal=_corruption(deletes)))
        return partitions

    def _partition_refusal(self, spec_id: int, deletes: Sequence[Entry]) -> str | None:
        if unknown := self._specs[spec_id].unknown_transforms:
            return f"its partition transform {unknown[0]} is unknown"
        for delete in deletes:
            if not is_readable(delete):
                kind = "encrypted" if delete.is_encrypted else delete.format
                return f"it has {kind} delete files, which are not supported"
        return _corruption(deletes)


def _corruption(deletes: Sequence[Entry]) -> str | None:
    if location := with_two_vectors(deletes):
        return (
            f"{location} has two deletion vectors, so it is unclear which of its rows are deleted; "
            "roll the table back to before the second one was added"
        )
    return None


def _file_refusal(entry: Entry, times_listed: int) -> str | None:
    if entry.format != "PARQUET":
        return f"{entry.format} files are left alone"
    if entry.is_encrypted:
        return "encrypted files are left alone"
    return "files that the table lists twice are left alone" if times_listed > 1 else None
