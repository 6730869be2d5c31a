"""Files that a table names by a relative path, as `add_files` leaves them.

Such a path means another file in each folder that a process starts in. A table whose own location
is relative loads from one folder only, which settles it.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from compaction_assets import storage
from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.manifests.entries import Entry, fetch_manifests
from compaction_assets.iceberg.manifests.manifest_list import read_manifest_list
from compaction_assets.iceberg.partitions import partitionings

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


def is_adrift(metadata: TableMetadata, location: str) -> bool:
    return storage.is_relative(location) and not storage.is_relative(metadata.location)


def adrift_among(
    metadata: TableMetadata, locations: Iterable[str], warnings: list[str]
) -> set[str]:
    adrift = {location for location in locations if is_adrift(metadata, location)}
    if adrift:
        warnings.append(
            f"Unused files left in place: {len(adrift):,}, such as {min(adrift)!r}. Their paths "
            "are relative, so they could mean other files here. Delete them by hand."
        )
    return adrift


def refuse_namesakes(
    io: FileIO, metadata: TableMetadata, head: Snapshot, adrift: Sequence[Entry]
) -> None:
    """Unless each file that is found from here is as its manifest describes it."""
    if namesake := next(_namesakes(io, metadata, head, adrift), None):
        raise CompactionError(
            f"Cannot use {namesake!r}: its path is relative, and the current folder has no such "
            "file, or another of that name. Run from the folder that it was added from."
        )


def _namesakes(
    io: FileIO, metadata: TableMetadata, head: Snapshot, adrift: Sequence[Entry]
) -> Iterator[str]:
    yield from (e.location for e in adrift if storage.size_of(io, e.location) != e.size_bytes)
    # Parts of one export often have the same names and sizes.
    doubtful = {
        entry
        for entry in adrift
        if not (entry.content or entry.is_foreign or _UUID.search(entry.location.split("/")[-1]))
    }
    digests, specs = {entry.manifest for entry in doubtful}, partitionings(metadata)
    rows = [row for row in read_manifest_list(io, head.manifest_list) if row.digest in digests]
    for file in fetch_manifests(io, rows):
        for stored in file.live_entries(specs[file.manifest.partition_spec_id]):
            location = stored.entry.location
            if stored.entry in doubtful and _bounds_differ(io, metadata, location, stored.metrics):
                yield location


def _bounds_differ(
    io: FileIO, metadata: TableMetadata, location: str, recorded: Sequence[Mapping[int, Any]]
) -> bool:
    # Imported late, since it is slow to load and seldom needed.
    from pyiceberg.io.pyarrow import parquet_file_to_data_file

    with storage.accessing(location, "read"):
        try:
            found = parquet_file_to_data_file(io, metadata, location)
        except (ValueError, LookupError):
            # The schema or the spec has changed since, so only the size is left to go by.
            return False
    # A promotion, or another truncation, changes a bound's length.
    return any(
        len(then[field]) == len(now[field]) and then[field] != now[field]
        for then, now in zip(recorded, (found.lower_bounds, found.upper_bounds), strict=False)
        for field in then.keys() & now.keys()
    )
