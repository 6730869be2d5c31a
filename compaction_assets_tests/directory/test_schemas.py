"""Differing schemas are united by name, and only where no value can change."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import CompactionError, Policy, compact
from compaction_assets_tests.directory import readings, typed_files
from compaction_assets_tests.directory.readings import compact_fully, parquet_files


def write(folder, *columns, **options):
    """A file for each array, with the array as its column `x`."""
    first_id = len(parquet_files(folder)) * 100
    for column in columns:
        table = pa.table({"id": range(first_id, first_id + len(column)), "x": column})
        pq.write_table(table, folder / f"from_{first_id}.parquet", **options)
        first_id += 100


def assert_all_read(folder, expected):
    """Each reader finds `x` as it does in a file that pyarrow wrote from the expected array."""
    model = folder.with_name(folder.name + "_model")
    model.mkdir()
    ids = pq.read_table(folder)["id"].sort()
    pq.write_table(pa.table({"id": ids, "x": expected}), model / "model.parquet")
    for read in readings.READERS:
        assert read(folder) == read(model), read.__name__
    readings.assert_bounds_enclose_values(*parquet_files(folder))


def assert_refused(folder, *words):
    before = {path: path.read_bytes() for path in parquet_files(folder)}
    (partition,) = compact(folder, Policy(min_input_files=2)).partitions
    assert {path: path.read_bytes() for path in parquet_files(folder)} == before
    assert partition.refused
    assert [word for word in words if word not in partition.skipped] == []


def case(first, first_values, second, second_values, united=None):
    arrays = pa.array([*first_values, None], first), pa.array(second_values, second)
    return pytest.param(*arrays, united or second, id=f"{first}+{second}")


MOMENT = datetime(1969, 12, 31, 23, 59, 59, 123000)
PROMOTIONS = [
    case("int8", [-128, 127], "int16", [-(2**15)]),
    case("int16", [-(2**15)], "int32", [2**31 - 1]),
    case("int32", [-(2**31)], "int64", [2**63 - 1]),
    case("uint8", [255], "uint32", [2**32 - 1]),
    case("uint32", [2**32 - 1], "uint64", [2**64 - 1]),
    case("uint8", [255], "int8", [-128], "int32"),
    case("uint16", [2**16 - 1], "int32", [-1]),
    case("uint32", [2**32 - 1], "int32", [-(2**31)], "int64"),
    case("uint32", [2**32 - 1], "int64", [-1]),
    case("float32", [0.1, -0.0, float("inf")], "float64", [0.1]),
    case(pa.decimal128(5, 2), [Decimal("-999.99")], pa.decimal128(12, 2), [Decimal("1e9")]),
    case(pa.decimal128(9, 2), [Decimal("-0.01")], pa.decimal128(38, 2), [Decimal("-1e35")]),
    case("int32", [2**24 + 1], "float32", [0.5], "float64"),
    case("uint32", [2**32 - 1], "float64", [0.5]),
    case("int16", [-(2**15)], "float32", [0.5]),
    case("uint8", [255], "float16", [0.5]),
    case("float16", [0.1], "float32", [0.1]),
    case(
        pa.decimal128(4, 0),
        [Decimal(-9999)],
        pa.decimal128(3, 3),
        [Decimal(".001")],
        pa.decimal128(7, 3),
    ),
    case(pa.timestamp("ms"), [MOMENT], pa.timestamp("ns"), [-1]),
    case(pa.timestamp("s", "Asia/Tokyo"), [-1], pa.timestamp("us", "Asia/Tokyo"), [-1]),
    case(pa.timestamp("s"), [-1], pa.timestamp("ms"), [-1]),
    case(pa.time32("ms"), [86_399_999], pa.time64("ns"), [1]),
    case("int64", [2**53, -(2**53)], "float64", [0.5]),
    case("float32", [0.5], "int64", [2**24 + 1], "float64"),
    case(pa.duration("us"), [-5], pa.duration("ns"), [1]),
    case(pa.duration("ns"), [-5], pa.duration("s"), [1], pa.duration("ns")),
    case("float64", [], "string", ["a"]),
    case("string", ["a"], "float64", [None], "string"),
    case("float64", [], "int64", [2**63 - 1]),
    case("float64", [], pa.list_(pa.int8()), [[1], []]),
    case("null", [], "string", ["a"]),
    case("null", [], "bool", [True]),
    case("null", [], pa.timestamp("us", "Asia/Tokyo"), [MOMENT.replace(tzinfo=UTC)]),
    case("null", [], pa.list_(pa.int8()), [[1], []]),
    case("null", [], pa.struct({"a": pa.string()}), [{"a": "b"}]),
]


@pytest.mark.parametrize(("first", "second", "united"), PROMOTIONS)
def test_a_promotion_keeps_every_value(tmp_path, first, second, united):
    arrays = first, second, first
    write(tmp_path, *arrays)

    compact_fully(tmp_path)

    assert_all_read(tmp_path, pa.concat_arrays([_as(array, united) for array in arrays]))


def _as(array, kind):
    return pa.nulls(len(array), kind) if array.null_count == len(array) else array.cast(kind)


CLASHES = [
    case("int64", [2**53 + 1], "float64", [0.5]),
    case("uint64", [2**64 - 1], "int8", [-1]),
    case("int64", [1], "string", ["1"]),
    case("bool", [True], "int8", [1]),
    case("int32", [1], "date32", [date(2026, 1, 1)]),
    case("int64", [1], pa.timestamp("us"), [MOMENT]),
    case(pa.timestamp("us"), [MOMENT], pa.timestamp("us", "UTC"), [MOMENT]),
    case(pa.time64("us"), [time(1)], pa.timestamp("us"), [MOMENT]),
    case("float64", [float("nan")], "string", ["a"]),
    case("int64", [-(2**53) - 1], "float32", [0.5]),
    case(pa.duration("s"), [1], "float64", [0.5]),
    case(pa.duration("s"), [1], "int64", [1]),
    case(pa.decimal128(38, 0), [Decimal("1e37")], pa.decimal128(38, 30), [Decimal("1e-30")]),
    case(pa.binary(2), [b"ab"], pa.binary(3), [b"abc"]),
    case("binary", [b"\xff"], "string", ["a"]),
    case(pa.list_(pa.int8()), [[1]], "int8", [1]),
    case(pa.list_(pa.int8()), [[1]], pa.struct({"a": pa.int8()}), [{"a": 1}]),
    case(pa.list_(pa.int8()), [[1]], pa.list_(pa.string()), [["a"]]),
]


@pytest.mark.parametrize(("first", "second", "_"), CLASHES)
def test_a_clash_is_refused_by_column_and_file(tmp_path, first, second, _):
    write(tmp_path, first, second)

    assert_refused(tmp_path, "x", "from_0.parquet", "from_100.parquet")


@pytest.mark.parametrize(
    "columns",
    [
        (["a"], pa.nulls(1, "float64"), [0.5]),
        (pa.nulls(1, "float64"), [0.5], ["a"]),
        ([0.5], [1], [2**53 + 1]),
        ([2**53 + 1], [1], [0.5]),
        ([2**53 + 1], pa.nulls(1, "float64"), [0.5]),
    ],
)
def test_one_value_that_would_change_is_a_clash_wherever_its_file_comes(tmp_path, columns):
    write(tmp_path, *columns)

    assert_refused(tmp_path, "'x'")


def test_integers_without_statistics_do_not_become_floats(tmp_path):
    write(tmp_path, [1], [0.5], write_statistics=False)

    assert_refused(tmp_path, "'x'")


def write_indexed(path, ids, name="key", rows=None):
    """As pandas 3 writes `set_index` on evenly spaced integers."""
    index = {"kind": "range", "name": name, "start": ids.start, "stop": ids.stop, "step": ids.step}
    types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    described = {"index_columns": [index], "columns": [{"name": "x", "field_name": "x", **types}]}
    table = pa.table({"x": ids[:rows]}, metadata={"pandas": json.dumps(described)})
    pq.write_table(table, path, row_group_size=4_000)


@pytest.mark.parametrize("order", [{}, {"strategy": "sort", "sort_by": "key desc"}])
def test_a_named_range_index_becomes_a_stored_one(tmp_path, order):
    indexes = range(5, 9), range(90_000, 9, -3)
    for number, ids in enumerate(indexes):
        write_indexed(tmp_path / f"{number}.parquet", ids)

    compact(tmp_path, Policy(**order))

    (table,) = map(pq.read_table, parquet_files(tmp_path))
    assert table["key"].equals(table["x"])
    assert sorted(table["key"].to_pylist()) == sorted([*indexes[0], *indexes[1]])
    assert table.schema.pandas_metadata["index_columns"] == ["key"]


@pytest.mark.parametrize("fault", [{"name": "X"}, {"name": 7}, {"rows": 2}])
def test_a_range_index_that_cannot_be_a_column_keeps_its_file(tmp_path, fault):
    for number in range(2):
        write_indexed(tmp_path / f"{number}.parquet", range(4), **fault)

    assert "pandas index" in compact(tmp_path).warnings[0]
    assert len(parquet_files(tmp_path)) == 2


def test_a_moment_too_far_for_the_finer_unit_stops_the_rewrite(tmp_path):
    write(tmp_path, pa.array([datetime(9999, 1, 1)]), pa.array([1], pa.timestamp("ns")))

    with pytest.raises(CompactionError, match=r"from_0.parquet.*'x'.*from_100.parquet"):
        compact(tmp_path, Policy(min_input_files=2))

    assert [path.name for path in parquet_files(tmp_path)] == ["from_0.parquet", "from_100.parquet"]


def test_int96_declared_in_two_units_keeps_the_finer(tmp_path):
    moments = (pa.array([1], pa.timestamp(unit)) for unit in ("ms", "ns"))
    write(tmp_path, *moments, use_deprecated_int96_timestamps=True)

    compact_fully(tmp_path)

    assert pl.read_parquet(tmp_path).sort("id")["x"].dt.epoch("ns").to_list() == [10**6, 1]


def test_a_clash_deep_inside_a_column_is_named_by_its_path(tmp_path):
    write(tmp_path, pa.array([{"deep": [{"leaf": 1}]}]), pa.array([{"deep": [{"leaf": "a"}]}]))

    assert_refused(tmp_path, "x.deep", "leaf", "from_0.parquet", "from_100.parquet")


NESTINGS = {
    "struct": lambda kind, value: (pa.struct({"s": kind}), {"s": value}),
    "list": lambda kind, value: (pa.list_(kind), [value, None]),
    "large list": lambda kind, value: (pa.large_list(kind), [value]),
    "map": lambda kind, value: (pa.map_(pa.string(), kind), [("k", value), ("l", None)]),
    "list of lists": lambda kind, value: (pa.list_(pa.list_(kind)), [[], [value], None]),
}


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_fields_are_united_by_name_at_every_depth(tmp_path, nest):
    def array(fields, value):
        kind, nested = nest(pa.struct(fields), value)
        return pa.array([None, nested], kind)

    first = {"a": pa.uint32(), "b": pa.string()}, {"a": 2**32 - 1, "b": "old"}
    second = {"c": pa.list_(pa.bool_()), "a": pa.int64()}, {"c": [True], "a": -1}
    write(tmp_path, array(*first), array(*second))

    compact_fully(tmp_path)

    united = first[0] | second[0]
    assert_all_read(tmp_path, pa.concat_arrays([array(united, v) for _, v in (first, second)]))


def test_columns_are_matched_by_name_and_the_missing_become_null(tmp_path):
    required = pa.schema([pa.field(name, "int64", nullable=False) for name in ("id", "a", "b")])
    pq.write_table(pa.table([[1], [10], [20]], required), tmp_path / "1.parquet")
    pq.write_table(pa.table({"c": ["z"], "a": [None], "id": [2]}), tmp_path / "2.parquet")

    compact_fully(tmp_path)

    rows = [(1, 10, 20, None), (2, None, None, "z")]
    assert (
        duckdb.sql(f"SELECT id, a, b, c FROM '{tmp_path}/*.parquet' ORDER BY id").fetchall() == rows
    )
    assert pl.read_parquet(tmp_path).select("id", "a", "b", "c").sort("id").rows() == rows


@pytest.mark.parametrize("rows", [5, 9_000])
@pytest.mark.parametrize("writer", [typed_files.by_pyarrow, typed_files.by_duckdb])
def test_a_column_of_any_type_may_be_missing_from_a_file(tmp_path, writer, rows):
    writer(tmp_path / "all.parquet", range(rows))
    pq.write_table(pa.table({"id": range(rows, 2 * rows)}), tmp_path / "few.parquet")
    expected = readings.with_pyarrow(tmp_path)

    readings.assert_compaction_is_invisible(tmp_path, [readings.with_duckdb])

    found = readings.with_pyarrow(tmp_path)
    assert [name for name in expected if name != "id" and found[name] != expected[name]] == []
    assert pl.read_parquet(tmp_path).height == 2 * rows


def test_one_table_saved_by_three_writers_becomes_one_file(tmp_path):
    names = "id bool int8 uint64 float32 decimal_5 decimal_38 string date32 at_ns list struct map"
    tables = [
        typed_files.every_arrow_type(range(n, n + 9)).select(names.split()) for n in (0, 9, 18)
    ]
    pq.write_table(tables[0], tmp_path / "1.parquet")
    pl.from_arrow(tables[1]).write_parquet(tmp_path / "2.parquet")
    duckdb.from_arrow(tables[2]).write_parquet(str(tmp_path / "3.parquet"))

    readings.assert_compaction_is_invisible(tmp_path, [readings.with_duckdb])

    found = pq.read_table(tmp_path).sort_by("id")
    assert found.cast(tables[0].schema).equals(pa.concat_tables(tables))


def test_no_batch_carries_a_column_of_the_next(tmp_path):
    for number in range(6):
        columns = {f"c{number}_{column}": [number] for column in range(3)}
        pq.write_table(pa.table({"id": [number], **columns}), tmp_path / f"{number}.parquet")
    policy = Policy(min_input_files=2, max_columns=7)

    compact(tmp_path, policy)

    tables = [pq.read_table(path) for path in parquet_files(tmp_path)]
    assert [table.shape for table in tables] == [(2, 7)] * 3
    assert all(column.null_count < 2 for table in tables for column in table.columns)
    stamps = [path.stat().st_mtime_ns for path in parquet_files(tmp_path)]
    compact(tmp_path, policy)
    assert [path.stat().st_mtime_ns for path in parquet_files(tmp_path)] == stamps
