"""Delete old files under a table's locations that are not reachable.

The files are listed first, then the staged records are read, and then the metadata is loaded.
Work moves from the first to the last, so whatever is committed in between is seen in one of them.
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
from compaction_assets.iceberg import properties
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.maintenance import databases, other_tables
from compaction_assets.iceberg.maintenance.path_matching import (
    file_key,
    folder_key,
    local_path,
    misread_among,
)
from compaction_assets.iceberg.maintenance.reachable_files import ReachableFiles
from compaction_assets.policy import Maintenance
from compaction_assets.report import Freed
from compaction_assets.storage import ListedFile

_OUR_OUTPUT = re.compile(r"([0-9a-f]{32})-\d{5,}-[0-9a-f]{8}-\d{5,}-c")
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


def remove_orphans(
    table: TableHandle,
    options: Maintenance,
    read_staging: Callable[[], Staging],
    warnings: list[str],
    *,
    dry_run: bool,
) -> Freed:
    assert options.orphan_age is not None
    cutoff = time.time() - options.orphan_age.total_seconds()
    roots = _roots(table, warnings)
    listings = {root: storage.list_files(table.io, root, recursive=True) for root in roots}
    listed = [file for files in listings.values() for file in files]
    staging = read_staging()
    if not _may_still_erase(table):
        return Freed()

    reachable = ReachableFiles(table.io)
    unreachable = _unreachable(listed, _reachable(table, reachable))
    for location in _next_versions(table, unreachable):
        unreachable = _unreachable(list(unreachable.values()), _reachable_from(table, location))
    staging = _with_hidden_rewrites(staging, unreachable.values())
    visible = {
        file.location
        for root, files in listings.items()
        for file in files
        if file.location in unreachable and _is_plainly_inside(root, file.location)
    }
    orphans = [
        file
        for file in unreachable.values()
        if 0 < file.modified_at < cutoff
        and file.location in visible
        and not _is_protected(file, staging)
    ]
    if kept := databases.among(file.location for file in orphans):
        warnings.append(f"{min(kept)} was left alone: it is a database file, maybe a catalog.")
        orphans = [file for file in orphans if file.location not in kept]
    if orphans:
        foreign = other_tables.seen_in_listing(
            table, roots, (f.location for f in listed), unreachable
        )
        foreign |= {
            folder_key(staging.folder),
            *other_tables.known_to_catalog(table, roots, warnings),
        }
        orphans = _outside(foreign, orphans, table.name, warnings)
        misread = misread_among(table.io, (file.location for file in orphans), warnings)
        # All that may have taken minutes, and an old file can be added to a table.
        if not _may_still_erase(table):
            return Freed()
        still = _unreachable(orphans, _reachable(table, reachable))
        orphans = [file for location, file in still.items() if location not in misread]
    if doubt := _doubt(table, orphans, listed, unreachable, options.max_orphan_share):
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
    return properties.may_erase(table.metadata.properties)


def _roots(table: TableHandle, warnings: list[str]) -> list[str]:
    metadata, name = table.metadata, table.table.name()[-1]
    roots = [metadata.location.rstrip("/")]
    for folder in other_tables.folders_of(metadata):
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


def _unreachable(listed: Sequence[ListedFile], reachable: Iterable[str]) -> dict[str, ListedFile]:
    keys = [file_key(file.location) for file in listed]
    left = set(keys)
    for location in reachable:
        left.discard(file_key(location))
        if left and storage.is_local(location) and os.path.islink(path := local_path(location)):
            left.discard(file_key(os.path.realpath(path)))
    return {file.location: file for file, key in zip(listed, keys, strict=True) if key in left}


def _with_hidden_rewrites(staging: Staging, unreachable: Iterable[ListedFile]) -> Staging:
    """A rewrite staged in a folder unknown to us may be committing, once it has an output."""
    times = (
        file.modified_at
        for file in unreachable
        if file.modified_at >= staging.committable_since
        and (ours := _OUR_OUTPUT.match(file.location.rpartition("/")[2]))
        and ours[1] not in staging.rewrite_ids
    )
    return replace(staging, committing_since=min([staging.committing_since, *times]))


def _is_plainly_inside(root: str, location: str) -> bool:
    """Not hidden, as Spark decides it, and not reached through a symbolic link."""
    relative = location[len(root) + 1 :]
    if any(part.startswith((".", "_")) and "=" not in part for part in relative.split("/")):
        return False
    return not storage.is_local(root) or (
        os.path.realpath(local_path(location)) == folder_key(root) + relative
    )


def _is_protected(file: ListedFile, staging: Staging) -> bool:
    name = file.location.rpartition("/")[2]
    if ours := _OUR_OUTPUT.match(name) or _OUR_RECORD.fullmatch(name):
        return ours[1] in staging.rewrite_ids or file.modified_at >= staging.committable_since
    is_being_committed = (
        name.endswith(_COMMITS_WRITE) and file.modified_at >= staging.committing_since
    )
    return is_being_committed or name == "version-hint.text" or bool(_STATISTICS.search(name))


def _outside(
    foreign: Collection[str], orphans: Sequence[ListedFile], table: str, warnings: list[str]
) -> list[ListedFile]:
    prefixes, folders = tuple(foreign), [file.location.rpartition("/")[0] for file in orphans]
    shared = {folder for folder in set(folders) if folder_key(folder).startswith(prefixes)}
    if shared:
        warnings.append(f"{min(shared)} was left alone: {table} may not own all its files.")
    return [file for file, folder in zip(orphans, folders, strict=True) if folder not in shared]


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


def _doubt(
    table: TableHandle,
    orphans: Sequence[ListedFile],
    listed: Sequence[ListedFile],
    unreachable: Collection[str],
    max_share: float,
) -> str | None:
    """Old metadata files can rightly outnumber everything else, so only data counts."""
    data, metadata = (file_key(f"{at}/")[0] for at in other_tables.folders_of(table.metadata))
    apart = {"metadata", metadata} - {data}

    def data_in(files: Sequence[ListedFile]) -> list[ListedFile]:
        return [file for file in files if file_key(file.location)[0] not in apart]

    doomed = data_in(orphans)
    live = data_in([file for file in listed if file.location not in unreachable])
    if not doomed or (live and len(doomed) <= _ALWAYS_PLAUSIBLE_FILES):
        return None
    sizes = [sum(file.size_bytes for file in files) for files in (doomed, live)]
    share = max(len(doomed) / (len(doomed) + len(live)), sizes[0] / max(sum(sizes), 1))
    if share <= max_share:
        return None
    return (
        f"{len(doomed):,} files, {share:.0%} of its data, look like orphans, which is suspiciously "
        "many. Check them with a dry run, and if they are unused, raise max_orphan_share."
    )
