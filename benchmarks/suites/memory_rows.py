"""Say what a table holds where one plain scan will not do: mixed schemas, or very many columns."""

from collections import defaultdict
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import ManifestContent
from pyiceberg.table import Table

from benchmarks.contents import Contents, read_contents
from compaction_assets_tests.kit.locations import path_of

_SLICE_COLUMNS = 500


def contents_of(table: Table) -> Contents:
    manifests = table.current_snapshot().manifests(table.io)
    live = {
        manifest: [entry.data_file for entry in manifest.fetch_manifest_entry(table.io)]
        for manifest in manifests
    }
    if any(files and m.content == ManifestContent.DELETES for m, files in live.items()):
        return read_contents(table, path_of, 1)
    files = [file for listed in live.values() for file in listed]
    names = [field.name for field in table.schema().fields]
    digest = _of_cells if len(names) > _SLICE_COLUMNS else _of_rows
    links: dict[int, list[str]] = defaultdict(list)
    for file in files:
        links[Path(path_of(file.file_path)).stat().st_ino].append(path_of(file.file_path))
    rows = row_hash = 0
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.execute("SET enable_external_file_cache = false")
        for paths in links.values():
            count, total = digest(database, paths[0], names)
            rows, row_hash = rows + len(paths) * count, row_hash + len(paths) * total
    size_bytes = sum(file.file_size_in_bytes for file in files)
    return Contents(files=len(files), size_bytes=size_bytes, rows=rows, row_hash=row_hash)


def _of_rows(database: duckdb.DuckDBPyConnection, path: str, names: list[str]) -> tuple[int, int]:
    rows = database.read_parquet(path, hive_partitioning=False)
    columns = ", ".join(f'"{name}"' if name in rows.columns else "NULL" for name in names)
    [(count, total)] = rows.aggregate(f"count(*), sum(hash({columns}))").fetchall()
    return count, total


def _of_cells(database: duckdb.DuckDBPyConnection, path: str, names: list[str]) -> tuple[int, int]:
    """Each value with its column and its row's id. All columns but the id are strings."""
    file, total = pq.ParquetFile(path), 0
    ids = file.read(names[:1])[0].to_numpy()
    for first in range(1, len(names), _SLICE_COLUMNS):
        columns = file.read(names[first : first + _SLICE_COLUMNS], use_threads=False).columns
        values = pa.concat_arrays([chunk for column in columns for chunk in column.chunks])
        at = np.flatnonzero(values.is_valid().to_numpy(zero_copy_only=False))
        cells = {"id": ids[at % len(ids)], "c": first + at // len(ids), "v": values.drop_null()}
        [(part,)] = database.from_arrow(pa.table(cells)).aggregate("sum(hash(id, c, v))").fetchall()
        total += part or 0
    return len(ids), total
