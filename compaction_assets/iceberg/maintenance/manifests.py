"""Merge a branch's small manifests, with their entries clustered by partition.

Entries are copied as bytes. The new manifests are written once: a retry lists them again, beside
whatever was appended, for as long as all their sources are still in the head's list.
"""

import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from pyiceberg.table.snapshots import Operation

from compaction_assets.iceberg import properties
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.commits.proposal import Proposal, listing, next_sequence_number
from compaction_assets.iceberg.commits.snapshot_producer import Attempts
from compaction_assets.iceberg.commits.summary import summarize
from compaction_assets.iceberg.maintenance.cut_lists import CutListCheck
from compaction_assets.iceberg.manifests.entries import Entry, ManifestFile, fetch_manifests
from compaction_assets.iceberg.manifests.list_checks import check_rows
from compaction_assets.iceberg.manifests.manifest_list import Manifest, read_manifest_list
from compaction_assets.iceberg.manifests.manifest_schemas import copied_file_schema
from compaction_assets.iceberg.manifests.manifest_writer import ManifestWriter, WrittenManifest
from compaction_assets.iceberg.partitions import Partitioning, Values, partitionings
from compaction_assets.report import MergedManifests

_BYTES_PER_HELD_ENTRY = 700


class ManifestRewrite(Attempts):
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
        table, head, drafts = self._table, self._table.head, self._drafts
        metadata = table.metadata
        if not self._still_exists or not head or metadata.snapshot_by_id(self._snapshot_id):
            return None
        rows = read_manifest_list(table.io, head.manifest_list)
        specs = partitionings(metadata)
        check_rows(head.manifest_list, rows, specs)
        CutListCheck(table.io, metadata).refuse_if_cut(head, rows)
        listed = {row.digest: row for row in rows if row.may_have_live_entries}
        self._note_changes(list(listed.items()), head.snapshot_id)
        drafts.start_attempt(metadata, specs)
        target_bytes = properties.manifest_target_bytes(metadata.properties)
        if self._chosen is None:
            # What is appended later waits for the next rewrite, so that a retry stays cheap.
            self._chosen = {d for d, r in listed.items() if r.manifest_length < 0.75 * target_bytes}

        drafts.merges = {s: done for s, done in drafts.merges.items() if s <= listed.keys()}
        waiting = self._chosen.difference(*drafts.merges)
        by_kind: dict[Hashable, list[Manifest]] = defaultdict(list)
        for row in (row for digest, row in reversed(listed.items()) if digest in waiting):
            by_kind[row.partition_spec_id, row.content].append(row)
        # Two entries for one manifest would be merged into one, and their rows with them.
        is_sound = len(listed) == sum(row.may_have_live_entries for row in rows)
        for sources in by_kind.values():
            if len(sources) > 1 and is_sound:
                self._merge(sources, specs, target_bytes)

        merged = frozenset[str]().union(*drafts.merges)
        kept = [row for digest, row in listed.items() if digest not in merged]
        written = [manifest for done in drafts.merges.values() for manifest in done]
        self._counts = len(rows), len(kept) + len(written) if merged else len(rows)
        if not merged or self._dry_run:
            return None
        ours = [manifest.listed_at(next_sequence_number(metadata)) for manifest in written]
        counts = {"created": len(ours), "kept": len(kept), "replaced": len(merged)}
        summary = summarize(head, [], [], counts, {}, Operation.REPLACE)
        return listing(
            table,
            drafts,
            ours,
            kept,
            summary,
            snapshot_id=self._snapshot_id,
            attempt=self._attempts + 1,
        )

    def _merge(
        self, sources: Sequence[Manifest], specs: Mapping[int, Partitioning], target_bytes: int
    ) -> None:
        drafts, first = self._drafts, sources[0]
        spec = specs[first.partition_spec_id]
        version = self._table.metadata.format_version
        copied = cache(lambda schema: json.dumps(copied_file_schema(schema, version)))
        # Bytes can only be copied between manifests that lay an entry out alike.
        merges: dict[str, _Merge] = {}
        for file in fetch_manifests(self._table.io, sources):
            drafts.manifests_read += 1
            layout = copied(file.schema_json)
            if layout not in merges:
                begin = partial(
                    drafts.writer, spec.spec.spec_id, first.holds_deletes, file.schema_json
                )
                merges[layout] = _Merge(spec, begin, self._write, target_bytes)
            merges[layout].add(file)
            if sum(merge.held_bytes for merge in merges.values()) > self._hold_bytes:
                for merge in merges.values():
                    merge.flush()
        for merge in merges.values():
            if len(merge.sources) > 1:
                drafts.merges[frozenset(merge.sources)] = merge.finish()

    def _write(self, writer: ManifestWriter) -> WrittenManifest:
        return writer.described("", 0) if self._dry_run else self._drafts.write(writer)


class _Merge:
    def __init__(
        self,
        spec: Partitioning,
        begin: Callable[[], ManifestWriter],
        write: Callable[[ManifestWriter], WrittenManifest],
        target_bytes: int,
    ) -> None:
        self.sources: list[str] = []
        self.held_bytes = 0
        self._spec, self._begin, self._write, self._target_bytes = spec, begin, write, target_bytes
        self._held: dict[Values, list[tuple[Entry, int | None, bytes]]] = defaultdict(list)
        self._writer, self._is_empty = begin(), True
        self._written: list[WrittenManifest] = []

    def add(self, file: ManifestFile) -> None:
        self.sources.append(file.manifest.digest)
        for stored in file.live_entries(self._spec):
            data_file = self._writer.cut(stored)
            entry = stored.entry
            self._held[entry.partition].append((entry, stored.file_sequence_number, data_file))
            self.held_bytes += _BYTES_PER_HELD_ENTRY + len(data_file)

    def flush(self) -> None:
        for partition in sorted(self._held, key=lambda values: list(self._places(values))):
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

    def _places(self, partition: Values) -> Iterator[tuple[Any, ...]]:
        for field, value in zip(self._spec.fields, partition, strict=True):
            yield () if value is None else (field.native(value),)
