"""The schema and the rows that the workloads share. They are the same on every machine."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from benchmarks.contenders.runners.job import TABLE

PAYLOAD_CHARACTERS = 96
SCHEMA = pa.schema(
    {"id": pa.int64(), "data": pa.string(), "payload": pa.string(), "score": pa.float64()}
)


class Appended(Protocol):
    """Rows that arrive in batches, for any writer to make a table of."""

    schema: pa.Schema
    partition_by: str

    def batches(self) -> Iterator[pa.Table]: ...


def create_table(
    catalog: Catalog, schema: pa.Schema = SCHEMA, partition_by: str = "data", name: str = TABLE
) -> Table:
    """A v2, zstd table that is partitioned by one column."""
    table = catalog.create_table(name, schema)
    with table.update_spec() as spec:
        spec.add_identity(partition_by)
    return table


def append_all(catalog: Catalog, source: Appended) -> None:
    table = create_table(catalog, source.schema, source.partition_by)
    for rows in source.batches():
        table.append(rows)


def events(random: np.random.Generator, ids: np.ndarray, data: pa.Array) -> pa.Table:
    return pa.table(
        [ids, data, random_hex(random, len(ids)), random.random(len(ids))], schema=SCHEMA
    )


def random_hex(random: np.random.Generator, count: int) -> pa.Array:
    text = random.bytes(count * PAYLOAD_CHARACTERS // 2).hex().encode()
    offsets = np.arange(count + 1, dtype=np.int32) * PAYLOAD_CHARACTERS
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(text))
