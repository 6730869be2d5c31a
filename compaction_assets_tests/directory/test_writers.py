"""Every type that a writer has comes through unchanged, as each reader sees it."""

from functools import partial
from itertools import chain, pairwise

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import CompactionError, Policy, compact
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.footer import footer_bytes, footer_length, parse_footer
from compaction_assets.parquet.format.leaves import leaves_by_column
from compaction_assets_tests.directory import readings, typed_files
from compaction_assets_tests.directory.readings import (
    assert_compaction_is_invisible,
    parquet_files,
)

LARGE = 9_000
"""Rows enough for a column's pages to be worth copying."""

WRITERS = {
    "pyarrow": typed_files.by_pyarrow,
    "polars": typed_files.by_polars,
    "duckdb": typed_files.by_duckdb,
}
DIALECTS = {
    "no Arrow schema": partial(typed_files.by_pyarrow, store_schema=False),
    "INT96": partial(typed_files.by_pyarrow, use_deprecated_int96_timestamps=True),
    "integer decimals": partial(typed_files.by_pyarrow, store_decimal_as_integer=True),
    "lists of items": partial(typed_files.by_pyarrow, use_compliant_nested_type=False),
    "format 1.0": partial(typed_files.by_pyarrow, without=["at_ns", "time_ns"], version="1.0"),
    "no statistics": partial(typed_files.by_pyarrow, write_statistics=False, compression="none"),
    "plain pages": partial(typed_files.by_pyarrow, use_dictionary=False, data_page_version="1.0"),
    # pyarrow cannot read what DuckDB makes of 32-bit integers here.
    "DuckDB's V2": partial(
        typed_files.by_duckdb, without=["int"], options=", PARQUET_VERSION V2, FIELD_IDS 'auto'"
    ),
    # Polars spells this type in a way that keeps a whole file from being copied.
    "no float16": partial(typed_files.by_polars, without=["float16"]),
}


def fill(folder, write, *sizes, first_id=0):
    for rows in sizes:
        write(folder / f"from_{first_id}.parquet", range(first_id, first_id + rows))
        first_id += rows


@pytest.mark.parametrize("writer", WRITERS | DIALECTS)
def test_tiny_files_come_through_unchanged(tmp_path, writer):
    fill(tmp_path, (WRITERS | DIALECTS)[writer], 7, 1, 30)

    # That dialect has field ids, as a table's files do.
    assert_compaction_is_invisible(tmp_path, assume_plain=writer == "DuckDB's V2")


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb", "no float16"])
@pytest.mark.slow
def test_large_files_come_through_unchanged_and_filters_find_their_rows(tmp_path, writer):
    fill(tmp_path, (WRITERS | DIALECTS)[writer], LARGE, 5, LARGE)

    report = assert_compaction_is_invisible(tmp_path)

    assert report.work.bytes_copied > 0
    readings.assert_duckdb_filters_find_their_rows(tmp_path)
    readings.assert_polars_filters_find_their_rows(tmp_path)
    readings.assert_bounds_enclose_values(*parquet_files(tmp_path))


def test_large_files_come_through_unchanged_without_copying(tmp_path):
    fill(tmp_path, DIALECTS["INT96"], LARGE, 5)

    assert_compaction_is_invisible(tmp_path, copy_pages=False)

    readings.assert_bounds_enclose_values(*parquet_files(tmp_path))


@pytest.mark.parametrize(("writer", "rows"), [("INT96", 50), ("polars", 50), ("duckdb", LARGE)])
def test_an_output_is_packed_again_with_new_files(tmp_path, writer, rows):
    write = (WRITERS | DIALECTS)[writer]
    fill(tmp_path, write, rows, 5)
    readings.compact_fully(tmp_path)
    fill(tmp_path, write, 3, 20, first_id=2 * LARGE)

    assert_compaction_is_invisible(tmp_path)


@pytest.mark.parametrize("rows", [10, LARGE])
@pytest.mark.parametrize(
    "write", [typed_files.by_duckdb_beyond_polars, typed_files.by_pyarrow_beyond_polars]
)
def test_types_that_polars_lacks_come_through_unchanged(tmp_path, write, rows):
    fill(tmp_path, write, rows, rows)

    assert_compaction_is_invisible(tmp_path, [readings.with_pyarrow, readings.with_duckdb])

    readings.assert_duckdb_filters_find_their_rows(tmp_path)


@pytest.mark.parametrize("writer", WRITERS)
def test_files_without_rows_are_absorbed(tmp_path, writer):
    for number, rows in enumerate([0, 4, 0]):
        WRITERS[writer](tmp_path / f"{number}.parquet", range(rows))

    assert_compaction_is_invisible(tmp_path)


