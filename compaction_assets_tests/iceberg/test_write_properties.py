"""Outputs are written as the table's properties ask, and a bad property is named."""

import random
from decimal import Decimal

import duckdb
import pyarrow.parquet as pq
import pytest
from pyiceberg import types as t
from pyiceberg.schema import Schema

from compaction_assets import InvalidPolicyError, Policy, compact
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


@pytest.mark.parametrize("hashed", [False, True])
def test_outputs_go_under_the_data_path(lake, tmp_path, hashed):
    folder = f"file://{tmp_path}/elsewhere"
    properties = {"write.data.path": folder, "write.object-storage.enabled": str(hashed)}
    table = lake.fragmented(["a/b"], properties=properties)

    compact(table)

    [location] = lake.locations(table)
    *hashes, partition, _ = location.removeprefix(f"{folder}/").split("/")
    assert (bool(hashes), partition) == (hashed, "city=a%2Fb")
    assert lake.ids(table) == list(range(15))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("write.target-file-size-bytes", "512MB"),
        ("write.metadata.metrics.default", "truncate(0)"),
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
