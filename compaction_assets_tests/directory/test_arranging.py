"""Sorting and deduplication go by what a value means, not by how it is stored."""

import struct

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from compaction_assets import Policy, compact
from compaction_assets_tests.directory import readings, typed_files
from compaction_assets_tests.directory.readings import compact_fully, parquet_files

KEYS = "bool int8 uint32 uint64 float16 float64 decimal_5 decimal_38 string fixed_12 date32 at_us"
INT96 = {"use_deprecated_int96_timestamps": True}
CASES = [
    *(pytest.param(key, {}, id=key) for key in [*KEYS.split(), "decimal256", "a.b", "名 前"]),
    pytest.param("at_us", INT96, id="INT96 with far dates"),
    pytest.param("at_ns", INT96, id="INT96 with nanoseconds"),
]


def write_keys(folder, key, options):
    """Three files, in which each value of `key` comes twice. Returns their rows."""
    values = typed_files.every_arrow_type(range(60))[key]
    table = pa.table({"id": range(120), key: pa.chunked_array(values.chunks * 2)})
    table = table.append_column("half", pc.bit_wise_and(table["id"], 1))
    for start in (0, 40, 80):
        pq.write_table(table.slice(start, 40), folder / f"{start}.parquet", **options)
    is_half = pa.types.is_float16(values.type)
    return table.set_column(1, key, table[key].cast("float32")) if is_half else table


def ids_in(folder):
    return pq.read_table(folder, columns=["id"])["id"].to_pylist()


@pytest.mark.parametrize(("key", "options"), CASES)
def test_rows_are_sorted_by_value(tmp_path, key, options):
    table = write_keys(tmp_path, key, options)

    readings.assert_compaction_is_invisible(
        tmp_path, [readings.with_pyarrow], strategy="sort", sort_by=[key, "id desc"]
    )

    keys = pa.table({"key": table[key], "id": table["id"]})
    order = [("key", "ascending", "at_start"), ("id", "descending", "at_start")]
    assert ids_in(tmp_path) == pc.sort_indices(keys, order).to_pylist()


@pytest.mark.parametrize(("key", "options"), CASES)
def test_z_order_puts_the_low_values_first(tmp_path, key, options):
    table = write_keys(tmp_path, key, options)

    readings.assert_compaction_is_invisible(
        tmp_path, [readings.with_pyarrow], strategy="zorder", sort_by=[key, "half"]
    )

    values = table.take(ids_in(tmp_path)).filter(pc.field("half") == 0)[key].drop_null()
    assert values.equals(values.sort())


@pytest.mark.parametrize(("key", "options"), CASES)
def test_one_row_of_each_key_stays(tmp_path, key, options):
    table = write_keys(tmp_path, key, options)

    compact_fully(tmp_path, deduplicate_by=[key], latest_by="id")

    keys = pa.table({"key": table[key], "id": table["id"]})
    latest = keys.group_by("key").aggregate([("id", "max")])["id_max"]
    assert sorted(ids_in(tmp_path)) == sorted(latest.to_pylist())


@pytest.mark.parametrize(("key", "options"), CASES)
def test_the_row_with_the_highest_value_stays(tmp_path, key, options):
    table = write_keys(tmp_path, key, options)

    compact_fully(tmp_path, deduplicate_by="half", latest_by=key)

    def highest(rows):
        halves = (rows.filter(pc.field("half") == half)[key] for half in (0, 1))
        return [pc.max(values) for values in halves]

    assert len(ids_in(tmp_path)) == 2
    assert highest(table.take(ids_in(tmp_path))) == highest(table)


def test_int96_counted_back_from_the_start_of_a_day_sorts_as_its_instant(tmp_path):
    for start, nanos in ((0, [1, -1]), (2, [0, -(10**14)]), (4, [None, 2])):
        table = pa.table({"id": [start, start + 1], "at": pa.array(nanos, pa.timestamp("ns"))})
        pq.write_table(table, path := tmp_path / f"{start}.parquet", compression="none", **INT96)
        # As older versions of pyarrow wrote the last nanosecond of 1969.
        usual, old = (
            struct.pack("<qi", 86_400 * 10**9 - 1, 2440587),
            struct.pack("<qi", -1, 2440588),
        )
        path.write_bytes(path.read_bytes().replace(usual, old))
    assert old in (tmp_path / "0.parquet").read_bytes()

    compact_fully(tmp_path, strategy="sort", sort_by="at")

    assert ids_in(tmp_path) == [4, 3, 1, 2, 0, 5]


@pytest.mark.parametrize("strategy", ["sort", "zorder"])
@pytest.mark.parametrize("writer", [typed_files.by_pyarrow, typed_files.by_duckdb])
def test_columns_of_every_type_follow_their_rows(tmp_path, writer, strategy):
    for start in (0, 50):
        writer(tmp_path / f"{start}.parquet", range(start, start + 50))

    readings.assert_compaction_is_invisible(tmp_path, strategy=strategy, sort_by="bool, uuid")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"strategy": "sort", "sort_by": "absent"}, "absent"),
        ({"strategy": "sort", "sort_by": "list"}, "list"),
        ({"deduplicate_by": "absent", "latest_by": "id"}, "absent"),
        ({"deduplicate_by": "id", "latest_by": "map"}, "map"),
    ],
)
def test_a_key_that_cannot_order_rows_is_named_and_nothing_changes(tmp_path, options, named):
    for start in (0, 5):
        typed_files.by_pyarrow(tmp_path / f"{start}.parquet", range(start, start + 5))

    (partition,) = compact(tmp_path, Policy(min_input_files=2, **options)).partitions

    assert partition.refused
    assert repr(named) in partition.skipped
    assert [path.name for path in parquet_files(tmp_path)] == ["0.parquet", "5.parquet"]
