"""Tell a manifest list that lost its end from a snapshot summary that counts too many files.

Nothing records a list's length, and one cut between two blocks still reads. A summary's total
raises the doubt, but writers miscount, and their successors inherit the mistake. So the doubt is
settled by what a cut leaves behind: files gone since the parent snapshot that nothing deleted, or
a manifest in storage that no list names. Only a list in doubt costs any reading.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO

import fastavro
from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from compaction_assets import storage
from compaction_assets.iceberg.manifests.manifest_list import ListReader, Manifest
from compaction_assets.parquet.source import BadFileError

_ROW_TOTALS = {
    "data": ("total-records",),
    "delete": ("total-position-deletes", "total-equality-deletes"),
}
_REMOVED = {"data": "deleted-data-files", "delete": "removed-delete-files"}
_DELETED_STATUS = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class _Tally:
    """The data files, or the delete files, that a list counts."""

    live: int
    added: int
    removed: int
    missing: int
    """How many more its summary counts, unless the summary's rows are all there."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Unlisted:
    location: str
    modified_at: float
    live: Counter[str]


class CutListCheck:
    def __init__(self, io: FileIO, metadata: TableMetadata) -> None:
        self._io, self._snapshots = io, {s.snapshot_id: s for s in metadata.snapshots}
        self._cleared: set[tuple[int, str]] = set()

    def refuse_if_cut(self, snapshot: Snapshot, rows: Sequence[Manifest]) -> None:
        for kind in _ROW_TOTALS:
            at, tally = snapshot, _tally(snapshot, rows, kind)
            while tally and tally.missing and (at.snapshot_id, kind) not in self._cleared:
                before = self._history[0].get((at.parent_snapshot_id, kind))
                lost = before.live + tally.added - tally.removed - tally.live if before else 0
                if sign := self._sign_of_cut(at, kind, tally, lost):
                    raise BadFileError(
                        at.manifest_list,
                        f"it lists {tally.live:,} {kind} files, where its snapshot counts "
                        f"{tally.live + tally.missing:,}, and {sign}",
                    )
                self._cleared.add((at.snapshot_id, kind))
                if not before or lost < 0 or at.parent_snapshot_id is None:
                    break
                # It may have been written from a list that was cut already.
                at, tally = self._snapshots[at.parent_snapshot_id], before

    def _sign_of_cut(self, snapshot: Snapshot, kind: str, tally: _Tally, lost: int) -> str | None:
        if lost > 0:
            return f"{lost:,} are gone since the snapshot before it, though nothing deleted them"
        if not storage.can_list(self._io):
            return "its folder cannot be listed to look for the rest"
        written_at = self._stored.get(_name(snapshot.manifest_list))
        for manifest in self._unlisted:
            is_newer = written_at and manifest.modified_at > written_at.modified_at
            if not is_newer and 0 < manifest.live[kind] <= tally.missing:
                return (
                    f"{manifest.location} may hold the rest (if a failed commit left that "
                    "manifest, move it away)"
                )
        return None

    @cached_property
    def _history(self) -> tuple[dict[tuple[int | None, str], _Tally | None], set[str]]:
        """Every snapshot's tallies, and the names of all lists and the manifests in them."""
        reader, names = ListReader(), set[str]()
        tallies: dict[tuple[int | None, str], _Tally | None] = {}
        for snapshot in self._snapshots.values():
            location = snapshot.manifest_list
            names.add(_name(location))
            # Whoever needs that snapshot's files reports the loss.
            with suppress(storage.MissingFileError, BadFileError):
                rows = reader.rows_in(location, storage.read_bytes(self._io, location))
                names.update(_name(row.manifest_path) for row in rows)
                for kind in _ROW_TOTALS:
                    tallies[snapshot.snapshot_id, kind] = _tally(snapshot, rows, kind)
        return tallies, names

    @cached_property
    def _stored(self) -> dict[str, storage.ListedFile]:
        folders = {s.manifest_list.rpartition("/")[0] for s in self._snapshots.values()}
        return {
            _name(file.location): file
            for folder in sorted(folders)
            for file in storage.list_files(self._io, folder, recursive=False)
            if file.location.endswith(".avro")
        }

    @cached_property
    def _unlisted(self) -> list[_Unlisted]:
        return [
            _Unlisted(
                location=file.location,
                modified_at=file.modified_at,
                live=self._live_in(file.location),
            )
            for name, file in self._stored.items()
            if name not in self._history[1]
        ]

    def _live_in(self, location: str) -> Counter[str]:
        """Nothing, if it is gone, half written or no manifest."""
        with suppress(storage.MissingFileError, ValueError, LookupError, EOFError, zlib.error):
            entries = fastavro.reader(BytesIO(storage.read_bytes(self._io, location)))
            return Counter(
                "delete" if entry["data_file"].get("content") else "data"
                for entry in entries
                if isinstance(entry, dict) and entry["status"] != _DELETED_STATUS
            )
        return Counter()


def _tally(snapshot: Snapshot, rows: Iterable[Manifest], kind: str) -> _Tally | None:
    """None for an old list that has no counts."""
    rows = [row for row in rows if row.holds_deletes == (kind == "delete")]
    if any(row.added_files_count is None or row.existing_files_count is None for row in rows):
        return None
    live = sum((row.added_files_count or 0) + (row.existing_files_count or 0) for row in rows)
    missing = max((_counter(snapshot, f"total-{kind}-files") or 0) - live, 0)
    if missing:
        totals = [_counter(snapshot, name) for name in _ROW_TOTALS[kind]]
        found = sum((row.added_rows_count or 0) + (row.existing_rows_count or 0) for row in rows)
        if found and None not in totals and sum(filter(None, totals)) == found:
            missing = 0
    own = [row for row in rows if row.added_snapshot_id == snapshot.snapshot_id]
    added = sum(row.added_files_count or 0 for row in own)
    removed = sum(row.deleted_files_count or 0 for row in own)
    # Some writers copy entries as added, or drop a manifest without deleted entries.
    return _Tally(
        live=live,
        added=min(added, _counter(snapshot, f"added-{kind}-files") or added),
        removed=max(removed, _counter(snapshot, _REMOVED[kind]) or 0),
        missing=missing,
    )


def _counter(snapshot: Snapshot, name: str) -> int | None:
    text = str(snapshot.summary[name]) if snapshot.summary else ""
    return int(text) if text.isdecimal() else None


def _name(location: str) -> str:
    return location.rpartition("/")[2]
