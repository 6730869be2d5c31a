"""Each maintenance step beside Spark's procedure, on one table that is put back after each run.

Ours runs in a fresh process. Spark has made the same call on the same table once before.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.contenders.runners.job import TABLE
from benchmarks.contenders.warm_spark import Sql, warm_spark
from benchmarks.results import Figure
from benchmarks.suites.maintenance_table import APPENDS, FILES_EACH, AgedTable
from benchmarks.usage import output_and_usage
from compaction_assets import maintain
from compaction_assets.engine.machine import default_budget_bytes
from compaction_assets_tests.kit.clients import open_catalog


@dataclass(frozen=True, slots=True)
class Step:
    option: str
    procedure: str
    erases: bool = True


STEPS = {
    "expiry": Step("expire", "expire_snapshots"),
    "orphans": Step("remove_orphans", "remove_orphan_files"),
    "manifests": Step("rewrite_manifests", "rewrite_manifests", erases=False),
}
TIMES_AS_FAST = 3

_LIVE_ENTRIES = (
    "SELECT count(*), bit_xor(xxhash64(snapshot_id, sequence_number, file_sequence_number, "
    "data_file.file_path, data_file.partition, data_file.record_count)) "
    f"FROM {TABLE}.entries WHERE status < 2"
)


def measure_maintenance(
    steps: Iterable[str], repeats: int, log: Callable[[str], None]
) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="maintenance-benchmark-") as folder:
        table = AgedTable(Path(folder))
        with warm_spark(table.catalog_file, table.folder) as sql:
            for name in steps:
                for figure in _compare(name, table, sql, repeats):
                    log(f"{figure.name}: {figure.measured}")
                    yield figure


def _compare(name: str, table: AgedTable, sql: Sql, repeats: int) -> Iterator[Figure]:
    step = STEPS[name]
    call = f"CALL system.{step.procedure}(table => '{TABLE}')"

    def outcome() -> tuple[set[str], list[Any]]:
        """The files removed, or else the live entries and the number of manifests."""
        if step.erases:
            return table.restore(), []
        [entries] = sql(_LIVE_ENTRIES)[1]
        [manifests] = sql(f"SELECT count(*) FROM {TABLE}.manifests")[1]
        return table.restore(), [*entries, *manifests]

    sql(call)
    table.restore()
    ours, sparks, peaks, agree = [], [], [], True
    for _ in range(repeats):
        sparks.append(sql(call)[0])
        removed, kept = outcome()
        seconds, peak_bytes = _run_ours(table, step)
        ours.append(seconds)
        peaks.append(peak_bytes)
        agree &= outcome() == (removed, kept)

    mine, theirs = statistics.median(ours), statistics.median(sparks)
    yield Figure(
        f"{name}: time",
        f"{mine:.2f} s; Spark {theirs:.1f} s ({theirs / mine:.1f}x)",
        f"{TIMES_AS_FAST}x or more",
        theirs >= TIMES_AS_FAST * mine,
    )
    budget = default_budget_bytes()
    yield Figure(
        f"{name}: peak memory",
        f"{max(peaks) / 1e6:.0f} MB",
        f"under {budget / 1e6:,.0f} MB",
        max(peaks) < budget,
    )
    if step.erases:
        done, did_work = f"{len(removed):,} files removed", bool(removed)
    else:
        entries, _, manifests = kept
        done = f"{entries:,} entries, manifests: {manifests}"
        did_work = entries == APPENDS * FILES_EACH and manifests < APPENDS
    yield Figure(f"{name}: result", done, "the same as Spark's", agree and did_work)


def _run_ours(table: AgedTable, step: Step) -> tuple[float, int]:
    printed, usage = output_and_usage([sys.executable, "-m", __name__, table.folder, step.option])
    return float(printed), int(usage["peak_rss_bytes"])


if __name__ == "__main__":
    # The process that is measured. Spark's call loads the table too.
    catalog = open_catalog(Path(sys.argv[1], "catalog.db"), sys.argv[1])
    started = time.perf_counter()
    maintain(catalog.load_table(TABLE), **{sys.argv[2]: True})
    print(time.perf_counter() - started)
