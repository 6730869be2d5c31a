"""Iceberg Java reads row groups that were joined from the pages of several writers' files."""

import hashlib
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import Catalog

from compaction_assets import Policy, compact
from compaction_assets.parquet.write import page_copy
from compaction_assets_tests.java.judge import Judge
from compaction_assets_tests.java.scenarios import SparkTable
from compaction_assets_tests.parquet.files import write_with_duckdb, write_with_pyarrow

pytestmark = pytest.mark.java

ROWS = 400
COLUMNS = (
    "word string, gappy int, score double, amount decimal(18, 2), wide decimal(38, 2), "
    "moment timestamp, city string, point struct<x: bigint, y: double>, tags array<bigint>"
)
VECTORIZED = "spark.sql.iceberg.vectorization.enabled"

WRITERS = {
    "pyarrow 1.0": lambda *target: write_with_pyarrow(*target, data_page_version="1.0"),
    "pyarrow 2.0": lambda *target: write_with_pyarrow(
        *target, data_page_version="2.0", max_rows_per_page=150, write_page_checksum=True
    ),
    "pyarrow plain": lambda *target: write_with_pyarrow(
        *target, data_page_version="1.0", use_dictionary=False, row_group_size=250
    ),
    "duckdb": write_with_duckdb,
}


def row(id: int, is_dull: bool) -> dict[str, object]:
    """A dull file's columns repeat, so the joined chunks begin with a dictionary."""
    n = id % 3 if is_dull else id
    return {
        "id": id,
        "word": hashlib.md5(str(n).encode()).hexdigest(),
        "gappy": None if id % 11 == 0 else -n,
        "score": math.nan if id == ROWS + 1 else n / 7,
        "amount": n - 700,
        "wide": (n - 700) * 10**20,
        "moment": n * 10**9,
        "city": ["Oslo", "Lima"][id % 2],
        "point": {"x": n, "y": n / 3} if id % 13 else None,
        "tags": [10 * n + k for k in range(id % 3)],
    }


@pytest.mark.parametrize(
    "writers",
    [
        ["pyarrow 1.0", "pyarrow plain"],
        ["pyarrow 2.0", "pyarrow 2.0"],
        ["duckdb", "duckdb"],
        ["java"],
        ["dull", "pyarrow 2.0", "duckdb", "java", "pyarrow plain", "dull"],
    ],
    ids=" ".join,
)
def test_java_reads_copied_pages_with_either_reader_and_with_filters(
    java: Judge,
    shared_catalog: Catalog,
    table: SparkTable,
    writers: list[str],
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setattr(page_copy, "LEAST_PAGE_BYTES", 1)
    table.create(COLUMNS)
    for number, writer in enumerate(writers):
        if writer == "java":
            insert_with_java(table)
            continue
        iceberg = shared_catalog.load_table(table.name)
        rows = [row(table.next_id + n, writer == "dull") for n in range(ROWS)]
        table.next_id += ROWS
        content = pa.Table.from_pylist(rows, iceberg.schema().as_arrow())
        path = table.scratch / f"{number}.parquet"
        WRITERS.get(writer, write_with_pyarrow)(path, content)
        append_with_java(table, path)
    expected = java.expect(table.name)

    report = compact(shared_catalog.load_table(table.name), Policy(rewrite_all=True))

    assert report.work.bytes_copied > 0.25 * report.work.bytes_removed, report.work
    [location] = java.data_files(table.name)
    metadata = pq.read_metadata(location.removeprefix("file:"))
    assert metadata.num_row_groups == 1
    assert metadata.row_group(0).column(1).has_dictionary_page == ("dull" in writers)
    java.assert_reads(table.name, expected)
    java.spark.conf.set(VECTORIZED, "false")
    try:
        java.assert_reads(table.name, expected)
    finally:
        java.spark.conf.set(VECTORIZED, "true")


def insert_with_java(table: SparkTable) -> None:
    # Spark stores a column as required if its expression cannot be null.
    values = (
        "if(id < 0, NULL, md5(string(id)))",
        "if(id % 11 = 0, NULL, int(-id))",
        "double(id / 7)",
        "CAST(id - 700 AS decimal(18, 2))",
        "CAST(id - 700 AS decimal(38, 2))",
        "if(id < 0, NULL, timestamp_seconds(id * 1000))",
        "'Oslo'",
        "if(id % 13 = 0, NULL, named_struct('x', id, 'y', double(id / 3)))",
        "if(id % 5 = 0, NULL, array(10 * id, nullif(id, 7)))",
    )
    table.java.sql(f"INSERT INTO {table.name} {table.select(*values, rows=2 * ROWS)}")


def append_with_java(table: SparkTable, path) -> None:
    iceberg = table.java.table(table.name)
    builder = table.java.spark._jvm.org.apache.iceberg.DataFiles.builder(iceberg.spec())
    builder.withPath(str(path)).withFileSizeInBytes(path.stat().st_size).withRecordCount(ROWS)
    iceberg.newAppend().appendFile(builder.build()).commit()
