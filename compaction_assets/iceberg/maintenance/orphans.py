"""Delete old files under a table's locations that are not reachable.

The files are listed first, then the staged records are read, and then the metadata is loaded.
Work moves from the first to the last, so whatever is committed in between is seen in one of them.
What was reachable even before the listing is only counted, so that it takes no memory.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from io import BytesIO

from pyiceberg.exceptions import ValidationError
from pyiceberg.serializers import Compressor, FromByteStream

from compaction_assets import storage
from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.locations import OUR_OUTPUT, folders_of
from compaction_assets.iceberg.maintenance import databases, other_tables
from compaction_assets.iceberg.maintenance.path_matching import (
    FileKeys,
    KeySet,
    folder_key,
    misread_among,
)
from compaction_assets.iceberg.maintenance.reachable_files import ReachableFiles
from compaction_assets.policy import Maintenance
from compaction_assets.policy.times import cutoff_of
from compaction_assets.report import Freed
from compaction_assets.storage import ListedFile

_OUR_RECORD = re.compile(r"([0-9a-f]{32})\.(?:started|staged|tombstone|intent-\d+)\.json")
# Manifests, and the deletes that a commit carries over to its outputs.
_COMMITS_WRITE = (".avro", "-deletes.parquet", ".puffin")
_STATISTICS = re.compile(r"\.stats$|^partition-stats-")
_VERSION = re.compile(r"v?(\d+)[-.]")
# So few orphans are no sign that the table was misread, whatever their share.
_ALWAYS_PLAUSIBLE_FILES = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Staging:
    folder: str
    rewrite_ids: Collection[str]
    committable_since: float
    """A file of ours that is newer may have a record in a folder that we were not told of."""
    committing_since: float
    """A manifest or delete file that is newer may belong to a commit under way."""


class _DataCount:
    """Old metadata files can rightly outnumber everything else, so only data counts."""

    def __init__(self, table: TableHandle, files: Iterable[ListedFile] = ()) -> None:
        self._keys, folders = FileKeys(), folders_of(table.metadata)
        data, metadata = (self._keys.of(f"{at}/")[0] for at in folders)
        self._apart = {"metadata", metadata} - {data}
        self.files = self.size_bytes = 0
        for file in files:
            self.add(file)

    def add(self, file: ListedFile) -> None:
        if self._keys.of(file.location)[0] not in self._apart:
            self.files += 1
            self.size_bytes += file.size_bytes

    def take_from(self, files: dict[str, ListedFile], reachable: KeySet) -> None:
        for location in [location for location in files if location in reachable]:
            self.add(files.pop(location))


def remove_orphans(
    table: TableHandle,
    options: Maintenance,
    read_staging: Callable[[], Staging],
    others: other_tables.OtherTables,
    warnings: list[str],
    *,
    dry_run: bool,
) -> Freed:
    assert options.orphan_age is not None
    cutoff = cutoff_of(options.orphan_age, time.time())
    roots = _roots(table, warnings)
    reachable, in_use = ReachableFiles(table.io), _DataCount(table)
    stored = _stored(table, roots, options.orphan_inventory)
    unreachable, telling = _list(stored, KeySet(_reachable(table, reachable)), in_use)
    staging = read_staging()
    if not _may_still_erase(table):
        return Freed()

    in_use.take_from(unreachable, KeySet(_reachable(table, reachable)))
    for location in _next_versions(table, unreachable):
        in_use.take_from(unreachable, KeySet(_reachable_from(table, location)))
    staging = _with_hidden_rewrites(staging, unreachable.values())
    orphans = [
        file
        for file in unreachable.values()
        if _is_due(file, cutoff, staging)
        and any(_is_plainly_inside(root, file.location) for root in roots)
    ]
    if kept := databases.among(file.location for file in orphans):
        warnings.append(f"{min(kept)} was left alone: it is a database file, maybe a catalog.")
        orphans = [file for file in orphans if file.location not in kept]
    if options.orphan_inventory:
        orphans = _in_own_folders(table, orphans, "an inventory may lack its metadata", warnings)
        orphans = _still_old(table, orphans, cutoff, staging, warnings)
    if orphans:
        foreign = other_tables.seen_in_listing(table, roots, telling, unreachable)
        foreign |= {
            folder_key(staging.folder),
            *others.claims(table, roots, warnings),
        }
        orphans = _outside(foreign, orphans, table.name, warnings)
        if others.has_unknown(table):
            orphans = _in_own_folders(table, orphans, "not all tables could be read", warnings)
        misread = misread_among(table.io, (file.location for file in orphans), warnings)
        # All that may have taken minutes, and an old file can be added to a table.
        if not _may_still_erase(table):
            return Freed()
        added = KeySet(_reachable(table, reachable))
        orphans = [f for f in orphans if f.location not in added and f.location not in misread]
    if doubt := _doubt(_DataCount(table, orphans), in_use, options.max_orphan_share):
        if not dry_run:
            raise CompactionError(f"No orphan of {table.name} was removed: {doubt}")
        warnings.append(f"A real run would stop: {doubt}")
    if not dry_run:
        storage.delete_all(table.io, (file.location for file in orphans))
    return Freed(
        files=tuple(sorted(file.location for file in orphans)),
        size_bytes=sum(file.size_bytes for file in orphans),
    )


def _may_still_erase(table: TableHandle) -> bool:
    if not table.reload():
        raise CompactionError(f"{table.name} was dropped or replaced. No orphan was removed.")
    return table.may_erase


def _roots(table: TableHandle, warnings: list[str]) -> list[str]:
    metadata, name = table.metadata, table.table.name()[-1]
    roots = [metadata.location.rstrip("/")]
    for folder in folders_of(metadata):
        key = folder_key(folder)
        if key.startswith(tuple(map(folder_key, roots))):
            continue
        # Tables of catalogs that we cannot see may share any other.
        is_own = f"/{name}/" in key or str(table.uuid) in key
        if is_own and not any(folder_key(root).startswith(key) for root in roots):
            roots.append(folder)
        else:
            warnings.append(f"{folder} was not searched for orphans: other tables may use it.")
    return roots


def _reachable(table: TableHandle, reachable: ReachableFiles) -> Iterator[str]:
    yield table.table.metadata_location
    yield from (entry.metadata_file for entry in table.metadata.metadata_log)
    yield from reachable.of(table.metadata)


def _reachable_from(table: TableHandle, location: str) -> Iterator[str]:
    """A metadata file that the catalog does not know may be half written, or lack its files."""
    yield location
    with suppress(storage.MissingFileError, ValidationError, ValueError, EOFError):
        data = BytesIO(storage.read_bytes(table.io, location))
        compressor = Compressor.get_compressor(location)
        metadata = FromByteStream.table_metadata(data, compression=compressor)
        yield from ReachableFiles(table.io).of(
            metadata, {s.snapshot_id for s in table.metadata.snapshots}
        )


def _stored(
    table: TableHandle, roots: Sequence[str], inventory: str | None
) -> Iterator[ListedFile]:
    if inventory:
        # Imported late, since it needs pyarrow's CSV reader.
        from compaction_assets.iceberg.maintenance.storage_inventory import files_of

        yield from files_of(table, inventory, roots)
        return
    try:
        for root in roots:
            yield from storage.walk_files(table.io, root)
    except storage.StorageError as error:
        if storage.is_denial(error) and not storage.is_local(roots[0]):
            error.args = (f"{error} If it may not be listed, give orphan_inventory.",)
        raise


def _still_old(
    table: TableHandle,
    orphans: Sequence[ListedFile],
    cutoff: float,
    staging: Staging,
    warnings: list[str],
) -> list[ListedFile]:
    """An inventory only names candidates. Each may have gone since, or been written again."""
    now, denied = storage.look_up(table.io, [file.location for file in orphans])
    if denied:
        warnings.append(
            f"Files of the inventory that are gone, or may not be read: {len(denied):,}, such as "
            f"{min(denied)}."
        )
    return [file for file in now if _is_due(file, cutoff, staging)]


def _in_own_folders(
    table: TableHandle, orphans: Sequence[ListedFile], doubt: str, warnings: list[str]
) -> list[ListedFile]:
    """Elsewhere under its location, a table that we cannot see may be at home."""
    own = tuple(map(folder_key, folders_of(table.metadata)))
    why = f"it may be another table's, and {doubt}"
    return _sparing(lambda folder: not folder.startswith(own), why, orphans, warnings)


def _list(
    stored: Iterable[ListedFile], reachable: KeySet, in_use: _DataCount
) -> tuple[dict[str, ListedFile], list[str]]:
    """The files that are not reachable, and those that may be a sign of another table."""
    unreachable, telling = {}, []
    for file in stored:
        if file.location in reachable:
            in_use.add(file)
        else:
            unreachable[file.location] = file
        if other_tables.may_show_another_table(file.location):
            telling.append(file.location)
    return unreachable, telling


def _with_hidden_rewrites(staging: Staging, unreachable: Iterable[ListedFile]) -> Staging:
    """A rewrite staged in a folder unknown to us may be committing, once it has an output."""
    times = (
        file.modified_at
        for file in unreachable
        if file.modified_at >= staging.committable_since
        and (ours := OUR_OUTPUT.match(file.location.rpartition("/")[2]))
        and ours[1] not in staging.rewrite_ids
    )
    return replace(staging, committing_since=min([staging.committing_since, *times]))


def _is_plainly_inside(root: str, location: str) -> bool:
    """Not hidden, as Spark decides it, and not reached through a symbolic link."""
    if (relative := location.removeprefix(f"{root}/")) == location:
        return False
    if any(part.startswith((".", "_")) and "=" not in part for part in relative.split("/")):
        return False
    return not storage.is_local(root) or (
        os.path.realpath(storage.local_path(location)) == folder_key(root) + relative
    )


def _is_due(file: ListedFile, cutoff: float, staging: Staging) -> bool:
    return 0 < file.modified_at < cutoff and not _is_protected(file, staging)


def _is_protected(file: ListedFile, staging: Staging) -> bool:
    name = file.location.rpartition("/")[2]
    if ours := OUR_OUTPUT.match(name) or _OUR_RECORD.fullmatch(name):
        return ours[1] in staging.rewrite_ids or file.modified_at >= staging.committable_since
    is_being_committed = (
        name.endswith(_COMMITS_WRITE) and file.modified_at >= staging.committing_since
    )
    return is_being_committed or name == "version-hint.text" or bool(_STATISTICS.search(name))


def _outside(
    foreign: Collection[str], orphans: Sequence[ListedFile], table: str, warnings: list[str]
) -> list[ListedFile]:
    prefixes, why = tuple(foreign), f"{table} may not own all its files"
    return _sparing(lambda folder: folder.startswith(prefixes), why, orphans, warnings)


def _sparing(
    is_spared: Callable[[str], bool], why: str, orphans: Sequence[ListedFile], warnings: list[str]
) -> list[ListedFile]:
    """`is_spared` is given each folder's key."""
    folders = {file.location.rpartition("/")[0] for file in orphans}
    if spared := {folder for folder in folders if is_spared(folder_key(folder))}:
        warnings.append(f"{min(spared)} was left alone: {why}.")
    return [file for file in orphans if file.location.rpartition("/")[0] not in spared]


