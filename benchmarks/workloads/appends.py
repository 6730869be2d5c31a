"""Tables that pyiceberg fragments by appending."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.transforms import IdentityTransform

from benchmarks.workloads.rows import SCHEMA, append_all, create_table, events, random_hex


@dataclass(frozen=True, slots=True, kw_only=True)
class Appends:
    """A v2, zstd table in which each append adds one manifest, and one file per partition."""

    name: str
    partitions: int
    appends: int
    rows_per_file: int

    schema = SCHEMA
    partition_by = "data"

    def build(self, catalog: Catalog) -> None:
        append_all(catalog, self)

    def batches(self) -> Iterator[pa.Table]:
        """The rows of each append, in partition order."""
        random = np.random.default_rng(0)
        count = self.partitions * self.rows_per_file
        names = pa.array([f"p{index}" for index in range(self.partitions)])
        data = names.take(np.arange(count) // self.rows_per_file)
        for first_id in range(0, self.appends * count, count):
            yield events(random, np.arange(first_id, first_id + count), data)


@dataclass(frozen=True, slots=True, kw_only=True)
class OnePartition:
    """As many files and manifests as `like`, all in one partition."""

    name: str
    like: Appends

    def build(self, catalog: Catalog) -> None:
        table, count = create_table(catalog), self.like.rows_per_file
        for rows in self.like.batches():
            rows = rows.set_column(1, "data", pa.repeat("p0", len(rows)))
            # `Table.append` would write them as one file.
            with table.transaction() as change, change.update_snapshot().fast_append() as append:
                for start in range(0, len(rows), count):
                    part = rows.slice(start, count)
                    for file in _dataframe_to_data_files(table.metadata, part, table.io):
                        append.append_data_file(file)


@dataclass(frozen=True, slots=True, kw_only=True)
class Shuffled:
    """`like` with its ids shuffled over the whole table, whose sort order is by id."""

    name: str
    like: Appends

    def build(self, catalog: Catalog) -> None:
        table, like = create_table(catalog), self.like
        ids = np.random.default_rng(1).permutation(
            like.appends * like.partitions * like.rows_per_file
        )
        for rows, drawn in zip(like.batches(), np.split(ids, like.appends), strict=True):
            table.append(rows.set_column(0, "id", pa.array(drawn)))
        with table.update_sort_order() as order:
            order.asc("id", IdentityTransform())


@dataclass(frozen=True, slots=True, kw_only=True)
class Repeating:
    """The shape of `like`, with `payload` and `score` drawn from a few values each."""

    name: str
    like: Appends
    distinct_values: int

    def build(self, catalog: Catalog) -> None:
        table, random = create_table(catalog), np.random.default_rng(1)
        choices = random_hex(random, self.distinct_values), random.random(self.distinct_values)
        for rows in self.like.batches():
            drawn = [each.take(random.integers(len(each), size=len(rows))) for each in choices]
            table.append(pa.table([rows["id"], rows["data"], *drawn], schema=SCHEMA))
