"""Tell the files of embedded databases, which look like orphans but may hold a catalog."""

import re
from collections.abc import Iterable

from compaction_assets import storage

# SQLite, DuckDB and H2 by their endings, and the folder of Hive's Derby.
_NAME = re.compile(r"\.(?:db3?|sqlite3?|duckdb|ducklake)$|/metastore_db/", re.IGNORECASE)
_JOURNAL = re.compile(r"(?:-wal|-shm|-journal|\.wal)$")
_TABLE_FILES = (".parquet", ".avro", ".orc", ".puffin", ".metadata.json")


def among(locations: Iterable[str]) -> set[str]:
    return {location for location in locations if _is_database(_JOURNAL.sub("", location))}


def _is_database(location: str) -> bool:
    if location.endswith(_TABLE_FILES):
        return False
    if _NAME.search(location):
        return True
    if not storage.is_local(location):
        return False
    try:
        with open(storage.local_path(location), "rb") as file:
            start = file.read(16)
    except OSError as error:
        # A file that we may not read could be a database.
        return isinstance(error, PermissionError)
    return start == b"SQLite format 3\0" or start[8:12] == b"DUCK"
