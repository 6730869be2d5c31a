"""Files that a table names by a relative path, as `add_files` leaves them.

Such a path means another file in each folder that a process starts in. A table whose metadata has
a relative path too loads from one folder only, which settles it.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

import pyarrow.parquet as pq
from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from compaction_assets import storage
from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.locations import OUR_OUTPUT, folders_of
from compaction_assets.iceberg.manifests.entries import Entry, fetch_manifests
from compaction_assets.iceberg.manifests.manifest_list import read_manifest_list
from compaction_assets.iceberg.partitions import partitionings

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}[^/]*$")


def is_adrift(metadata: TableMetadata, location: str) -> bool:
    return storage.is_relative(location) and not storage.is_relative(folders_of(metadata)[1])


def unsure_among(
    io: FileIO, metadata: TableMetadata, files: Iterable[tuple[str, int]], warnings: list[str]
) -> set[str]:
    """Of these locations and sizes, those that may not be erased from here."""
    unsure = {
        location
        for location, size_bytes in files
        if is_adrift(metadata, location)
        and not (_UUID.search(location) and storage.size_of(io, location) == size_bytes)
    }
    if unsure:
        warnings.append(
            f"Unused files left in place: {len(unsure):,}, such as {min(unsure)!r}. Their paths "
            "are relative, so they could mean other files here. Delete them by hand."
        )
    return unsure


def refuse_unfound(metadata: TableMetadata, needed: str) -> None:
    """It may be a link to a file that would then seem unused. Writers' own files never are."""
    if is_adrift(metadata, needed) and not (_UUID.search(needed) or _exists(needed)):
        raise _not_here(needed)


def refuse_stray_outputs(metadata: TableMetadata) -> None:
    folder, _ = folders_of(metadata)
    if is_adrift(metadata, folder) and not _exists(folder):
        raise CompactionError(
            f"Cannot write to {folder!r}: its path is relative, and the current folder has no such "
            "folder. Make write.data.path absolute, or run from where the table's writers do."
        )


def refuse_namesakes(
    io: FileIO, metadata: TableMetadata, head: Snapshot, adrift: Sequence[Entry]
) -> None:
    """Unless each file that is found from here is as its manifest describes it."""
    if namesake := next(_namesakes(io, metadata, head, adrift), None):
        raise _not_here(namesake)


def _not_here(location: str) -> CompactionError:
    return CompactionError(
        f"Cannot use {location!r}: its path is relative, and the current folder has no such file, "
        "or another of that name. Run from the folder that it was added from."
    )


def _exists(location: str) -> bool:
    return os.path.lexists(storage.local_path(location))


def _is_our_output(location: str) -> bool:
    folder, _, name = location.rpartition("/")
    return bool(folder and OUR_OUTPUT.match(name))


def _namesakes(
    io: FileIO, metadata: TableMetadata, head: Snapshot, adrift: Sequence[Entry]
) -> Iterator[str]:
    yield from (e.location for e in adrift if storage.size_of(io, e.location) != e.size_bytes)
    # Parts of one export often have the same names and sizes.
    doubtful = {
        entry
        for entry in adrift
        if not (entry.content or entry.is_foreign or _is_our_output(entry.location))
    }
    digests, specs = {entry.manifest for entry in doubtful}, partitionings(metadata)
    rows = [row for row in read_manifest_list(io, head.manifest_list) if row.digest in digests]
    for file in fetch_manifests(io, rows):
        for stored in file.live_entries(specs[file.manifest.partition_spec_id]):
            location = stored.entry.location
            if stored.entry in doubtful and not _has_bounds(io, metadata, location, stored.metrics):
                yield location


def _has_bounds(
    io: FileIO, metadata: TableMetadata, location: str, recorded: Sequence[Mapping[int, Any]]
) -> bool:
    """Whether `add_files` would record these, under any schema that the table has had."""
    # Imported late, since it is slow to load and seldom needed.
    from pyiceberg.io import pyarrow as importing

    with storage.accessing(location, "read"), closing(storage.open_input(io, location)) as stream:
        footer = pq.read_metadata(stream)
    for schema in metadata.schemas:
        with suppress(LookupError, TypeError, ValueError):
            found = importing.data_file_statistics_from_parquet_metadata(
                footer,
                importing.compute_statistics_plan(schema, metadata.properties),
                importing.parquet_path_to_id_mapping(schema),
            ).to_serialized_dict()
            pairs = zip(recorded, (found["lower_bounds"], found["upper_bounds"]), strict=False)
            if all(_agree(old[id], new[id]) for old, new in pairs for id in old.keys() & new):
                return True
    return False


def _agree(one: bytes, other: bytes) -> bool:
    """One may be cut shorter, and then end in a character that is rounded up."""
    shorter, longer = sorted((one, other), key=len)
    return one == other or (len(shorter) < len(longer) and longer.startswith(shorter[:-1]))
