"""Engines answer from bounds without reading a row, so NaN and each zero must show in them."""

import math
import random

import duckdb
import pyarrow.parquet as pq
import pytest
from pyiceberg import types as t
from pyiceberg.conversions import from_bytes
from pyiceberg.schema import Schema

from compaction_assets import Policy, compact
from compaction_assets_tests.kit.lake import local

ROWS = 10_000


@pytest.fixture(params=["copied", "transcoded", "decoded"])
def rewrite(request, lake):
    """Compacts two files of one column, on each path that its values can take."""
    path = request.param
    if path == "transcoded":
        request.getfixturevalue("small_jobs_are_transcoded")

    def run(kind, first, second, **options):
        table = lake.create(Schema(t.NestedField(1, "x", kind)))
        files = [{"x": first}, {"x": second}]
        lake.append(
            table,
            files,
            compression="zstd" if path == "copied" else "snappy",
            use_dictionary=False,
            **options,
        )
        inputs = lake.locations(table)
        work = compact(table, Policy(rewrite_all=True, copy_pages=path != "decoded")).work
        [output] = lake.files(table)
        if not options:
            assert bool(work.bytes_copied) == (path == "copied")
            assert bool(work.bytes_transcoded) == (path == "transcoded")
        return inputs, output

    return run


def numbers(sign, *more):
    draw = random.Random(1).random
    return [*(sign * (1 + draw()) for _ in range(ROWS)), *more, None]


@pytest.mark.parametrize(
    ("kind", "sign", "first", "second", "expected"),
    [
        (t.DoubleType(), 1, [0.0], [], "0.0"),
        (t.FloatType(), 1, [], [0.0], "0.0"),
        (t.DoubleType(), 1, [0.0], [-0.0], "-0.0"),
        (t.DoubleType(), -1, [-0.0], [], "-0.0"),
        (t.FloatType(), -1, [-0.0], [0.0, -0.0], "0.0"),
    ],
    ids=str,
)
def test_a_bound_of_zero_has_its_own_sign_in_the_manifest_and_both_in_the_file(
    rewrite, kind, sign, first, second, expected
):
    _, output = rewrite(kind, numbers(sign, *first), numbers(sign, *second))

    stored = output.lower_bounds if sign > 0 else output.upper_bounds
    assert str(from_bytes(kind, stored[1])) == expected
    statistics = pq.read_metadata(local(output.file_path)).row_group(0).column(0).statistics
    assert str(statistics.min if sign > 0 else statistics.max) == ("-0.0" if sign > 0 else "0.0")


def test_duckdb_finds_the_same_nans_afterwards(rewrite):
    with_nans = numbers(1, *[math.nan] * 500)

    inputs, output = rewrite(t.DoubleType(), with_nans, numbers(1), write_statistics=False)

    with duckdb.connect() as database:
        for condition in ("x = 'nan'", "x > 100", "not x < 100"):
            query = f"select count(*) from read_parquet(?) where {condition}"
            for files in (inputs, [output.file_path]):
                paths = [str(local(file)) for file in files]
                assert database.execute(query, [paths]).fetchall() == [(500,)]
    assert output.nan_value_counts[1] == 500
    # Its Iceberg extension would skip the file by this one, whatever the NaN count says.
    assert not output.upper_bounds
