"""Write and commit the memory suite's files directly, which saves time."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace
from pyiceberg.catalog import Catalog
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.types import IcebergType, LongType, NestedField

from benchmarks.contenders.runners.job import TABLE
from benchmarks.workloads.direct_commits import commit_files, new_location
from compaction_assets.iceberg.manifests import entries
from compaction_assets.iceberg.manifests.manifest_writer import NewFile

_ID = NestedField(1, "id", LongType())


def id_ranges(files: int, rows: int) -> Iterator[np.ndarray]:
    return (np.arange(file * rows, (file + 1) * rows) for file in range(files))


def create_table(catalog: Catalog, **columns: IcebergType) -> Table:
    fields = (NestedField(n, name, kind) for n, (name, kind) in enumerate(columns.items(), 2))
    return catalog.create_table(TABLE, Schema(_ID, *fields))


def write_file(table: Table, columns: dict[str, Any], **options: Any) -> entries.Entry:
    rows = pa.table(columns)
    fields = [
        field.with_metadata({"PARQUET:field_id": str(n)}) for n, field in enumerate(rows.schema, 1)
    ]
    location = new_location(table, "data", "parquet")
    pq.write_table(
        pa.Table.from_arrays(rows.columns, schema=pa.schema(fields)),
        location,
        compression="zstd",
        data_page_version="1.0",
        store_schema=False,
        **options,
    )
    return entries.Entry("", location, Path(location).stat().st_size, len(rows), 0, (), -1, None)


def linked(files: list[entries.Entry], count: int) -> Iterator[entries.Entry]:
    yield from files
    for number in range(len(files), count):
        file = files[number % len(files)]
        location = file.location.replace(".parquet", f"-{number}.parquet")
        os.link(file.location, location)
        yield replace(file, location=location)


def commit_all(catalog: Catalog, table: Table, *commits: Iterable[entries.Entry]) -> None:
    commit_files(catalog, table, (map(NewFile, files) for files in commits))