def _next_versions(table: TableHandle, unreachable: Iterable[str]) -> list[str]:
    """Metadata files one version ahead: of a commit under way, or failed, or in another catalog.

    No commit of this catalog leaves one that is further ahead.
    """
    folder, _, name = table.table.metadata_location.rpartition("/")
    current, found = _VERSION.match(name), []
    for location in filter(other_tables.is_metadata, unreachable):
        other_folder, _, other_name = location.rpartition("/")
        other = _VERSION.match(other_name)
        if not current or not other or folder_key(other_folder) != folder_key(folder):
            continue
        if int(other[1]) > int(current[1]) + 1:
            raise CompactionError(
                f"{location} is newer than the metadata that the catalog has for {table.name}, so "
                "another catalog or table may own these files. No orphan was removed."
            )
        if int(other[1]) > int(current[1]):
            found.append(location)
    return found


def _doubt(doomed: _DataCount, live: _DataCount, max_share: float) -> str | None:
    if not doomed.files or (live.files and doomed.files <= _ALWAYS_PLAUSIBLE_FILES):
        return None
    share = max(
        doomed.files / (doomed.files + live.files),
        doomed.size_bytes / max(doomed.size_bytes + live.size_bytes, 1),
    )
    if share <= max_share:
        return None
    return (
        f"{doomed.files:,} files, {share:.0%} of its data, look like orphans, which is "
        "suspiciously many. Check them with a dry run, and if they are unused, raise "
        "max_orphan_share."
    )
