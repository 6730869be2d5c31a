"""Repartitioning `lineitem` by month of shipping, and its statistics, beside Spark's procedures.

Ours runs in a fresh process. Spark has made the same call on the same table once before.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator

import duckdb
from pyiceberg.table import Table
from pyiceberg.transforms import MonthTransform

from benchmarks.contenders.runners.job import TABLE
from benchmarks.contenders.warm_spark import warm_spark
from benchmarks.contents import Contents
from benchmarks.results import Figure
from benchmarks.usage import output_and_usage
from benchmarks.workloads.lake import Lake
from benchmarks.workloads.registry import LINEITEM
from compaction_assets import Policy, compact, maintain

CALLS = {"repartition": "rewrite_data_files", "statistics": "compute_table_stats"}

_BUDGET_BYTES = 2**30
_TIMES_AS_FAST = 3


def measure_procedures(
    parts: Iterable[str], repeats: int, log: Callable[[str], None]
) -> Iterator[Figure]:
    for part in parts:
        for figure in _compare(part, Lake(LINEITEM), repeats):
            log(f"{figure.name}: {figure.measured}")
            yield figure


def _compare(part: str, lake: Lake, repeats: int) -> Iterator[Figure]:
    ours, sparks, peaks = [], [], []
    with lake.pristine():
        pass
    with warm_spark(lake.catalog_file, lake.warehouse) as sql:
        for _ in range(repeats + 1):
            with lake.pristine():
                _by_month(lake.table())
                sparks.append(sql(f"CALL system.{CALLS[part]}(table => '{TABLE}')")[0])
            if len(sparks) == 1:
                continue
            with lake.pristine() as original:
                _by_month(lake.table())
                printed, usage = output_and_usage([sys.executable, "-m", __name__, part])
                ours.append(float(printed))
                peaks.append(usage["peak_rss_bytes"])
                result = _moved(lake, original) if part == "repartition" else _counted(lake)
    mine, theirs = statistics.median(ours), statistics.median(sparks[1:])
    yield Figure(
        f"{part}: time",
        f"{mine:.1f} s; Spark {theirs:.1f} s ({theirs / mine:.1f}x)",
        f"{_TIMES_AS_FAST}x or more",
        theirs >= _TIMES_AS_FAST * mine,
    )
    peak = max(peaks)
    yield Figure(
        f"{part}: peak memory", f"{peak / 2**20:.0f} MiB", "under 1 GiB", peak < _BUDGET_BYTES
    )
    yield result


def _by_month(table: Table) -> None:
    with table.update_spec() as spec:
        spec.remove_field(LINEITEM.partition_by).add_field("l_shipdate", MonthTransform())


def _paths(lake: Lake) -> list[str]:
    return [lake.local_path(task.file.file_path) for task in lake.table().scan().plan_files()]


def _moved(lake: Lake, original: Contents) -> Figure:
    found = lake.contents()
    [(months, pairs)] = duckdb.execute(
        "SELECT count(DISTINCT month), count(DISTINCT (month, filename)) FROM (SELECT "
        "date_trunc('month', l_shipdate) AS month, filename FROM read_parquet(?, filename = true))",
        [_paths(lake)],
    ).fetchall()
    is_right = found.has_rows_of(original) and months == pairs == found.files
    return Figure(
        "repartition: result", f"{found.files} files", "the same rows, a file a month", is_right
    )


def _counted(lake: Lake) -> Figure:
    table = lake.table()
    [file] = table.metadata.statistics
    counts = ", ".join(f"count(DISTINCT {field.name})" for field in table.schema().fields)
    [true] = duckdb.execute(f"SELECT {counts} FROM read_parquet(?)", [_paths(lake)]).fetchall()
    found = (int(blob.properties["ndv"]) for blob in file.blob_metadata)
    worst = max(abs(estimate / count - 1) for estimate, count in zip(found, true, strict=True))
    return Figure("statistics: worst error", f"{worst:.1%}", "at most 5%", worst <= 0.05)


if __name__ == "__main__":
    # The process that is measured. Spark's call loads the table too.
    catalog, policy = (
        Lake(LINEITEM).catalog(),
        Policy(repartition=True, memory_budget=_BUDGET_BYTES),
    )
    started = time.perf_counter()
    if sys.argv[1] == "repartition":
        compact(catalog.load_table(TABLE), policy)
    else:
        maintain(catalog.load_table(TABLE), policy, compute_stats=True)
    print(time.perf_counter() - started)
