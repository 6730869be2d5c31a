"""The manifests of our snapshot: written once, and listed again by every attempt that can."""

import uuid
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count

from pyiceberg.io import FileIO
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata

from compaction_assets import storage
from compaction_assets.iceberg import properties
from compaction_assets.iceberg.deletes.writing import NewDeletes
from compaction_assets.iceberg.locations import data_locator
from compaction_assets.iceberg.manifests.entries import (
    DATA,
    Entry,
    FileId,
    ManifestFile,
    fetch_manifests,
)
from compaction_assets.iceberg.manifests.manifest_list import Manifest
from compaction_assets.iceberg.manifests.manifest_writer import (
    ManifestWriter,
    NewFile,
    WrittenManifest,
)
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.parquet.read.source import BadFileError

_DELETE_FILES_AT_ONCE = 8

Removals = Mapping[str, frozenset[FileId]]
"""The files to take out of manifests, by the manifests' digests."""


@dataclass(frozen=True, slots=True)
class _Successor:
    """One manifest that stands in for several, less the files removed from them."""

    sources: Removals
    written: WrittenManifest


class NewManifests:
    def __init__(self, io: FileIO, snapshot_id: int, *, purges: bool = False) -> None:
        """With `purges`, the entries of removed files lose their bounds, which are rows' values."""
        self._purges = purges
        self.manifests_read = self.manifests_written = 0
        self._io, self._snapshot_id = io, snapshot_id
        self._prefix, self._numbers = uuid.uuid4(), count()
        self._unused: set[str] = set()
        self._completed: dict[Manifest, Manifest] = {}
        self._format_version = 0
        self.forget()

    def start_attempt(self, metadata: TableMetadata, specs: Mapping[int, Partitioning]) -> None:
        self._metadata, self._specs = metadata, specs
        self._locations = load_location_provider(metadata.location, metadata.properties)
        if metadata.format_version != self._format_version:
            self._format_version = metadata.format_version
            self.forget()

    def forget(self) -> None:
        """Write every manifest anew from here on."""
        self._successors: dict[bool, list[_Successor]] = {False: [], True: []}
        self._additions: dict[Hashable, WrittenManifest] = {}
        self._deletes: dict[Hashable, NewFile] = {}
        self.merges: dict[frozenset[str], list[WrittenManifest]] = {}
        """Those of a manifest rewrite, by their sources."""

    def list_location(self, attempt: int) -> str:
        return self._new_location(f"snap-{self._snapshot_id}-{attempt}-{uuid.uuid4()}.avro")

    def deleting(self, wanted: Sequence[NewDeletes]) -> list[NewFile]:
        """A delete file for each, unless an earlier attempt has written it."""
        version, keys = self._format_version, [_key_of(deletes) for deletes in wanted]
        missing = {
            key: new for key, new in zip(keys, wanted, strict=True) if key not in self._deletes
        }

        def write(deletes: NewDeletes) -> NewFile:
            file, codec = (
                deletes.positions[0][0],
                properties.delete_codec(self._metadata.properties),
            )
            locate = data_locator(self._metadata, self._specs[file.spec_id], file.partition)
            self.track(location := locate(deletes.name(version)))
            return deletes.write(self._io, location, version, codec)

        written = storage.concurrently(write, missing.values(), _DELETE_FILES_AT_ONCE)
        self._deletes.update(zip(missing, written, strict=True))
        return [self._deletes[key] for key in keys]

    def adding(self, files: Sequence[NewFile]) -> list[WrittenManifest]:
        by_kind: dict[tuple[int, bool], list[NewFile]] = defaultdict(list)
        for file in files:
            by_kind[file.entry.spec_id, file.entry.content != DATA].append(file)
        written = []
        for (spec_id, holds_deletes), members in by_kind.items():
            key = tuple(file.entry for file in members)
            if key not in self._additions:
                writer = self.writer(spec_id, holds_deletes)
                for file in members:
                    writer.add(file)
                self._additions[key] = self.write(writer)
            written.append(self._additions[key])
        return written

    def removing(
        self, removals: Removals, listed: Mapping[str, Manifest], *, deletes: bool
    ) -> list[WrittenManifest]:
        """Successors for the manifests that lose files. Small ones are merged on the way."""
        successors = [
            successor
            for successor in self._successors[deletes]
            if all(removals.get(digest) == files for digest, files in successor.sources.items())
        ]
        pending = removals.keys() - {digest for done in successors for digest in done.sources}
        # Oldest first, so that entries keep their order of age.
        todo = [digest for digest in reversed(list(listed)) if digest in pending]
        successors += self._filter(todo, removals, listed)
        self._successors[deletes] = successors
        return [successor.written for successor in reversed(successors)]

    def completed(self, rows: Sequence[Manifest]) -> list[Manifest]:
        """The rows, with what a version 1 list left out filled in from their manifests."""
        unread = [row for row in rows if not row.is_complete and row not in self._completed]
        for file in fetch_manifests(self._io, unread):
            self.manifests_read += 1
            spec = self._specs[file.manifest.partition_spec_id]
            self._completed[file.manifest] = _complete(file, spec)
        return [row if row.is_complete else self._completed[row] for row in rows]

    def keep(self, locations: Sequence[str]) -> None:
        """Never delete these: a snapshot uses them, or may."""
        self._unused.difference_update(locations)

    def track(self, *locations: str) -> None:
        """Delete these at the end, unless they are kept before then."""
        self._unused.update(locations)

    def delete_unused(self) -> None:
        storage.delete_all(self._io, sorted(self._unused))

    def _filter(
        self, digests: Sequence[str], removals: Removals, listed: Mapping[str, Manifest]
    ) -> list[_Successor]:
        target_bytes = properties.manifest_target_bytes(self._metadata.properties)
        finished = []
        open_writers: dict[Hashable, tuple[ManifestWriter, dict[str, frozenset[FileId]]]] = {}
        files = fetch_manifests(self._io, [listed[digest] for digest in digests])
        for digest, file in zip(digests, files, strict=True):
            self.manifests_read += 1
            manifest = file.manifest
            kind = manifest.partition_spec_id, file.schema_json
            if kind not in open_writers:
                writer = self.writer(kind[0], manifest.holds_deletes, file.schema_json)
                open_writers[kind] = writer, {}
            writer, sources = open_writers[kind]
            sources[digest] = unwanted = removals[digest]
            found = set()
            for stored in file.live_entries(self._specs[manifest.partition_spec_id]):
                if removed := stored.entry.file_id in unwanted:
                    found.add(stored.entry.file_id)
                writer.copy(stored, removed=removed, without_bounds=removed and self._purges)
            if found != unwanted:
                raise BadFileError(manifest.manifest_path, "it has changed since it was planned")
            if writer.size_bytes >= target_bytes:
                finished.append(_Successor(sources, self.write(writer)))
                del open_writers[kind]
        return finished + [_Successor(s, self.write(writer)) for writer, s in open_writers.values()]

    def writer(self, spec_id: int, deletes: bool, source: bytes | None = None) -> ManifestWriter:
        return ManifestWriter(
            self._metadata,
            self._specs[spec_id],
            self._snapshot_id,
            holds_deletes=deletes,
            source_schema_json=source,
        )

    def write(self, writer: ManifestWriter) -> WrittenManifest:
        self.manifests_written += 1
        location = self._new_location(f"{self._prefix}-m{next(self._numbers)}.avro")
        return writer.write(self._io, location)

    def _new_location(self, name: str) -> str:
        location = self._locations.new_metadata_location(name)
        self.track(location)
        return location


