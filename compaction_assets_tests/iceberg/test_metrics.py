"""Readers skip and drop files by their metrics, so each is right or absent."""

import math
import random
import struct
from decimal import Decimal
from uuid import UUID

import pyarrow.parquet as pq
import pytest
from pyiceberg import types as t
from pyiceberg.conversions import from_bytes
from pyiceberg.schema import Schema

from compaction_assets import Policy, compact
from compaction_assets_tests.kit.lake import local

NAN, INF = math.nan, math.inf
MODE = "write.metadata.metrics."
SMALL_ROW_GROUPS = {"write.parquet.row-group-limit": "2"}


def rewrite(lake, fields, columns, properties=SMALL_ROW_GROUPS):
    table = lake.create(Schema(*fields), properties=properties)
    lake.append(table, [columns])
    compact(table, Policy(rewrite_all=True))
    [file] = lake.files(table)
    return file


def rewrite_column(lake, kind, values, properties=SMALL_ROW_GROUPS):
    return rewrite(lake, [t.NestedField(1, "x", kind)], {"x": values}, properties)


def bounds(file, kind, field_id=1):
    stored = (dict(side or {}).get(field_id) for side in (file.lower_bounds, file.upper_bounds))
    return tuple(None if bound is None else from_bytes(kind, bound) for bound in stored)


@pytest.mark.parametrize(
    ("kind", "low", "middle", "high"),
    [
        (t.BooleanType(), False, True, True),
        (t.IntegerType(), -(2**31), 0, 2**31 - 1),
        (t.LongType(), -(2**63), 0, 2**63 - 1),
        (t.FloatType(), -INF, 0.5, INF),
        (t.DateType(), -719162, 0, 2932896),
        (t.TimeType(), 0, 1, 86_399_999_999),
        (t.TimestamptzType(), -(2**62), 0, 2**62),
        (t.DecimalType(9, 2), Decimal("-1.29"), Decimal("0.00"), Decimal("1.28")),
        (t.DecimalType(18, 0), Decimal(-128), Decimal(0), Decimal(10**18 - 1)),
        (t.DecimalType(38, 0), Decimal(1 - 10**38), Decimal(-1), Decimal(255)),
        (t.StringType(), "", "\uffff", "😀"),
        (t.BinaryType(), b"\x00", b"\x7f", b"\x80"),
        (t.FixedType(20), b"\x00" * 20, b"\x7f" * 20, b"\xff" * 20),
        (t.UUIDType(), *(UUID(int=n << 64).bytes for n in (1, 2, 255))),
    ],
    ids=lambda value: str(value) if isinstance(value, t.IcebergType) else "",
)
def test_bounds_and_counts_span_every_row_group(lake, kind, low, middle, high):
    file = rewrite_column(lake, kind, [middle, None, None, None, high, middle, low])

    assert bounds(file, kind) == (low, high)
    assert (file.record_count, file.value_counts[1], file.null_value_counts[1]) == (7, 7, 3)


@pytest.mark.parametrize("kind", [t.FloatType(), t.DoubleType()], ids=str)
def test_nans_are_counted_and_kept_out_of_bounds(lake, kind):
    file = rewrite_column(lake, kind, [NAN, 1, 3, -NAN, None, 2])

    assert (file.nan_value_counts[1], file.null_value_counts[1]) == (2, 1)
    assert bounds(file, kind) == (1, None)


@pytest.mark.parametrize("values", [[NAN, NAN], [NAN, NAN, 1, 3], [1, 3, NAN, None]], ids=str)
def test_a_row_group_of_nans_never_becomes_a_bound(lake, values):
    file = rewrite_column(lake, t.DoubleType(), values)

    assert bounds(file, t.DoubleType()) in [(None, None), (1, None)]
    assert file.nan_value_counts[1] == values.count(NAN)


def test_both_zeros_survive_a_dictionary_and_lie_within_the_bounds(lake):
    values = random.Random(1).choices([0.0, -0.0], k=2000)

    file = rewrite_column(lake, t.DoubleType(), values, {})

    written = pq.ParquetFile(local(file.file_path))
    assert written.metadata.row_group(0).column(0).has_dictionary_page
    assert str(written.read()["x"].to_pylist()) == str(values)
    assert str(bounds(file, t.DoubleType())) == "(-0.0, 0.0)"


