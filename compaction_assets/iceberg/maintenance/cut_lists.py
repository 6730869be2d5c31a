"""Tell a truncated manifest list from a snapshot summary that counts too many files.

Nothing records a list's length, and one cut between two blocks still reads. A summary's total
raises the doubt, but writers miscount, and their successors inherit the mistake. So the doubt is
settled by what a cut leaves behind: files gone since the parent snapshot that nothing deleted, or
a manifest in storage that no list names. Totals that are absent or too low vouch for nothing, so
such a list is compared with its parent's too. Only a list in doubt costs any reading.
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
from pyiceberg.table.snapshots import Operation, Snapshot

from compaction_assets import storage
from compaction_assets.iceberg.commits.summary import counter, is_append
from compaction_assets.iceberg.manifests.entries import DELETED
from compaction_assets.iceberg.manifests.manifest_list import ListReader, Manifest
from compaction_assets.parquet.read.source import BadFileError

_ROW_TOTALS = {
    "data": ("total-records",),
    "delete": ("total-position-deletes", "total-equality-deletes"),
}
_REMOVED = {"data": "deleted-data-files", "delete": "removed-delete-files"}


class BadListError(BadFileError):
    """Unlike a data file, a manifest list cannot be taken out of its table."""

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(location, problem)
        self.args = (
            f"Cannot use {location}: {problem}. No data was changed. Restore the file, or roll "
            "the table back to a snapshot before it.",
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class _Tally:
    """The data files, or the delete files, that a list counts."""

    live: int
    added: int
    removed: int
    missing: int
    """How many more its summary counts, unless the summary's rows are all there."""
    is_oddly_empty: bool
    """An append lists nothing, and has no total to say that this is right."""


Tallies = dict[int, dict[str, _Tally | None]]
"""By snapshot id and kind of file. Checks that share these do not read a parent's list again."""


class CutListCheck:
    def __init__(self, io: FileIO, metadata: TableMetadata, known: Tallies | None = None) -> None:
        self._io, self._snapshots = io, {s.snapshot_id: s for s in metadata.snapshots}
        self._cleared: set[tuple[int, str]] = set()
        self._reader = ListReader()
        self._tallies: Tallies = {} if known is None else known

    def remember(self, snapshot: Snapshot, rows: Sequence[Manifest]) -> None:
        """Remember an unchecked list, if a child is likely to be compared with it."""
        if not counter(snapshot, "total-data-files"):
            self._tallies[snapshot.snapshot_id] = _tallies(snapshot, rows)

    def refuse_if_cut(self, snapshot: Snapshot, rows: Sequence[Manifest]) -> None:
        self._tallies[snapshot.snapshot_id] = _tallies(snapshot, rows)
        for kind in _ROW_TOTALS:
            at, tally = snapshot, self._tallies[snapshot.snapshot_id][kind]
            while tally and (at.snapshot_id, kind) not in self._cleared:
                parent = self._snapshots.get(at.parent_snapshot_id or 0)
                if not tally.missing and _totals_vouch(at, parent, kind, tally):
                    break
                before = self._tallies_of(parent).get(kind) if parent else None
                lost = _lost(at, kind, tally, before) if before else 0
                if sign := self._sign_of_cut(at, kind, tally, lost):
                    counted = f"where its snapshot counts {tally.live + tally.missing:,}, "
                    raise BadListError(
                        at.manifest_list,
                        f"it lists {tally.live:,} {kind} files, "
                        f"{counted if tally.missing else ''}and {sign}",
                    )
                self._cleared.add((at.snapshot_id, kind))
                if not parent or lost < 0:
                    break
                # It may have been written from a list that was cut already.
                at, tally = parent, before

    def _sign_of_cut(self, snapshot: Snapshot, kind: str, tally: _Tally, lost: int) -> str | None:
        if lost > 0:
            return f"{lost:,} are gone since the snapshot before it, though nothing deleted them"
        if not (tally.missing or tally.is_oddly_empty):
            return None
        if not storage.can_list(self._io):
            return "its folder cannot be listed to look for the rest"
        written_at = self._stored.get(_name(snapshot.manifest_list))
        for manifest, live in self._unlisted:
            is_newer = written_at and manifest.modified_at > written_at.modified_at
            fits = tally.is_oddly_empty or live[kind] <= tally.missing
            if not is_newer and live[kind] and fits:
                return (
                    f"{manifest.location} may hold the rest (if a failed commit left that "
                    "manifest, move it away)"
                )
        return None

    def _tallies_of(self, snapshot: Snapshot) -> dict[str, _Tally | None]:
        if snapshot.snapshot_id not in self._tallies:
            rows = self._rows_of(snapshot)
            self._tallies[snapshot.snapshot_id] = {} if rows is None else _tallies(snapshot, rows)
        return self._tallies[snapshot.snapshot_id]

    def _rows_of(self, snapshot: Snapshot) -> Sequence[Manifest] | None:
        location = snapshot.manifest_list
        # Whoever needs that snapshot's files reports the loss.
        with suppress(storage.MissingFileError, BadFileError):
            return self._reader.rows_in(location, storage.read_bytes(self._io, location))
        return None

    @cached_property
    def _listed(self) -> set[str]:
        """The names of all lists, and of the manifests in them."""
        names = set[str]()
        for snapshot in self._snapshots.values():
            names.add(_name(snapshot.manifest_list))
            names.update(_name(row.manifest_path) for row in self._rows_of(snapshot) or ())
        return names

    @cached_property
    def _stored(self) -> dict[str, storage.ListedFile]:
        folders = {s.manifest_list.rpartition("/")[0] for s in self._snapshots.values()}
        return {
            _name(file.location): file
            for folder in sorted(folders)
            for file in storage.list_files(self._io, folder)
            if file.location.endswith(".avro")
        }

    @cached_property
    def _unlisted(self) -> list[tuple[storage.ListedFile, Counter[str]]]:
        files = (file for name, file in self._stored.items() if name not in self._listed)
        return [(file, self._live_in(file.location)) for file in files]

    def _live_in(self, location: str) -> Counter[str]:
        """Nothing, if it is gone, half written or no manifest."""
        with suppress(storage.MissingFileError, ValueError, LookupError, EOFError, zlib.error):
            entries = fastavro.reader(BytesIO(storage.read_bytes(self._io, location)))
            return Counter(
                "delete" if entry["data_file"].get("content") else "data"
                for entry in entries
                if isinstance(entry, dict) and entry["status"] != DELETED
            )
        return Counter()


