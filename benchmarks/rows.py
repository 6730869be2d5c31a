"""The schema and the rows that the workloads share. They are the same on every machine."""

import numpy as np
import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from benchmarks.runners.job import TABLE

PAYLOAD_CHARACTERS = 96
SCHEMA = pa.schema(
    {"id": pa.int64(), "data": pa.string(), "payload": pa.string(), "score": pa.float64()}
)


def create_table(catalog: Catalog) -> Table:
    """A v2, zstd table that is partitioned by `data`."""
    table = catalog.create_table(TABLE, SCHEMA)
    with table.update_spec() as spec:
        spec.add_identity("data")
    return table


def events(random: np.random.Generator, ids: np.ndarray, data: pa.Array) -> pa.Table:
    return pa.table(
        [ids, data, random_hex(random, len(ids)), random.random(len(ids))], schema=SCHEMA
    )


def random_hex(random: np.random.Generator, count: int) -> pa.Array:
    text = random.bytes(count * PAYLOAD_CHARACTERS // 2).hex().encode()
    offsets = np.arange(count + 1, dtype=np.int32) * PAYLOAD_CHARACTERS
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(text))
