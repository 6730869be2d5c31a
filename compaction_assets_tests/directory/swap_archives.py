"""Small archives whose rows are known, read back by DuckDB, and the shapes that a swap can take."""

import os
import random
from collections import Counter
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from compaction_assets import Policy, compact

PATTERN = r"(\d{6})\d{2}_(.+)\.parquet"


@cache
def parquet_bytes(ids, version=0):
    """Each row takes a kilobyte that does not compress."""
    noise = [random.Random(f"{id}-{version}").randbytes(1000) for id in ids]
    sink = pa.BufferOutputStream()
    table = pa.table({"id": list(ids), "version": [version] * len(ids), "noise": noise})
    pq.write_table(table, sink, write_statistics=["id"])
    return sink.getvalue().to_pybytes()


@cache
def _duckdb():
    # A name may hold other content within one tick of the clock.
    return duckdb.connect(config={"threads": 1, "enable_external_file_cache": False})


def rows_under(folder):
    query = "select id, version from read_parquet(?, hive_partitioning = false)"
    return Counter(_duckdb().execute(query, [f"{folder}/**/*.parquet"]).fetchall())


class Archive:
    def __init__(self, root):
        self.root = self.subject = root
        self.options = {}
        self.expected = Counter()
        """Each row, as (id, version), once a compaction has ended."""

    def add(self, name, ids, version=0):
        self.put(name, parquet_bytes(tuple(ids), version))
        self.expected.update((id, version) for id in ids)

    def forget(self, ids, version=0):
        self.expected -= Counter((id, version) for id in ids)

    def policy(self, **more):
        return Policy(**{"max_concurrent_groups": 1, **self.options, **more})

    def compact(self, **more):
        return compact(self.subject, self.policy(**more))

    def put(self, name, data):
        """In place, as most Parquet writers do it."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def remove(self, name):
        (self.root / name).unlink()

    def contents(self):
        return {name: (self.root / name).read_bytes() for name in self.names()}

    def names(self):
        paths = (Path(at, name) for at, _, names in os.walk(self.root) for name in names)
        return sorted(str(path.relative_to(self.root)) for path in paths)

    def rows(self):
        return rows_under(self.root)

    def strays(self):
        return [name for name in self.names() if not name.endswith(".parquet")]

    def temporaries(self):
        return [name for name in self.names() if name.endswith(".parquet.tmp")]

    def assert_none_missing(self):
        assert not self.expected - self.rows()

    def assert_exact(self):
        assert self.rows() == self.expected
        assert not (strays := self.strays()), strays


def _ids(number):
    return range(10 * number, 10 * number + 10)


def one_batch(archive):
    archive.add("t/a.parquet", _ids(0))
    archive.add("t/b.parquet", _ids(1))
    return ["t/t.parquet"]


def several_batches(archive):
    archive.options = {"max_group_size": 25_000}
    for number in range(4):
        archive.add(f"t/{number}.parquet", _ids(number))
    return ["t/t_pt001.parquet", "t/t_pt002.parquet"]


def reused_name(archive):
    archive.add("t/a.parquet", _ids(0))
    archive.add("t/t.parquet", _ids(1))
    return ["t/t.parquet"]


def reused_parts(archive):
    """The first batch holds the second part's rows, so the names must cross."""
    archive.options = {"max_group_size": 27_000}
    archive.add("t/t_pt002.parquet", range(8))
    archive.add("t/a.parquet", range(10, 19))
    archive.add("t/t_pt001.parquet", _ids(2))
    archive.add("t/b.parquet", range(30, 41))
    return ["t/t_pt001.parquet", "t/t_pt002.parquet"]


def deduplicated(archive):
    """One batch with two outputs, one of which takes an input's name."""
    archive.options = {"deduplicate_by": "id", "latest_by": "version", "target_file_size": 25_000}
    archive.add("t/t_pt001.parquet", range(30))
    archive.add("t/a.parquet", range(20, 44), version=1)
    archive.forget(range(20, 30))
    return ["t/t_pt001.parquet", "t/t_pt002.parquet"]


def several_groups(archive):
    archive.options = {"name_pattern": PATTERN}
    for number, name in enumerate(["t/2026050{}_x", "t/2026060{}_x", "u/2026050{}_y"]):
        for day in (1, 2):
            archive.add(f"{name.format(day)}.parquet", _ids(2 * number + day))
    return ["t/202605_x.parquet", "t/202606_x.parquet", "u/202605_y.parquet"]


SHAPES = [one_batch, several_batches, reused_name, reused_parts, deduplicated, several_groups]
