"""Say what a table holds, with no help from the contender that wrote it.

pyiceberg lists the live files, and DuckDB reads them and applies the deletes. Equality deletes are
taken to be on `id`, which no two partitions share.
"""

from dataclasses import dataclass

import duckdb
import pyarrow as pa
from pyiceberg.manifest import DataFileContent, ManifestEntry
from pyiceberg.table import Table


@dataclass(frozen=True, slots=True, kw_only=True)
class Contents:
    files: int
    size_bytes: int
    rows: int
    # A sum, so order does not count. XOR would let two copies of a row cancel out.
    row_hash: int

    def has_rows_of(self, other: "Contents") -> bool:
        return (self.rows, self.row_hash) == (other.rows, other.row_hash)


def read_contents(table: Table) -> Contents:
    manifests = table.current_snapshot().manifests(table.io)
    live = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]
    data, positions, keys = (
        [entry for entry in live if entry.data_file.content == kind] for kind in DataFileContent
    )
    if not data:
        return Contents(files=0, size_bytes=0, rows=0, row_hash=0)
    columns = ", ".join(f'd."{field.name}"' for field in table.schema().fields)
    query = f"SELECT count(*), sum(hash({columns})) FROM data d"
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        _view(database, "data", data)
        if positions:
            _view(database, "positions", positions)
            query += (
                " ANTI JOIN positions p ON p.file_path = d.location AND p.pos = d.file_row_number"
            )
        if keys:
            _view(database, "keys", keys)
            query += " ANTI JOIN keys k ON k.id = d.id AND k.sequence_number > d.sequence_number"
        [(rows, row_hash)] = database.execute(query).fetchall()
    size_bytes = sum(entry.data_file.file_size_in_bytes for entry in data)
    return Contents(files=len(data), size_bytes=size_bytes, rows=rows, row_hash=row_hash)


def _view(database: duckdb.DuckDBPyConnection, name: str, entries: list[ManifestEntry]) -> None:
    locations = [entry.data_file.file_path for entry in entries]
    paths = [location.removeprefix("file://") for location in locations]
    ages = [entry.sequence_number for entry in entries]
    listed = pa.table({"filename": paths, "location": locations, "sequence_number": ages})
    database.register(f"{name}_files", listed)
    # Folder names must not stand in for a partition column that a file lost.
    database.read_parquet(
        paths, hive_partitioning=False, filename=True, file_row_number=True
    ).create_view(f"{name}_rows")
    database.execute(f"CREATE VIEW {name} AS FROM {name}_rows JOIN {name}_files USING (filename)")
