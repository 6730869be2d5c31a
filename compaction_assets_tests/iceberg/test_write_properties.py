"""Outputs are written as the table's properties ask, and a bad property is named."""

import random
import re
import shutil
import time
from decimal import Decimal
from unittest import mock

import duckdb
import pyarrow.parquet as pq
import pytest
from pyiceberg import types as t
from pyiceberg.schema import Schema

from compaction_assets import InvalidPolicyError, Policy, compact, maintain, prepare
from compaction_assets_tests.kit.faults import FaultyFileIO, once
from compaction_assets_tests.kit.lake import local

EVERYTHING = Policy(rewrite_all=True)
PARQUET = "write.parquet."


def footers(lake, table):
    return [pq.read_metadata(local(location)) for location in lake.locations(table)]


def row_groups(footer):
    return [footer.row_group(n) for n in range(footer.num_row_groups)]


def rewrite_noise(lake, properties, *, lengths=(50,) * 2000, **parquet_options):
    """Rewrite rows that hardly compress, and check that they are all there, in order."""
    noise = random.Random(1)
    table = lake.create(Schema(t.NestedField(1, "x", t.BinaryType())), properties=properties)
    values = [noise.randbytes(length) for length in lengths]
    lake.append(table, [{"x": values}], **parquet_options)
    compact(table, EVERYTHING)
    assert [row["x"] for row in lake.rows(table)] == values
    return table


@pytest.mark.parametrize(
    ("asked", "stored"),
    [("ZSTD", "ZSTD"), ("snappy", "SNAPPY"), ("uncompressed", "UNCOMPRESSED"), (None, "GZIP")],
)
def test_codec_is_the_tables_or_else_the_inputs(lake, asked, stored):
    properties = {f"{PARQUET}compression-codec": asked} if asked else {}
    properties[f"{PARQUET}compression-level"] = "3"

    table = rewrite_noise(lake, properties, compression="gzip")

    assert footers(lake, table)[0].row_group(0).column(0).compression == stored


def test_a_higher_compression_level_gives_a_smaller_file(lake):
    sizes = []
    for level in ("-100", "9"):
        properties = {f"{PARQUET}compression-codec": "zstd", f"{PARQUET}compression-level": level}
        table = lake.fragmented(files=1, rows=2000, name=f"at{level}", properties=properties)
        compact(table, EVERYTHING)
        sizes.append(lake.files(table)[0].file_size_in_bytes)

    assert sizes[1] < 0.8 * sizes[0]


def test_row_groups_come_near_their_size(lake):
    table = rewrite_noise(lake, {f"{PARQUET}row-group-size-bytes": "20000"})

    *full, _ = row_groups(footers(lake, table)[0])
    assert len(full) >= 4
    assert all(18_000 < group.column(0).total_compressed_size < 22_000 for group in full)


def test_files_come_near_their_target_size(lake):
    table = rewrite_noise(lake, {"write.target-file-size-bytes": "30000"})

    *full, _ = lake.files(table)
    assert len(full) >= 3
    assert all(27_000 < file.file_size_in_bytes < 33_000 for file in full)


def test_a_file_that_overshoots_takes_the_last_few_rows_in_one_row_group(lake):
    properties = {"write.target-file-size-bytes": "2000000", f"{PARQUET}row-group-limit": "2000"}

    # The rows grow, so the first row group comes out larger than was reckoned.
    table = rewrite_noise(lake, properties, lengths=[1000] * 1100 + [1200] * 960)

    [footer] = footers(lake, table)
    assert [group.num_rows for group in row_groups(footer)] == [2000, 60]


def test_bloom_filter_is_written_for_its_column_alone_and_excludes_no_value(lake):
    table = lake.fragmented(properties={f"{PARQUET}bloom-filter-enabled.column.id": "TRUE"})

    compact(table)

    path = str(local(lake.locations(table)[0]))

    def excludes(column, value):
        query = "SELECT bloom_filter_excludes FROM parquet_bloom_probe(?, ?, ?)"
        return duckdb.execute(query, [path, column, value]).fetchall()[0][0]

    assert [excludes("id", n) for n in (0, 14, 99)] == [False, False, True]
    assert not excludes("city", "Lima")


def test_columns_have_the_physical_types_and_ids_of_the_spec(lake):
    columns = {
        "small": (t.DecimalType(9, 2), Decimal(1), "INT32"),
        "medium": (t.DecimalType(18, 2), Decimal(1), "INT64"),
        "large": (t.DecimalType(19, 2), Decimal(1), "FIXED_LEN_BYTE_ARRAY"),
        "key": (t.UUIDType(), bytes(16), "FIXED_LEN_BYTE_ARRAY"),
        "local": (t.TimestampType(), 1, "INT64"),
        "instant": (t.TimestamptzType(), 1, "INT64"),
    }
    fields = (t.NestedField(n, name, columns[name][0]) for n, name in enumerate(columns, 1))
    table = lake.create(Schema(*fields))
    lake.append(table, [{name: [value] for name, (_, value, _) in columns.items()}])

    compact(table, EVERYTHING)

    schema = footers(lake, table)[0].schema
    assert [column.physical_type for column in schema] == [c[2] for c in columns.values()]
    assert (schema[2].length, schema[3].logical_type.type) == (9, "UUID")
    assert ["UTC=true" in str(schema[n].logical_type) for n in (4, 5)] == [False, True]
    ids = [field.metadata[b"PARQUET:field_id"] for field in schema.to_arrow_schema()]
    assert list(map(int, ids)) == [1, 2, 3, 4, 5, 6]


HASHED = {"write.object-storage.enabled": "true"}
FLAT = HASHED | {"write.object-storage.partitioned-paths": "false"}
HASH = "([01]{4}/){3}[01]{8}"


