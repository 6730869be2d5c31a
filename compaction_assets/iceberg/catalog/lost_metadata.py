"""Erase the metadata file of a commit that lost its swap, which pyiceberg leaves behind."""

import re
from contextlib import suppress
from traceback import walk_tb

from pyiceberg.table import StagedTable, Table

from compaction_assets import storage
from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.catalog.catalogs import load_table

_VERSION = re.compile(r".*/(\d+)-[^/]+\.metadata\.json")


def erase_lost_metadata(table: Table, error: Exception) -> None:
    # A client-side catalog tells nobody the file's name, but the frame that raised still has it.
    written = {
        value.metadata_location
        for frame, _ in walk_tb(error.__traceback__)
        for value in frame.f_locals.values()
        if isinstance(value, StagedTable)
    }
    for location in written:
        # What cannot be erased now is an orphan like any other.
        with suppress(CompactionError):
            now = load_table(table.catalog, table.name())
            # Another table that has taken the name has the same version numbers.
            if now.metadata.table_uuid == table.metadata.table_uuid and _has_lost(now, location):
                storage.delete(table.io, location)


def _has_lost(table: Table, location: str) -> bool:
    """A success can come back as a conflict. The proof is another file with the same version."""
    kept = {table.metadata_location, *(old.metadata_file for old in table.metadata.metadata_log)}
    winners = {_version(other) for other in kept} - {None}
    return location not in kept and _version(location) in winners


def _version(location: str) -> int | None:
    return int(found[1]) if (found := _VERSION.fullmatch(location)) else None