def _key_of(deletes: NewDeletes) -> Hashable:
    rows = tuple(
        (file.location, blake2b(at.serialize()).digest()) for file, at in deletes.positions
    )
    return rows, deletes.since_ms, deletes.sequence_number


def _complete(file: ManifestFile, spec: Partitioning) -> Manifest:
    row = file.manifest
    added_by = row.added_snapshot_id
    files, rows = [0, 0], [0, 0]
    for stored in file.live_entries(spec):
        if added_by is None:
            added_by = stored.entry.snapshot_id
        is_added = stored.entry.snapshot_id == added_by
        files[is_added] += 1
        rows[is_added] += stored.entry.rows
    return row._replace(
        added_snapshot_id=added_by or 0,
        added_files_count=files[True],
        existing_files_count=files[False],
        deleted_files_count=row.deleted_files_count or 0,
        added_rows_count=rows[True],
        existing_rows_count=rows[False],
        deleted_rows_count=row.deleted_rows_count or 0,
    )


def removals_of(entries: Sequence[Entry]) -> Removals:
    by_manifest: dict[str, set[FileId]] = defaultdict(set)
    for entry in entries:
        by_manifest[entry.manifest].add(entry.file_id)
    return {digest: frozenset(files) for digest, files in by_manifest.items()}
