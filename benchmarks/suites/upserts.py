"""A large table under a stream of upserts: what compaction writes, and how fast the table reads.

Three tables begin with the same two well-sized data files. Two get the same upserts: one is
compacted with no option, and the other has its data files rewritten for their deletes.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from benchmarks.contenders.compile_cache import fill_compile_cache
from benchmarks.contenders.warm_spark import Sql, warm_spark
from benchmarks.results import Figure
from benchmarks.usage import output_and_usage
from benchmarks.workloads.direct_commits import commit_files
from benchmarks.workloads.rows import create_table, events
from benchmarks.workloads.upserts import DATA_IDS, KEY_IDS, POSITION_IDS, write_file
from compaction_assets import Policy, compact
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, POSITION_DELETES
from compaction_assets.iceberg.manifests.manifest_writer import NewFile
from compaction_assets_tests.kit.clients import open_catalog

PARTS = ["stream", "positions"]

_PARTITIONS, _ROWS_EACH = ("p0", "p1"), 8_000_000
_COMMITS, _COMPACT_EVERY, _CHANGES_EACH = 200, 10, 1_000
_LIGHT, _REWRITTEN, _POSITIONS = "db.light", "db.rewritten", "db.positions"
_POLICIES = {_LIGHT: Policy(), _REWRITTEN: Policy(delete_file_threshold=20)}
_SCAN = "SELECT count(*), sum(hash(*)) FROM {}"


def measure_upserts(
    parts: Sequence[str], repeats: int, log: Callable[[str], None]
) -> Iterator[Figure]:
    fill_compile_cache()
    with tempfile.TemporaryDirectory(prefix="upserts-benchmark-") as folder:
        catalog = open_catalog(Path(folder, "catalog.db"), folder)
        catalog.create_namespace("db")
        tables = [create_table(catalog, name=name) for name in (_LIGHT, _REWRITTEN, _POSITIONS)]
        random = np.random.default_rng(0)
        large = [_data(tables[0], random, part, np.arange(_ROWS_EACH)) for part in _PARTITIONS]
        log(f"upserts: {sum(file.entry.size_bytes for file in large) / 1e6:,.0f} MB")
        for table in tables:
            commit_files(catalog, table, [large])
        with warm_spark(Path(folder, "catalog.db"), folder) as sql:
            sql(_SCAN.format(_LIGHT))
            if "stream" in parts:
                yield from _stream(catalog, sql, repeats, log)
            if "positions" in parts:
                yield from _merging_positions(catalog, folder, large, sql, repeats)


def _stream(
    catalog: Catalog, sql: Sql, repeats: int, log: Callable[[str], None]
) -> Iterator[Figure]:
    random, written = np.random.default_rng(1), dict.fromkeys(_POLICIES, 0)
    seconds, ratios, agree = dict.fromkeys(_POLICIES, 0.0), [], True
    whole = catalog.load_table(_REWRITTEN).current_snapshot().snapshot_id
    for done in range(_COMPACT_EVERY, _COMMITS + 1, _COMPACT_EVERY):
        commits = [_upsert(catalog.load_table(_LIGHT), random) for _ in range(_COMPACT_EVERY)]
        for name, policy in _POLICIES.items():
            commit_files(catalog, catalog.load_table(name), commits)
            before = _bytes_under(table := catalog.load_table(name))
            report = compact(table, policy)
            written[name] += _bytes_under(table) - before
            seconds[name] += report.seconds
        if is_whole := not report.delete_files_after:
            whole = report.snapshot_id
        sources = [_LIGHT, f"{_REWRITTEN} VERSION AS OF {whole}"]
        scans = [sql(_SCAN.format(source)) for source in sources * repeats]
        (ours, rows), (base, expected) = min(scans[::2]), min(scans[1::2])
        agree &= rows == expected if is_whole else rows[0][0] == expected[0][0]
        ratios.append(ours / base)
        log(f"upserts: after {done} commits, a scan takes {ours:.1f} s over {base:.1f}")
    ours, base = written.values()
    yield Figure(
        "Bytes written, over those of rewriting data files",
        f"{ours / base:.4f} ({ours / 1e6:,.0f} MB over {base / 1e6:,.0f}; "
        f"{seconds[_LIGHT]:.0f} s over {seconds[_REWRITTEN]:.0f})",
        "under 0.1",
        ours < base / 10,
    )
    yield Figure(
        "Spark's scan after a compaction, over that of a rewritten table",
        f"at most {max(ratios):.2f}, and {statistics.median(ratios):.2f} at the median",
        "at most 1.3",
        max(ratios) <= 1.3,
    )
    yield Figure("Rows", f"{rows[0][0]:,}", "the same in both tables", agree and is_whole)


def _merging_positions(
    catalog: Catalog, folder: str, large: Sequence[NewFile], sql: Sql, repeats: int
) -> Iterator[Figure]:
    table, random = catalog.load_table(_POSITIONS), np.random.default_rng(2)
    commits = ([_positions(table, random, file) for file in large] for _ in range(_COMMITS))
    commit_files(catalog, table, commits)
    fragmented = catalog.load_table(_POSITIONS).current_snapshot().snapshot_id
    call = f"CALL system.rewrite_position_delete_files(table => '{_POSITIONS}')"

    def outcome() -> list[Any]:
        files = sql(f"SELECT count(*), sum(record_count) FROM {_POSITIONS}.delete_files")[1]
        rows = sql(f"SELECT count(*), sum(hash(id, data)) FROM {_POSITIONS}")[1]
        catalog.load_table(_POSITIONS).manage_snapshots().rollback_to_snapshot(fragmented).commit()
        return [files[0][0], rows]

    sql(call)
    expected, ours, sparks, agree = outcome(), [], [], True
    for _ in range(repeats):
        sparks.append(sql(call)[0])
        agree &= outcome() == expected
        ours.append(float(output_and_usage([sys.executable, "-m", __name__, folder])[0]))
        agree &= outcome() == expected
    mine, theirs = statistics.median(ours), statistics.median(sparks)
    yield Figure(
        f"Merging {_COMMITS * len(large)} position delete files",
        f"{mine:.2f} s; Spark {theirs:.1f} s ({theirs / mine:.1f}x)",
        "5x or more",
        theirs >= 5 * mine,
    )
    yield Figure("Delete files left", str(expected[0]), "as Spark's, with its rows", agree)


def _some_rows(random: np.random.Generator) -> np.ndarray:
    return np.sort(random.choice(_ROWS_EACH, _CHANGES_EACH, replace=False))


def _data(table: Table, random: np.random.Generator, partition: str, ids: np.ndarray) -> NewFile:
    rows = events(random, ids, pa.repeat(partition, len(ids)))
    return write_file(table, partition, rows, DATA_IDS)


def _upsert(table: Table, random: np.random.Generator) -> list[NewFile]:
    files = []
    for partition in _PARTITIONS:
        ids = _some_rows(random)
        keys = write_file(table, partition, pa.table({"id": ids}), KEY_IDS, EQUALITY_DELETES)
        files += [_data(table, random, partition, ids), keys]
    return files


def _positions(table: Table, random: np.random.Generator, file: NewFile) -> NewFile:
    paths = pa.repeat(file.entry.location, _CHANGES_EACH)
    rows = pa.table({"file_path": paths, "pos": _some_rows(random)})
    return write_file(table, file.entry.partition[0], rows, POSITION_IDS, POSITION_DELETES)


def _bytes_under(table: Table) -> int:
    return sum(path.stat().st_size for path in Path(table.location()).rglob("*.*"))


if __name__ == "__main__":
    # The process that is measured. Spark's call loads the table too.
    opened = open_catalog(Path(sys.argv[1], "catalog.db"), sys.argv[1])
    started = time.perf_counter()
    compact(opened.load_table(_POSITIONS))
    print(time.perf_counter() - started)