def with_two_levels(path, ids, inner_name):
    """The pages of a list that has no nulls inside, under the groups that old writers gave it."""
    item = pa.struct({"a": pa.int64()})
    kinds = {"numbers": pa.int64(), "records": item}
    values = {"numbers": [[n, n] for n in ids], "records": [[{"a": n}, {}] for n in ids]}
    lists = {
        n: pa.array(values[n], pa.list_(pa.field("element", k, False))) for n, k in kinds.items()
    }
    pq.write_table(pa.table({"id": ids, **lists}), path, store_schema=False)
    data = memoryview(path.read_bytes())
    footer = parse_footer(data)
    footer.schema = [element for element in footer.schema if element.name != b"list"]
    for outer, element in pairwise(footer.schema):
        if element.name == b"element":
            element.name = inner_name.format(outer.name.decode()).encode()
            element.repetition_type = structs.REPEATED
    leaves = chain.from_iterable(leaves_by_column(footer.schema))
    for chunk, leaf in zip(footer.row_groups[0].columns, leaves, strict=True):
        chunk.meta_data.path_in_schema = leaf.path
    path.write_bytes(bytes(data[: -footer_length(data)]) + footer_bytes(footer))


@pytest.mark.parametrize("inner_name", ["array", "{}_tuple", "element"])
def test_lists_of_two_levels_keep_their_layout(tmp_path, inner_name):
    fill(tmp_path, partial(with_two_levels, inner_name=inner_name), 3, 4)
    paths = [leaf.path for leaf in pq.read_metadata(tmp_path / "from_0.parquet").schema]

    assert_compaction_is_invisible(tmp_path)

    assert [leaf.path for leaf in pq.read_metadata(*parquet_files(tmp_path)).schema] == paths


def test_small_decimals_are_stored_as_their_inputs_had_them(tmp_path):
    for as_integers, physical in ((False, "FIXED_LEN_BYTE_ARRAY"), (True, "INT32")):
        (folder := tmp_path / physical).mkdir()
        for number in range(2):
            table = pa.table({"price": pa.array([number], pa.decimal128(5, 2))})
            pq.write_table(
                table, folder / f"{number}.parquet", store_decimal_as_integer=as_integers
            )

        readings.compact_fully(folder)

        assert pq.read_metadata(*parquet_files(folder)).schema[0].physical_type == physical


def test_polars_enums_of_any_size_and_depth_stay_enums(tmp_path):
    names = [f"n{number}" for number in range(200, 0, -1)]
    for start in (0, 100):
        enum = pl.Series(names[start : start + 100], dtype=pl.Enum(names))
        frame = pl.DataFrame({"id": range(start, start + 100), "enum": enum})
        frame = frame.with_columns(listed=pl.concat_list("enum"), inside=pl.struct("enum"))
        frame.write_parquet(tmp_path / f"{start}.parquet")

    assert_compaction_is_invisible(tmp_path)


def test_pages_that_pyarrow_cannot_decode_leave_the_originals_in_place(tmp_path):
    fill(tmp_path, partial(typed_files.by_duckdb, options=", PARQUET_VERSION V2"), 7, 30)

    with pytest.raises(CompactionError, match=r"from_\d.parquet"):
        compact(tmp_path, Policy(min_input_files=2))

    assert [path.name for path in parquet_files(tmp_path)] == ["from_0.parquet", "from_7.parquet"]


def write_variant(path):
    duckdb.execute(f"COPY (SELECT 1 AS id, {{'a': 1}}::VARIANT AS x) TO '{path}'")


def write_int128(path):
    pl.DataFrame({"x": pl.Series([2**100], dtype=pl.Int128)}).write_parquet(path)


def write_nested_order(path):
    grades = pa.DictionaryArray.from_arrays([1, 0], ["low", "high"], ordered=True)
    pq.write_table(pa.table({"x": pa.StructArray.from_arrays([grades], ["grade"])}), path)


@pytest.mark.parametrize(
    ("write", "reason"),
    [(write_variant, "variant"), (write_int128, "64 bits"), (write_nested_order, "order")],
)
def test_a_file_that_cannot_be_carried_over_is_named_and_left_alone(tmp_path, write, reason):
    for name in ("a.parquet", "b.parquet"):
        write(tmp_path / name)

    report = compact(tmp_path, Policy(min_input_files=2))

    assert [path.name for path in parquet_files(tmp_path)] == ["a.parquet", "b.parquet"]
    assert any("a.parquet" in warning and reason in warning for warning in report.warnings)