def _totals_vouch(snapshot: Snapshot, parent: Snapshot | None, kind: str, tally: _Tally) -> bool:
    """The total is the list's own count, and no lower than the parent's total implies."""
    total = counter(snapshot, f"total-{kind}-files")
    if total != tally.live or (kind == "data" and not total):
        return False
    earlier = counter(parent, f"total-{kind}-files") if parent else 0
    return earlier is not None and tally.live >= earlier + tally.added - tally.removed


def _lost(snapshot: Snapshot, kind: str, tally: _Tally, before: _Tally) -> int:
    """Files gone since the parent that nothing deleted. Negative if there are more instead."""
    lost = before.live + tally.added - tally.removed - tally.live
    if tally.missing or lost <= 0:
        return lost
    # No total says that files are lacking, so whatever else could explain it counts.
    removes_nothing = is_append(snapshot) or (
        snapshot.summary is not None
        and snapshot.summary.operation == Operation.REPLACE
        and counter(snapshot, "manifests-replaced") is not None
    )
    if not removes_nothing and counter(snapshot, _REMOVED[kind]) is None:
        return 0
    if counter(snapshot, f"added-{kind}-files") is None:
        # Its added entries may be copies, except for an append's one new file.
        surely_new = min(tally.added, 1) if is_append(snapshot) else 0
        return max(lost - tally.added + surely_new, 0)
    return lost


def _tallies(snapshot: Snapshot, rows: Sequence[Manifest]) -> dict[str, _Tally | None]:
    return {kind: _tally(snapshot, rows, kind) for kind in _ROW_TOTALS}


def _tally(snapshot: Snapshot, rows: Iterable[Manifest], kind: str) -> _Tally | None:
    """None for an old list that has no counts."""
    rows = [row for row in rows if row.holds_deletes == (kind == "delete")]
    if any(row.added_files_count is None or row.existing_files_count is None for row in rows):
        return None
    live = sum((row.added_files_count or 0) + (row.existing_files_count or 0) for row in rows)
    total = counter(snapshot, f"total-{kind}-files")
    # A total that is absent or too low still leaves the files that the snapshot added.
    missing = max(max(total or 0, counter(snapshot, f"added-{kind}-files") or 0) - live, 0)
    if missing:
        totals = [counter(snapshot, name) for name in _ROW_TOTALS[kind]]
        found = sum((row.added_rows_count or 0) + (row.existing_rows_count or 0) for row in rows)
        if found and None not in totals and sum(filter(None, totals)) == found:
            missing = 0
    own = [row for row in rows if row.added_snapshot_id == snapshot.snapshot_id]
    added = sum(row.added_files_count or 0 for row in own)
    removed = sum(row.deleted_files_count or 0 for row in own)
    # Some writers copy entries as added, or drop a manifest without deleted entries.
    return _Tally(
        live=live,
        added=min(added, counter(snapshot, f"added-{kind}-files") or added),
        removed=max(removed, counter(snapshot, _REMOVED[kind]) or 0),
        missing=missing,
        is_oddly_empty=kind == "data" and not rows and total is None and is_append(snapshot),
    )


def _name(location: str) -> str:
    return location.rpartition("/")[2]