def test_struct_leaves_are_measured_and_list_elements_are_not(lake):
    fields = [
        t.NestedField(1, "items", t.MapType(3, t.StringType(), 4, t.DoubleType())),
        t.NestedField(2, "point", t.StructType(t.NestedField(5, "x", t.DoubleType()))),
    ]
    points = [None, {"x": None}, {"x": NAN}, {"x": 2.0}]

    file = rewrite(lake, fields, {"items": [[("k", NAN)]] * 4, "point": points}, {})

    assert dict(file.value_counts) == {5: 4}
    assert dict(file.null_value_counts) == {5: 2}
    assert dict(file.nan_value_counts) == {5: 1}
    assert dict(file.lower_bounds) == {5: struct.pack("<d", 2)}
    assert not file.upper_bounds


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("ab", ("ab", "ab")),
        ("é😀x", ("é😀", "é😁")),
        ("a\ud7ffx", ("a\ud7ff", "a\ue000")),
        ("a\U0010ffffx", ("a\U0010ffff", "b")),
        ("\U0010ffff" * 3, ("\U0010ffff" * 2, None)),
        (b"a\xffx", (b"a\xff", b"b")),
        (b"\xff\xffx", (b"\xff\xff", None)),
    ],
)
def test_a_cut_bound_still_encloses_its_value(lake, value, expected):
    kind = t.StringType() if isinstance(value, str) else t.BinaryType()

    file = rewrite_column(lake, kind, [value], {f"{MODE}default": "truncate(2)"})

    assert bounds(file, kind) == expected


@pytest.mark.parametrize("long", ["a" * 5000, "z" * 5000], ids=["lowest", "highest"])
def test_a_value_too_long_for_the_footer_is_not_left_outside_the_bounds(lake, long):
    file = rewrite_column(lake, t.StringType(), ["m", "n", long, "m"])

    lower, upper = bounds(file, t.StringType())
    assert lower is None or lower <= long
    assert upper is None or upper >= long


def test_uuids_that_java_orders_differently_get_no_bounds(lake):
    file = rewrite_column(lake, t.UUIDType(), [b"\x7f" * 16, b"\x80" * 16])

    assert bounds(file, t.UUIDType()) == (None, None)


def test_each_column_gets_its_own_mode(lake):
    names = ["default", "none", "full"]
    fields = [t.NestedField(n, name, t.StringType()) for n, name in enumerate(names, 1)]
    modes = {"default": "counts", "column.none": "None", "column.full": " full"}
    properties = {MODE + key: mode for key, mode in modes.items()}

    file = rewrite(lake, fields, {name: ["x" * 40] for name in names}, properties)

    assert set(file.value_counts) == {1, 3}
    assert dict(file.upper_bounds) == {3: b"x" * 40}


def test_top_level_columns_are_first_to_get_metrics_in_a_wide_table(lake):
    wide = t.StructType(*(t.NestedField(n, f"n{n}", t.LongType()) for n in (3, 4, 5)))
    fields = [t.NestedField(1, "wide", wide), t.NestedField(2, "id", t.LongType())]
    columns = {"wide": [{"n3": 3, "n4": 4, "n5": 5}], "id": [1]}

    file = rewrite(lake, fields, columns, {f"{MODE}max-inferred-column-defaults": "2"})

    assert set(file.lower_bounds) == {2, 3}


def test_size_and_split_offsets_match_the_file(lake):
    file = rewrite_column(lake, t.LongType(), list(range(5)))

    path = local(file.file_path)
    chunks = [pq.read_metadata(path).row_group(n).column(0) for n in range(3)]
    sizes = [chunk.total_compressed_size for chunk in chunks]
    assert file.file_size_in_bytes == path.stat().st_size
    assert file.split_offsets == [4, 4 + sizes[0], 4 + sizes[0] + sizes[1]]
    assert file.column_sizes[1] == sum(sizes)
