"""Merge each leaf folder into one file with DuckDB: `duckdb_copy SOURCE DESTINATION`."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

source, destination = map(Path, sys.argv[1:])


def copy(folder: Path) -> None:
    # Level 1 is pyarrow's default, and so ours. DuckDB's own, 3, takes nearly twice as long.
    database.cursor().execute(
        "COPY (FROM read_parquet($files, hive_partitioning = false)) TO $output "
        "(FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)",
        {"files": str(folder / "*.parquet"), "output": str(destination / f"{folder.name}.parquet")},
    )


started = time.perf_counter()
destination.mkdir()
# A folder on each core is about twice as fast as all cores on each folder in turn.
database = duckdb.connect(config={"threads": 1, "enable_external_file_cache": False})
with ThreadPoolExecutor(os.cpu_count()) as pool:
    list(pool.map(copy, sorted(source.iterdir())))
print(json.dumps({"seconds": time.perf_counter() - started}))
