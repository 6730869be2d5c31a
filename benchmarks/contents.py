"""Say what a table holds, with no help from the contender that wrote it.

pyiceberg lists the live files and DuckDB reads them. Delete files are not applied.
"""

from dataclasses import dataclass

import duckdb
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
    tasks = list(table.scan().plan_files())
    if any(task.delete_files for task in tasks):
        raise ValueError("The table has delete files, which the row check cannot apply.")
    if not tasks:
        return Contents(files=0, size_bytes=0, rows=0, row_hash=0)
    columns = ", ".join(f'"{field.name}"' for field in table.schema().fields)
    paths = [task.file.file_path.removeprefix("file://") for task in tasks]
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        # Folder names must not stand in for a partition column that a file lost.
        [(rows, row_hash)] = database.execute(
            f"SELECT count(*), sum(hash({columns})) "
            "FROM read_parquet(?, hive_partitioning = false)",
            [paths],
        ).fetchall()
    size_bytes = sum(task.file.file_size_in_bytes for task in tasks)
    return Contents(files=len(tasks), size_bytes=size_bytes, rows=rows, row_hash=row_hash)
