"""The files that are reachable from snapshots. Each list, row and manifest is decoded once."""

from collections.abc import Collection, Iterable, Iterator

from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from compaction_assets import storage
from compaction_assets.iceberg.maintenance.cut_lists import BadListError, CutListCheck, Tallies
from compaction_assets.iceberg.manifests.entries import fetch_manifests
from compaction_assets.iceberg.manifests.manifest_list import ListReader, Manifest
from compaction_assets.iceberg.relative_paths import refuse_unfound
from compaction_assets.parquet.read.source import BadFileError

Sized = tuple[str, int]
"""A location, and its size in bytes."""

_LISTS_AT_ONCE = 16


class ReachableFiles:
    """Each call gives only what earlier calls have not."""

    def __init__(self, io: FileIO, tallies: Tallies | None = None) -> None:
        self._tallies: Tallies = {} if tallies is None else tallies
        self._io, self._reader = io, ListReader()
        self._lists: set[str] = set()
        self._manifests: set[str] = set()

    def of(self, metadata: TableMetadata, leaving_out: Collection[int] = ()) -> Iterator[str]:
        """Every location that the table needs, or would without some snapshots."""
        snapshots = [s for s in metadata.snapshots if s.snapshot_id not in leaving_out]
        lists, manifests = self.listed(metadata, snapshots)
        for location, _ in (*lists, *statistics(metadata, leaving_out)):
            yield location
        yield from (manifest.manifest_path for manifest in manifests)
        for location, _ in self.files_in(manifests):
            refuse_unfound(metadata, location)
            yield location

    def listed(
        self, metadata: TableMetadata, snapshots: Iterable[Snapshot], *, missing_ok: bool = False
    ) -> tuple[list[Sized], list[Manifest]]:
        """With `missing_ok`, a list may be gone or cut short."""

        def fetch(snapshot: Snapshot) -> tuple[Snapshot, bytes | None]:
            try:
                return snapshot, storage.read_bytes(self._io, snapshot.manifest_list)
            except storage.MissingFileError:
                if not missing_ok:
                    raise
                return snapshot, None

        wanted = [s for s in snapshots if s.manifest_list not in self._lists]
        self._lists.update(snapshot.manifest_list for snapshot in wanted)
        is_slow = bool(wanted) and not storage.is_plain_disk(self._io, wanted[0].manifest_list)
        lists, manifests = [], []
        check = CutListCheck(self._io, metadata, self._tallies)
        for snapshot, data in storage.read_ahead(
            fetch, wanted, lambda _: 1, _LISTS_AT_ONCE, is_slow=is_slow
        ):
            if data is None:
                continue
            lists.append((snapshot.manifest_list, len(data)))
            try:
                rows = self._reader.rows_in(snapshot.manifest_list, data)
            except BadFileError as error:
                raise BadListError(error.location, error.problem) from error
            if missing_ok:
                check.remember(snapshot, rows)
            else:
                check.refuse_if_cut(snapshot, rows)
            for row in rows:
                if row.manifest_path not in self._manifests:
                    self._manifests.add(row.manifest_path)
                    manifests.append(row)
        return lists, manifests

    def files_in(self, manifests: Iterable[Manifest]) -> Iterator[Sized]:
        """Data and delete files."""
        for file in fetch_manifests(self._io, list(manifests)):
            yield from file.live_files()


def statistics(metadata: TableMetadata, leaving_out: Collection[int] = ()) -> list[Sized]:
    return [
        (file.statistics_path, file.file_size_in_bytes)
        for file in (*metadata.statistics, *metadata.partition_statistics)
        if file.snapshot_id not in leaving_out
    ]
