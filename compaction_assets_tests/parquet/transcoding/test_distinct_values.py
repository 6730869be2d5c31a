"""A dictionary of distinct values becomes a plain page, whatever nulls lie between them."""

from random import Random

import pyarrow as pa
import pytest
from pyiceberg import types as t
from pyiceberg.schema import Schema

from compaction_assets_tests.parquet.files import (
    DUCKDB,
    TEXTS,
    merged,
    read,
    table_of,
    write_with_pyarrow,
)
from compaction_assets_tests.parquet.page_indexes import check_page_index

pytestmark = pytest.mark.usefixtures("small_pages_are_copied")

IN_STRUCT = Schema(t.NestedField(1, "x", t.StructType(t.NestedField(2, "y", t.StringType()))))


@pytest.mark.parametrize("schema", [TEXTS, IN_STRUCT], ids=["flat", "in a struct"])
@pytest.mark.parametrize("page_rows", [37, 64, 101, 20_000])
@pytest.mark.parametrize("null_share", [0.02, 0.4])
def test_the_levels_of_several_pages_are_joined_exactly(tmp_path, schema, page_rows, null_share):
    random = Random(page_rows)

    def sometimes(value):
        return None if random.random() < null_share else value

    contents = []
    for first in (0, 500):
        values = [sometimes(f"value {n}") for n in range(first, first + 500)]
        values = [sometimes({"y": v}) for v in values] if schema is IN_STRUCT else values
        contents.append(table_of(schema, values))
    options = {"data_page_version": "2.0", "max_rows_per_page": page_rows}
    paths = [write_with_pyarrow(tmp_path / f"{n}", c, **options) for n, c in enumerate(contents)]

    result = merged(schema, paths)

    [file], expected = result.files, pa.concat_tables(contents)["x"].to_pylist()
    assert result.bytes_not_copied == {}
    assert read(file.location)["x"].to_pylist() == expected
    by_duckdb = DUCKDB.execute("FROM read_parquet(?)", [file.location]).fetchall()
    assert [value for (value,) in by_duckdb] == expected
    check_page_index(file.location)
