"""The CPU time of one lookup by key in 2 million sorted rows, before and after compaction.

The readers are given every live data file, so they skip by what the files say of themselves, and
not by the manifests. Each stays open from one lookup to the next, and no key is asked for twice.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.contenders.registry import OURS
from benchmarks.harness import RunnerError, run_process
from benchmarks.suites.lookup_readers import READERS, Query
from benchmarks.suites.readings import Reading
from benchmarks.workloads.appends import Appends
from benchmarks.workloads.lake import Lake
from benchmarks.workloads.lineitem import Lineitem
from compaction_assets_tests.kit import CACHE, SetupError

# Each table with its key. The first one's pages are dictionaries, and the second one's are copied.
TABLES = {
    "lineitem": (
        Lineitem(name="lookup-lineitem", scale=0.34, rows_per_append=30_000),
        "l_orderkey",
    ),
    "ids": (Appends(name="lookup-ids", partitions=1, appends=67, rows_per_file=30_000), "id"),
}
_LIMIT = 1.2
_KEYS_PER_REPEAT = 50
_WARM_UP_KEYS = 5


def measure_lookups(
    names: Sequence[str], repeats: int, log: Callable[[str], None]
) -> Iterator[Reading]:
    for name in names:
        log(f"{name}: lookups by key")
        try:
            yield from _measure_table(name, _WARM_UP_KEYS + repeats * _KEYS_PER_REPEAT)
        except (SetupError, RunnerError) as error:
            yield Reading(name=f"{name}: a lookup", at_most=_LIMIT, problem=f"FAILED: {error}")


def _measure_table(name: str, key_count: int) -> Iterator[Reading]:
    workload, column = TABLES[name]
    lake = Lake(workload)
    # Beside the table, since a hard link cannot leave its file system.
    with lake.pristine(), TemporaryDirectory(dir=CACHE) as scratch:
        before = _link_live_files(lake, Path(scratch, "before"))
        run_process(lake, OURS)
        after = _link_live_files(lake, Path(scratch, "after"))
        if len(list(after.iterdir())) >= len(list(before.iterdir())):
            raise RunnerError("the table has as many files as before")
        answers = _draw_answers(before, column, key_count)
        for reader, opened in READERS.items():
            title = f"{name}: a lookup's CPU in {reader}, after compaction over before"
            with opened(before) as old, opened(after) as new:
                yield _compare(title, old, new, answers)


def _link_live_files(lake: Lake, folder: Path) -> Path:
    folder.mkdir()
    for number, task in enumerate(lake.table().scan().plan_files()):
        (folder / f"{number}.parquet").hardlink_to(lake.local_path(task.file.file_path))
    return folder


def _draw_answers(folder: Path, column: str, count: int) -> dict[str, Counter]:
    """Lookups of random keys, each with the rows that pyarrow finds in a read of everything."""
    rows = pq.read_table(folder)
    keys = np.random.default_rng(0).choice(np.unique(rows[column]), count, replace=False)
    rows = rows.filter(pc.field(column).isin(keys))
    return {
        f"SELECT * FROM t WHERE {column} = {key}": _bag(rows.filter(pc.field(column) == key))
        for key in keys
    }


def _compare(name: str, before: Query, after: Query, answers: Mapping[str, Counter]) -> Reading:
    reading = partial(Reading, name=name, at_most=_LIMIT)
    times: dict[str, list[float]] = {"before": [], "after": []}
    for sql, expected in answers.items():
        # In turns, so that a slow moment on the machine falls on both.
        for side, query in (("before", before), ("after", after)):
            started = time.process_time()
            found = query(sql)
            times[side].append(time.process_time() - started)
            if _bag(found) != expected:
                return reading(problem=f"WRONG {side} compaction: {sql}")
    old, new = (median(seconds[_WARM_UP_KEYS:]) for seconds in times.values())
    return reading(seconds=new, base_seconds=old)


def _bag(rows: pa.Table) -> Counter:
    return Counter(tuple(row.values()) for row in rows.to_pylist())
