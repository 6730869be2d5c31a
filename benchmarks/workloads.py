"""The fragmented tables that contenders are given."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import Catalog

from benchmarks.rows import create_table, events
from benchmarks.upserts import Upserts


class Workload(Protocol):
    """A recipe for a table. Its `repr` is the cache key, so it must show every parameter."""

    @property
    def name(self) -> str: ...

    def build(self, catalog: Catalog) -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Appends:
    """A v2, zstd table in which each append adds one manifest, and one file per partition."""

    name: str
    partitions: int
    appends: int
    rows_per_file: int

    def build(self, catalog: Catalog) -> None:
        table = create_table(catalog)
        random = np.random.default_rng(0)
        count = self.partitions * self.rows_per_file
        names = pa.array([f"p{index}" for index in range(self.partitions)])
        data = names.take(np.arange(count) // self.rows_per_file)
        for first_id in range(0, self.appends * count, count):
            table.append(events(random, np.arange(first_id, first_id + count), data))


STANDARD = Appends(name="standard", partitions=8, appends=8, rows_per_file=30_000)

WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        STANDARD,
        replace(STANDARD, name="large", appends=80),
        Appends(name="tiny-files", partitions=4, appends=500, rows_per_file=200),
        Upserts(name="upserts", partitions=4, commits=125, rows_per_file=10_000),
    )
}


def with_groups(count: int) -> Workload:
    """The standard table with `count` partitions, each small enough to be one group."""
    return replace(STANDARD, name=f"groups-{count}", partitions=count)
