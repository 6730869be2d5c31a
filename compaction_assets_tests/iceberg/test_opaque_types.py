"""Variant, geometry and geography columns keep their bytes, annotations and spelling."""

import json
import struct

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import (
    CompactionError,
    InvalidPolicyError,
    Policy,
    UnsupportedTableError,
    compact,
    load_table,
    maintain,
)
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.kit.rival import Rival

EMPTY_DICTIONARY = b"\x01\x00\x00"
BYTES = pa.large_binary()
UNSHREDDED = pa.struct([pa.field("metadata", BYTES, False), pa.field("value", BYTES, False)])


def shredded(kind) -> pa.DataType:
    return pa.struct([pa.field("metadata", BYTES, False), ("value", BYTES), ("typed_value", kind)])


def variant(number: int) -> dict:
    return {"metadata": EMPTY_DICTIONARY, "value": b"\x0c" + bytes([number])}


def with_id(name, kind, field_id) -> pa.Field:
    return pa.field(name, kind, metadata={"PARQUET:field_id": str(field_id)})


def table_with(lake, spelling, *files: pa.Array, field=with_id):
    """Its second column has this type, as Java would spell it."""
    table = lake.create()
    for column in files:
        fields = [field("id", pa.int64(), 1), field("city", column.type, 2)]
        lake.append(
            table, [pa.table([pa.arange(0, len(column)), column], schema=pa.schema(fields))]
        )

    def edit(metadata):
        metadata["schemas"][0]["fields"][1]["type"] = spelling
        metadata |= {"format-version": 3, "next-row-id": 0, "last-column-id": 9}

    Rival(lake.catalog, table.name()).edit_metadata(edit)
    return load_table(lake.catalog, table.name())


def compacted(table, **options) -> pq.ParquetFile:
    compact(table, Policy(rewrite_all=True, verify="content", **options))
    [output] = local(table.location()).glob("data/*-c*.parquet")
    return pq.ParquetFile(output)


def spelling_in(table):
    return json.loads(local(table.metadata_location).read_text())["schemas"][0]["fields"][1]["type"]


@pytest.mark.parametrize(
    "options", [{}, {"copy_pages": False}, {"strategy": "sort", "sort_by": "id"}]
)
def test_another_reader_finds_the_same_variants(lake, options):
    optional = pa.struct([("value", BYTES), pa.field("metadata", BYTES, False)])
    files = pa.array([variant(1), None], UNSHREDDED), pa.array([None, None, variant(2)], optional)
    table = table_with(lake, "variant", *files)

    compacted(table, **options)

    [output] = local(table.location()).glob("data/*-c*.parquet")
    found = duckdb.execute("SELECT id, city::INT FROM read_parquet(?) ORDER BY ALL", [str(output)])
    assert found.fetchall() == [(0, 1), (0, None), (1, None), (1, None), (2, 2)]
    assert spelling_in(table) == "variant"
    assert maintain(table, compute_stats=True).stats.distinct_values == {"id": 3}


def test_shredded_variants_that_agree_are_merged(lake):
    member = pa.struct([("value", BYTES), ("typed_value", pa.int8())])
    rows = [
        {
            "metadata": b"\x01\x01\x00\x01a",
            "value": None,
            "typed_value": {"a": {"value": None, "typed_value": 5}},
        },
        variant(3) | {"typed_value": None},
        None,
    ]
    column = pa.array(rows, shredded(pa.struct([pa.field("a", member, False)])))

    output = compacted(table_with(lake, "variant", column, column))

    stored = output.read()["city"].combine_chunks()
    assert getattr(stored, "storage", stored).to_pylist() == rows * 2
    assert "Variant" in str(output.schema)
    assert "Int(bitWidth=8" in str(output.schema)


def test_shredded_variants_that_differ_are_refused(lake):
    table = table_with(
        lake, "variant", *(pa.array([None], shredded(k)) for k in (pa.int32(), pa.string()))
    )

    with (
        lake.unchanged(table),
        pytest.raises(UnsupportedTableError, match="shred the variant column 'city'"),
    ):
        compact(table, Policy(rewrite_all=True))


def test_variants_inside_a_list(lake):
    column = pa.array(
        [[variant(1), None], None, []], pa.large_list(with_id("element", UNSHREDDED, 9))
    )
    spelling = {"type": "list", "element-id": 9, "element": "variant", "element-required": False}
    table = table_with(lake, spelling, column, column)

    output = compacted(table)

    assert output.read()["city"].to_pylist() == column.to_pylist() * 2
    assert "Variant" in str(output.schema)
    assert spelling_in(table) == spelling


@pytest.mark.parametrize(
    ("spelling", "annotation"),
    [
        ("geometry", "Geometry(crs=)"),
        ("geometry(srid:3857)", "Geometry(crs=srid:3857)"),
        ("geography(srid:4269, karney)", "Geography(crs=srid:4269, algorithm=karney)"),
    ],
)
def test_shapes_keep_their_reference_system_and_get_no_bounds(lake, spelling, annotation):
    points = pa.array([struct.pack("<BIdd", 1, 1, 10.7, 59.9), None], BYTES)
    table = table_with(lake, spelling, points, points)

    output = compacted(table)

    assert output.read()["city"].to_pylist() == points.to_pylist() * 2
    assert str(output.schema.column(1).logical_type) == annotation
    assert spelling_in(table) == spelling
    assert lake.files(table)[0].lower_bounds.keys() == {1}
    with pytest.raises(InvalidPolicyError, match="no column that can be compared"):
        compact(table, Policy(strategy="sort", sort_by="city"))


def test_a_shredded_variant_without_field_ids_never_loses_its_typed_part(lake):
    column = pa.array([variant(1) | {"typed_value": 5}], shredded(pa.int8()))
    table = table_with(lake, "variant", column, field=lambda name, kind, _: pa.field(name, kind))
    names = [{"field-id": 1, "names": ["id"]}, {"field-id": 2, "names": ["city"]}]
    Rival(lake.catalog, table.name()).edit_metadata(
        lambda it: it["properties"].update({"schema.name-mapping.default": json.dumps(names)})
    )

    with pytest.raises(CompactionError, match="shredded but has no field id"):
        compacted(load_table(lake.catalog, table.name()))
