"""Plain Parquet folders: the command line beside DuckDB's COPY, and packing under a budget.

Our time includes flushing the outputs to disk and deleting the originals. DuckDB does neither.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contents import Contents
from benchmarks.harness import judge
from benchmarks.results import Figure, Result
from benchmarks.usage import output_and_usage
from benchmarks.workloads.lake import Lake
from benchmarks.workloads.registry import LARGE
from benchmarks.workloads.rows import events
from compaction_assets_tests.kit import CACHE

# The files are copies of a table's, and so have field ids.
OPTIONS = ["--json", "--assume-plain"]
COMMAND = [Path(sys.executable).with_name("compaction-assets"), "compact-directory", *OPTIONS]
TIMES_AS_FAST = 2
BUDGET_MIB = 512
ROWS_IN_5_MB = 78_800


def against_duckdb(repeats: int, log: Callable[[str], None]) -> list[Result]:
    """Ours, then DuckDB's, each on a fresh copy of the data files of `large`."""
    ours = Result(workload="large as a folder", contender="compaction-assets", is_ours=True)
    theirs = Result(workload=ours.workload, contender="duckdb-copy", is_ours=False)
    lake = Lake(LARGE)
    with lake.pristine(), TemporaryDirectory(dir=CACHE) as scratch:
        data = Path(lake.local_path(lake.table().location()), "data")
        original = _contents(data)
        folder, copies = Path(scratch, "large"), Path(scratch, "copies")
        duckdb_copy = [
            sys.executable,
            "-m",
            "benchmarks.contenders.runners.duckdb_copy",
            folder,
            copies,
        ]
        turns = [(ours, [*COMMAND, folder], folder), (theirs, duckdb_copy, copies)]
        for repeat in range(1, repeats + 1):
            for result, command, outputs in turns:
                log(f"{result.workload}: {result.contender}, run {repeat} of {repeats}")
                # Not hard links: deleting one of those frees nothing, and so costs nothing.
                shutil.copytree(data, folder)
                os.sync()
                printed, usage = output_and_usage(command)
                usage["call_seconds"] = json.loads(printed)["seconds"]
                found = _contents(outputs)
                is_compacted = found.files == LARGE.partitions
                result.runs.append(judge(original, found, usage, is_compacted=is_compacted))
                for used in {folder, outputs}:
                    shutil.rmtree(used)
    return [ours, theirs]


def speed_figures(ours: Result, theirs: Result) -> Iterator[Figure]:
    ratios = theirs.ratios_to(ours)
    for part in ("call", "process"):
        ratio = ratios.get(f"{part}_seconds", 0)
        yield Figure(
            f"Times as fast as DuckDB's COPY, by the {part}",
            f"{ratio:.2f}" if ratio else "a run was wrong",
            f"at least {TIMES_AS_FAST}",
            ratio >= TIMES_AS_FAST,
        )


def packing_figures() -> Iterator[Figure]:
    """72 files of 5 MB, then 8 more that fit into the second part, then none."""
    CACHE.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=CACHE) as scratch:
        folder = Path(scratch, "events")
        folder.mkdir()
        yield from _pack("72 files of 5 MB", folder, range(72))
        yield from _pack("8 more", folder, range(72, 80))
        before = _identities(folder)
        output_and_usage([*COMMAND, folder, f"--memory-budget={BUDGET_MIB}MiB"])
        changed = len(before ^ _identities(folder))
        yield Figure("The next run: files changed", str(changed), "0", not changed)


def _pack(name: str, folder: Path, arrivals: range) -> Iterator[Figure]:
    for index in arrivals:
        ids = np.arange(ROWS_IN_5_MB) + index * ROWS_IN_5_MB
        rows = events(np.random.default_rng(index), ids, pa.repeat("p0", len(ids)))
        pq.write_table(rows, folder / f"{index:03}.parquet", compression="zstd")
    before = _contents(folder)

    _, usage = output_and_usage([*COMMAND, folder, f"--memory-budget={BUDGET_MIB}MiB"])

    after, peak = _contents(folder), usage["peak_rss_bytes"] / 2**20
    found = ", ".join(sorted(path.name for path in folder.glob("*.parquet")))
    wanted = "events_pt001.parquet, events_pt002.parquet"
    yield Figure(f"{name}, {before.size_bytes / 1e6:.0f} MB in all", found, wanted, found == wanted)
    yield Figure(
        f"{name}: DuckDB's rows",
        f"{after.rows:,}",
        f"the same {before.rows:,}",
        after.has_rows_of(before),
    )
    yield Figure(
        f"{name}: peak memory",
        f"{peak:.0f} MiB, in {usage['process_seconds']:.1f} s",
        f"at most {BUDGET_MIB} MiB",
        peak <= BUDGET_MIB,
    )


def _contents(folder: Path) -> Contents:
    files = list(folder.rglob("*.parquet"))
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        started = time.perf_counter()
        [(rows, row_hash)] = database.execute(
            "SELECT count(*), sum(hash(id, data, payload, score)) "
            "FROM read_parquet(?, hive_partitioning = false)",
            [list(map(str, files))],
        ).fetchall()
        seconds = time.perf_counter() - started
    size = sum(file.stat().st_size for file in files)
    return Contents(
        files=len(files), size_bytes=size, rows=rows, row_hash=row_hash, scan_seconds=seconds
    )


def _identities(folder: Path) -> set[tuple[Path, int, int]]:
    return {(path, path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*")}
