"""A folder's own annotations hold through the compiled loops."""

from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets_tests.directory import readings, typed_files
from compaction_assets_tests.parquet.page_indexes import check_page_index

pytestmark = pytest.mark.usefixtures("small_jobs_are_transcoded")

WRITERS = {
    "pyarrow": typed_files.by_pyarrow,
    "INT96": partial(
        typed_files.by_pyarrow, use_deprecated_int96_timestamps=True, data_page_version="1.0"
    ),
    "integer decimals": partial(
        typed_files.by_pyarrow,
        store_decimal_as_integer=True,
        use_dictionary=False,
        max_rows_per_page=50,
    ),
    "polars": typed_files.by_polars,
    "duckdb": typed_files.by_duckdb,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_type_comes_through_unchanged_under_a_true_page_index(tmp_path, writer):
    for ids in (range(120), range(120, 121), range(121, 200)):
        WRITERS[writer](tmp_path / f"{ids.start}.parquet", ids)

    report = readings.assert_compaction_is_invisible(tmp_path)

    assert report.work.bytes_transcoded > 0.5 * sum(report.work.bytes_not_copied.values())
    [path] = readings.parquet_files(tmp_path)
    check_page_index(path)
    readings.assert_bounds_enclose_values(path)


def test_bloom_filters_and_ordered_categories_survive_beside_transcoded_columns(tmp_path):
    grades = pa.array(["low", "unused", "high"])
    for start in (0, 100):
        ids = pa.arange(start, start + 100)
        ordered = pa.DictionaryArray.from_arrays([2, 0] * 50, grades, ordered=True)
        content = pa.table({"id": ids, "key": ids.cast("string"), "grade": ordered})
        pq.write_table(content, tmp_path / f"{start}.parquet", bloom_filter_options={"key": True})

    report = readings.assert_compaction_is_invisible(tmp_path)

    assert report.work.bytes_transcoded
    [path] = readings.parquet_files(tmp_path)
    assert pq.read_metadata(path).row_group(0).column(1).bloom_filter_offset
    assert pq.read_table(path)["grade"].chunk(0).dictionary == grades
