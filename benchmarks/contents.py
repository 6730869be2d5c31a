"""Say what a table holds, with no help from the contender that wrote it.

pyiceberg lists the live files, and DuckDB reads them and applies the deletes. Equality deletes are
taken to be on `id`, which no two partitions share.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFileContent, ManifestEntry
from pyiceberg.table import Table


@dataclass(frozen=True, slots=True, kw_only=True)
class Contents:
    files: int
    size_bytes: int
    rows: int
    # A sum, so order does not count. XOR would let two copies of a row cancel out.
    row_hash: int
    # The best time of the query that reads and hashes every value.
    scan_seconds: float = field(default=0, repr=False)

    def has_rows_of(self, other: "Contents") -> bool:
        return (self.rows, self.row_hash) == (other.rows, other.row_hash)


def read_contents(table: Table, local_path: Callable[[str], str], scans: int) -> Contents:
    manifests = table.current_snapshot().manifests(table.io)
    live = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]
    data, positions, keys = (
        [entry for entry in live if entry.data_file.content == kind] for kind in DataFileContent
    )
    if not data:
        return Contents(files=0, size_bytes=0, rows=0, row_hash=0)
    columns = ", ".join(f'd."{column.name}"' for column in table.schema().fields)
    # With no deletes the files are scanned bare, so that no join dilutes the time.
    source = "data" if positions or keys else "data_rows"
    query = f"SELECT count(*), sum(hash({columns})) FROM {source} d"
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.execute("SET enable_external_file_cache = false")
        _view(database, "data", data, local_path)
        if positions:
            _view(database, "positions", positions, local_path)
            query += (
                " ANTI JOIN positions p ON p.file_path = d.location AND p.pos = d.file_row_number"
            )
        if keys:
            _view(database, "keys", keys, local_path)
            query += " ANTI JOIN keys k ON k.id = d.id AND k.sequence_number > d.sequence_number"
        times = []
        for _ in range(scans):
            started = time.perf_counter()
            [(rows, row_hash)] = database.execute(query).fetchall()
            times.append(time.perf_counter() - started)
    size_bytes = sum(entry.data_file.file_size_in_bytes for entry in data)
    return Contents(
        files=len(data),
        size_bytes=size_bytes,
        rows=rows,
        row_hash=row_hash,
        scan_seconds=min(times),
    )


def is_sorted(table: Table, local_path: Callable[[str], str]) -> bool:
    """Whether each partition's files, laid end to end, are in the order of its key, or of `id`."""
    fields = table.sort_order().fields
    key = table.schema().find_column_name(fields[0].source_id) if fields else "id"
    partitions = defaultdict(list)
    for task in table.scan().plan_files():
        ids = pq.ParquetFile(local_path(task.file.file_path)).read([key])[0].to_numpy()
        partitions[task.file.partition].append(ids)
    return all(
        np.all(np.diff(np.concatenate(sorted(files, key=lambda ids: (ids[0], ids[-1])))) >= 0)
        for files in partitions.values()
    )


def _view(
    database: duckdb.DuckDBPyConnection,
    name: str,
    entries: list[ManifestEntry],
    local_path: Callable[[str], str],
) -> None:
    locations = [entry.data_file.file_path for entry in entries]
    paths = [local_path(location) for location in locations]
    ages = [entry.sequence_number for entry in entries]
    listed = pa.table({"filename": paths, "location": locations, "sequence_number": ages})
    database.register(f"{name}_files", listed)
    # Folder names must not stand in for a partition column that a file lost.
    database.read_parquet(
        paths, hive_partitioning=False, filename=True, file_row_number=True
    ).create_view(f"{name}_rows")
    database.execute(f"CREATE VIEW {name} AS FROM {name}_rows JOIN {name}_files USING (filename)")
