"""Costs that must not grow with a table's age, or with the square of a folder's size."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.types import LongType

from benchmarks.suites.memory_files import create_table
from compaction_assets import Policy, compact, maintain
from compaction_assets_tests.kit.clients import open_catalog

_ROWS_PER_ROUND = 4_000


def grow_sorted(rounds: int, **options: Any) -> tuple[float, int, bool]:
    """Append random keys and compact, again and again.

    Gives how often compaction wrote a row on average, the deepest that well-sized files ever
    overlapped, and whether the rows are right. A z-order's depth is its number of layers.
    """
    random, policy = np.random.default_rng(0), Policy(target_file_size="200KB", **options)
    written = deepest = 0
    with tempfile.TemporaryDirectory() as folder:
        catalog = open_catalog(Path(folder, "catalog.db"), folder)
        catalog.create_namespace("db")
        table = create_table(catalog, key=LongType())
        for number in range(rounds):
            ids = np.arange(_ROWS_PER_ROUND) + number * _ROWS_PER_ROUND
            rows = {"id": ids, "key": random.integers(2**62, size=len(ids))}
            table.refresh().append(pa.table(rows))
            written += compact(table.refresh(), policy).work.rows_written
            if number % 10 == 0:
                maintain(table.refresh(), expire_older_than="0s", rewrite_manifests=True)
            files = [task.file for task in table.refresh().scan().plan_files()]
            sized = [file for file in files if file.file_size_in_bytes >= 150_000]
            deepest = max(deepest, _depth([file.file_path for file in sized], policy))
        ids = pq.read_table([file.file_path for file in files], columns=["id"])["id"].to_numpy()
    every = np.arange(rounds * _ROWS_PER_ROUND)
    return written / len(every), deepest, np.array_equal(np.sort(ids), every)


def _depth(paths: list[str], policy: Policy) -> int:
    if policy.strategy == "zorder":
        return len({Path(path).name.partition("-")[0] for path in paths})
    keys = [pq.read_metadata(path).row_group(0).column(1).statistics for path in paths]
    return max((sum(b.min <= a.min <= b.max for b in keys) for a in keys), default=0)


def folder_cpu_seconds(groups: int) -> tuple[float, bool]:
    """For one folder of so many partitions of three files, and whether the rows are right."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(3 * groups):
            name = f"sensor{number // 3}_{number % 3}.parquet"
            pq.write_table(pa.table({"id": [number]}), Path(folder, name))
        started = time.process_time()
        report = compact(folder, Policy(name_pattern=r"(sensor\d+)_\d\.parquet"))
        seconds = time.process_time() - started
        ids = sorted(pq.read_table(folder)["id"].to_pylist())
    return seconds, report.files_after == groups and ids == list(range(3 * groups))
