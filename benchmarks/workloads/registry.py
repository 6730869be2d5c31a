"""Every workload, by name."""

from dataclasses import dataclass, replace
from typing import Protocol

from pyiceberg.catalog import Catalog
from pyiceberg.transforms import IdentityTransform

from benchmarks.contenders.runners.job import TABLE
from benchmarks.workloads.appends import Appends, OnePartition, Repeating, Shuffled
from benchmarks.workloads.events import Events
from benchmarks.workloads.flights import Flights
from benchmarks.workloads.lineitem import Lineitem
from benchmarks.workloads.spark_written import SparkWritten
from benchmarks.workloads.upserts import Upserts


class Workload(Protocol):
    """A recipe for a table. Its `repr` is the cache key, so it must show every parameter."""

    @property
    def name(self) -> str: ...

    def build(self, catalog: Catalog) -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class OnS3:
    """The table of `like` on a loopback S3 server, each of whose answers comes late."""

    name: str
    like: Workload
    delay_ms: int

    def build(self, catalog: Catalog) -> None:
        self.like.build(catalog)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sorted:
    """The table of `like`, with a sort order that its rows do not have yet."""

    name: str
    like: Workload
    by: str

    def build(self, catalog: Catalog) -> None:
        self.like.build(catalog)
        with catalog.load_table(TABLE).update_sort_order() as order:
            order.asc(self.by, IdentityTransform())


LINEITEM = Lineitem(name="lineitem", scale=1, rows_per_append=30_000)
_LINEITEM_1GB = Lineitem(name="lineitem-1gb", scale=5, rows_per_append=150_000)
# The headline: columns that repeat, as real ones do, and that writers store as dictionaries.
REAL_SHAPES: tuple[Workload, ...] = (
    LINEITEM,
    SparkWritten(name="lineitem-spark", like=LINEITEM),
    _LINEITEM_1GB,
    SparkWritten(name="lineitem-1gb-spark", like=_LINEITEM_1GB),
    Flights(name="flights", appends=520, rows_per_append=6_000),
    Events(name="events", appends=75, rows_per_append=54_000),
)

STANDARD = Appends(name="standard", partitions=8, appends=8, rows_per_file=30_000)
# The best case: mostly random text, whose pages are copied as they are.
LARGE = replace(STANDARD, name="large", appends=80)
SHUFFLED = Shuffled(name="large-shuffled", like=LARGE)
_TINY_FILES = Appends(name="tiny-files", partitions=4, appends=500, rows_per_file=200)

WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        *REAL_SHAPES,
        STANDARD,
        OnS3(name="standard-s3", like=STANDARD, delay_ms=20),
        LARGE,
        SparkWritten(name="large-spark", like=LARGE),
        OnePartition(name="large-one-partition", like=LARGE),
        Repeating(name="large-repeating", like=LARGE, distinct_values=1_000),
        SHUFFLED,
        Sorted(name="lineitem-sorted", like=LINEITEM, by="l_partkey"),
        _TINY_FILES,
        OnS3(name="lineitem-s3", like=LINEITEM, delay_ms=20),
        OnS3(name="tiny-files-s3", like=_TINY_FILES, delay_ms=20),
        Upserts(name="upserts", partitions=4, commits=125, rows_per_file=10_000),
    )
}


def title_of(name: str) -> str:
    return f"{name} (the best case)" if name == LARGE.name else name


def with_groups(count: int) -> Workload:
    """The standard table with `count` partitions, each small enough to be one group."""
    return replace(STANDARD, name=f"groups-{count}", partitions=count)