@pytest.mark.parametrize(
    ("key", "more", "path", "expected"),
    [
        ("data", {}, "{shared}", "{shared}/city=a%2Fb/"),
        ("folder-storage", {}, "{shared}", "{shared}/city=a%2Fb/"),
        ("object-storage", {}, "{shared}", "{own}/data/city=a%2Fb/"),
        ("data", HASHED, "{shared}/", "{shared}/{hash}/{owner}/city=a%2Fb/"),
        ("object-storage", HASHED, "{shared}", "{shared}/{hash}/{owner}/city=a%2Fb/"),
        ("data", FLAT, "{shared}", "{shared}/{hash}/{owner}/"),
        ("data", HASHED, "{own}/files", "{own}/files/{hash}/city=a%2Fb/"),
        ("data", FLAT, "{own}/files", "{own}/files/{hash}-"),
    ],
)
def test_outputs_go_where_java_puts_them(lake, tmp_path, key, more, path, expected):
    table = lake.fragmented(["a/b"])
    own = table.location()
    parts = {"shared": f"file://{tmp_path}/all", "own": own, "owner": "/".join(own.split("/")[-2:])}
    properties = more | {f"write.{key}.path": path.format(**parts)}
    table.transaction().set_properties(properties).commit_transaction()

    compact(table)

    [location] = lake.locations(table)
    pattern = expected.format(hash=HASH, **{name: re.escape(at) for name, at in parts.items()})
    assert re.fullmatch(pattern + "[^/]+", location)
    assert lake.ids(table) == list(range(15))


def test_cleaning_up_under_a_shared_path_takes_only_an_abandoned_rewrites_files(lake, tmp_path):
    shared = tmp_path / "all"
    properties = HASHED | {"write.data.path": f"file://{shared}"}
    ours, theirs = (lake.fragmented(["a"], name=name, properties=properties) for name in "ab")
    compact(theirs)
    kept = set(shared.rglob("*.parquet"))
    # As if it were killed just before it staged its outputs.
    staging, started = local(ours.location()) / "_compaction", tmp_path / "started"
    FaultyFileIO.on(ours, once(lambda: shutil.copytree(staging, started), "create", ".staged.json"))
    prepare(ours)
    shutil.rmtree(staging)
    started.rename(staging)
    assert set(shared.rglob("*.parquet")) > kept

    with mock.patch("time.time", return_value=time.time() + 30 * 86_400):
        compact(ours)
        maintain(ours, remove_orphans=True)

    assert set(shared.rglob("*.parquet")) == kept | set(map(local, lake.locations(ours)))
    assert (lake.ids(ours), lake.ids(theirs)) == (list(range(15)), list(range(15, 30)))


@pytest.mark.parametrize(("name", "bounded"), [("default", {1, 2}), ("column.id", set())])
def test_an_invalid_metrics_mode_warns_and_gives_way_to_the_default(lake, name, bounded):
    table, key = lake.fragmented(["a"]), f"write.metadata.metrics.{name}"
    properties = {"write.metadata.metrics.default": "counts", key: "truncate(0)"}
    table.transaction().set_properties(properties).commit_transaction()

    (warning,) = compact(table).warnings

    assert f"{key} cannot be 'truncate(0)'" in warning
    (file,) = lake.files(table)
    assert (set(file.lower_bounds or ()), file.value_counts[1]) == (bounded, 15)


def test_a_column_with_statistics_off_has_no_bounds_anywhere(lake):
    table = lake.fragmented(["a"], properties={f"{PARQUET}stats-enabled.column.id": "false"})

    compact(table)

    id, city = map(footers(lake, table)[0].row_group(0).column, (0, 1))
    assert (id.statistics.has_min_max, id.has_column_index) == (False, False)
    assert (city.statistics.has_min_max, city.has_column_index) == (True, True)
    assert set(lake.files(table)[0].lower_bounds) == {2}


@pytest.mark.parametrize("fpp", ["0.01", "0.000001"])
@pytest.mark.parametrize("ndv", [{}, {f"{PARQUET}bloom-filter-ndv.column.x": "1000000"}])
def test_bloom_filter_stays_within_its_most_bytes(lake, ndv, fpp):
    properties = ndv | {
        f"{PARQUET}bloom-filter-enabled.column.x": "true",
        f"{PARQUET}bloom-filter-fpp.column.x": fpp,
        f"{PARQUET}bloom-filter-max-bytes": "1500",
    }

    (location,) = lake.locations(rewrite_noise(lake, properties))

    query = "SELECT bloom_filter_length FROM parquet_metadata(?)"
    assert 1024 < duckdb.execute(query, [str(local(location))]).fetchone()[0] < 1100


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("write.target-file-size-bytes", "512MB"),
        ("schema.name-mapping.default", "{"),
        (f"{PARQUET}compression-codec", "lzo"),
        (f"{PARQUET}compression-level", "22"),
        (f"{PARQUET}row-group-size-bytes", "0"),
        (f"{PARQUET}page-size-bytes", str(2**64)),
        (f"{PARQUET}bloom-filter-fpp.column.id", "1"),
        (f"{PARQUET}bloom-filter-ndv.column.id", str(2**64)),
    ],
)
def test_a_bad_property_is_named_before_anything_is_written(lake, key, value):
    table = lake.fragmented(
        properties={
            f"{PARQUET}compression-codec": "gzip",
            f"{PARQUET}bloom-filter-enabled.column.id": "true",
        }
    )
    table.transaction().set_properties({key: value}).commit_transaction()

    with lake.unchanged(table), pytest.raises(InvalidPolicyError, match=key):
        compact(table)
