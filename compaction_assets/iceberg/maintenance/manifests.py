"""Merge a branch's small manifests, with their entries clustered by partition.

Entries are copied as bytes. The new manifests are written once: a retry lists them again, beside
whatever was appended, for as long as all their sources are still in the head's list.
"""

import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

from compaction_assets.iceberg import properties
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.commits.snapshot_producer import Change, Proposal, SnapshotProducer
from compaction_assets.iceberg.maintenance.cut_lists import CutListCheck
from compaction_assets.iceberg.manifests.entries import Entry, ManifestFile, fetch_manifests
from compaction_assets.iceberg.manifests.manifest_list import Manifest
from compaction_assets.iceberg.manifests.manifest_schemas import copied_file_schema
from compaction_assets.iceberg.manifests.manifest_writer import ManifestWriter, WrittenManifest
from compaction_assets.iceberg.partitions import Partitioning, Values
from compaction_assets.report import MergedManifests

_BYTES_PER_HELD_ENTRY = 700


class ManifestRewrite(SnapshotProducer):
    def __init__(self, table: TableHandle, hold_bytes: int, *, dry_run: bool) -> None:
        """Entries are clustered as many at a time as fit in `hold_bytes`."""
        super().__init__(table, secrets.randbits(63) or 1)
        self._hold_bytes, self._dry_run = hold_bytes, dry_run
        self._chosen: set[str] | None = None
        self._counts = 0, 0

    def run(self) -> MergedManifests:
        cost = self.settle()
        landed = self._table.metadata.snapshot_by_id(self._snapshot_id)
        return MergedManifests(
            before=self._counts[0],
            after=self._counts[1],
            snapshot_id=landed.snapshot_id if landed else None,
            commit=cost,
        )

    def _prepare(self) -> Proposal | None:
        table, head, new_manifests = self._table, self._table.head, self._new_manifests
        metadata = table.metadata
        if not self._still_exists or not head or metadata.snapshot_by_id(self._snapshot_id):
            return None
        head_list = self._start_attempt(head)
        rows, listed = head_list.rows, dict(head_list.live)
        CutListCheck(table.io, metadata).refuse_if_cut(head, rows)
        target_bytes = properties.manifest_target_bytes(metadata.properties)
        if self._chosen is None:
            # What is appended later waits for the next rewrite, so that a retry stays cheap.
            # The entry of a removed file has its bounds, which may be values that are to be erased.
            self._chosen = {
                digest
                for digest, row in listed.items()
                if row.manifest_length < 0.75 * target_bytes or row.deleted_files_count
            }

        # A manifest that is listed twice would be merged once, and lose a copy of its rows.
        mergeable = self._chosen & listed.keys() if len(listed) == len(head_list.live) else set()
        merges = {s: done for s, done in new_manifests.merges.items() if s <= mergeable}
        new_manifests.merges, waiting = merges, mergeable.difference(*merges)
        by_kind: dict[Hashable, list[Manifest]] = defaultdict(list)
        for row in (row for digest, row in reversed(listed.items()) if digest in waiting):
            by_kind[row.partition_spec_id, row.content].append(row)
        for sources in by_kind.values():
            if len(sources) > 1 or sources[0].deleted_files_count:
                self._merge(sources, head_list.specs[sources[0].partition_spec_id], target_bytes)

        merged = frozenset[str]().union(*merges)
        written = [manifest for done in merges.values() for manifest in done]
        is_due = merged or any(r.deleted_files_count and not r.may_have_live_entries for r in rows)
        self._counts = len(rows), len(listed) - len(merged) + len(written) if is_due else len(rows)
        if not is_due or self._dry_run:
            return None
        return self._propose(head_list, Change(written=written, replaced=merged), {})

    def _merge(self, sources: Sequence[Manifest], spec: Partitioning, target_bytes: int) -> None:
        new_manifests, first = self._new_manifests, sources[0]
        version = self._table.metadata.format_version
        copied = cache(lambda schema: json.dumps(copied_file_schema(schema, version)))
        # Bytes can only be copied between manifests that lay an entry out alike.
        merges: dict[str, _Merge] = {}
        for file in fetch_manifests(self._table.io, sources):
            new_manifests.manifests_read += 1
            layout = copied(file.schema_json)
            if layout not in merges:
                begin = partial(
                    new_manifests.writer, spec.spec.spec_id, first.holds_deletes, file.schema_json
                )
                merges[layout] = _Merge(spec, begin, self._write, target_bytes)
            merges[layout].add(file)
            if sum(merge.held_bytes for merge in merges.values()) > self._hold_bytes:
                for merge in merges.values():
                    merge.flush()
        for merge in merges.values():
            if len(merge.sources) > 1 or merge.has_removed_files:
                new_manifests.merges[frozenset(merge.sources)] = merge.finish()

    def _write(self, writer: ManifestWriter) -> WrittenManifest:
        return writer.described("", 0) if self._dry_run else self._new_manifests.write(writer)


class _Merge:
    def __init__(
        self,
        spec: Partitioning,
        begin: Callable[[], ManifestWriter],
        write: Callable[[ManifestWriter], WrittenManifest],
        target_bytes: int,
    ) -> None:
        self.sources: list[str] = []
        self.held_bytes, self.has_removed_files = 0, False
        self._spec, self._begin, self._write, self._target_bytes = spec, begin, write, target_bytes
        self._held: dict[Values, list[tuple[Entry, int | None, bytes]]] = defaultdict(list)
        self._writer, self._is_empty = begin(), True
        self._written: list[WrittenManifest] = []

    def add(self, file: ManifestFile) -> None:
        self.sources.append(file.manifest.digest)
        self.has_removed_files |= bool(file.manifest.deleted_files_count)
        for stored in file.live_entries(self._spec):
            data_file = self._writer.cut(stored)
            entry = stored.entry
            self._held[entry.partition].append((entry, stored.file_sequence_number, data_file))
            self.held_bytes += _BYTES_PER_HELD_ENTRY + len(data_file)

    def flush(self) -> None:
        for partition in sorted(self._held, key=self._place):
            for held in self._held.pop(partition):
                self._writer.paste(*held, removed=False)
                self._is_empty = False
                if self._writer.size_bytes >= self._target_bytes:
                    self._end_manifest()
        self.held_bytes = 0

    def finish(self) -> list[WrittenManifest]:
        self.flush()
        if not self._is_empty:
            self._end_manifest()
        return self._written

    def _end_manifest(self) -> None:
        self._written.append(self._write(self._writer))
        self._writer, self._is_empty = self._begin(), True

    def _place(self, partition: Values) -> list[tuple[Any, ...]]:
        pairs = zip(self._spec.fields, partition, strict=True)
        return [() if value is None else (field.native(value),) for field, value in pairs]
