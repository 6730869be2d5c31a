"""A rewrite gives each value to the column that a reader would, or refuses the file."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from pyiceberg import types as t
from pyiceberg.schema import Schema
from pyiceberg.table.name_mapping import create_mapping_from_schema
from pyiceberg.transforms import BucketTransform, IdentityTransform

from compaction_assets import CompactionError, Policy, UnsupportedTableError, compact, prepare
from compaction_assets_tests.kit.lake import local

EVERYTHING = Policy(rewrite_all=True)
MAPPING = "schema.name-mapping.default"
INT, LONG, TEXT = t.IntegerType(), t.LongType(), t.StringType()


def struct(required=(), **types):
    """Creating a table or adding a column assigns the real field ids."""
    return t.StructType(
        *(t.NestedField(0, name, kind, name in required) for name, kind in types.items())
    )


def list_of(kind, required=False):
    return t.ListType(0, kind, element_required=required)


def map_of(key, value):
    return t.MapType(0, key, 0, value, value_required=False)


def numbered(kind, ids):
    """pyiceberg wants distinct ids even in a type that it is about to renumber."""
    if isinstance(kind, t.StructType):
        return t.StructType(
            *(
                t.NestedField(next(ids), f.name, numbered(f.field_type, ids), f.required)
                for f in kind.fields
            )
        )
    if isinstance(kind, t.ListType):
        return t.ListType(next(ids), numbered(kind.element_type, ids), kind.element_required)
    if isinstance(kind, t.MapType):
        key, value = numbered(kind.key_type, ids), numbered(kind.value_type, ids)
        return t.MapType(next(ids), key, next(ids), value, kind.value_required)
    return kind


def create(lake, required=(), partition_by=(), **types):
    schema = Schema(*numbered(struct(required, **types), iter(range(1, 1000))).fields)
    return lake.create(schema, partition_by=partition_by)


def set_mapping(table, mapping=None):
    text = create_mapping_from_schema(table.schema()).model_dump_json()
    properties = {MAPPING: json.dumps(mapping) if mapping else text}
    table.transaction().set_properties(properties).commit_transaction()


def rewritten(lake, table):
    inputs = set(lake.locations(table))
    compact(table, EVERYTHING)
    assert inputs.isdisjoint(lake.locations(table))
    return lake.rows(table)


def assert_refused(lake, table, reason):
    with lake.unchanged(table), pytest.raises(UnsupportedTableError, match=reason) as refusal:
        compact(table, EVERYTHING)
    assert lake.locations(table)[-1] in str(refusal.value)


def test_values_follow_columns_that_are_swapped_moved_dropped_and_added_again(lake):
    table = create(lake, a=TEXT, b=TEXT, c=TEXT)
    lake.append(table, [[{"a": "A", "b": "B", "c": "gone"}]])
    for old, new in (("a", "swap"), ("b", "a"), ("swap", "b")):
        table.update_schema().rename_column(old, new).commit()
    table.update_schema().delete_column("c").commit()
    table.update_schema().add_column("c", TEXT).commit()
    table.update_schema().move_first("c").commit()
    lake.append(table, [[{"a": "a", "b": "b", "c": "new"}]])

    assert rewritten(lake, table) == [
        {"c": None, "b": "A", "a": "B"},
        {"c": "new", "b": "b", "a": "a"},
    ]


def test_files_that_differ_only_in_a_nested_field_id_are_told_apart(lake):
    table = create(lake, items=list_of(struct(keep=INT, x=INT)))
    lake.append(table, [{"items": [[{"keep": 1, "x": 1}]]}])
    table.update_schema().delete_column("items.element.x").commit()
    table.update_schema().add_column(("items", "x"), INT).commit()
    lake.append(table, [{"items": [[{"keep": 2, "x": 2}]]}])

    assert [row["items"][0]["x"] for row in rewritten(lake, table)] == [None, 2]


def test_promoted_columns_keep_their_values(lake):
    table = create(lake, n=INT, f=t.FloatType(), d=t.DecimalType(5, 2), m=map_of(TEXT, INT))
    row = {"n": -(2**31), "f": 0.1, "d": Decimal("-999.99"), "m": [("k", 2**31 - 1)]}
    lake.append(table, [[row]], store_decimal_as_integer=True)
    with table.update_schema() as update:
        update.update_column("n", LONG).update_column("f", t.DoubleType())
        update.update_column("m.value", LONG)
    with table.update_schema(allow_incompatible_changes=True) as update:
        update.update_column("d", t.DecimalType(38, 2))

    assert rewritten(lake, table) == [row | {"f": 0.10000000149011612}]


def test_null_stays_apart_from_empty_at_every_depth_of_an_evolved_column(lake):
    point = struct(x=INT, old=TEXT)
    table = create(lake, s=point, items=list_of(list_of(point)), places=map_of(TEXT, point))

    def rows(full, blank):
        return [
            {"s": None, "items": None, "places": None},
            {"s": blank, "items": [], "places": []},
            {"s": full, "items": [None, [], [None, blank, full]], "places": [("a", None)]},
            {"s": None, "items": [[full]], "places": [("a", blank), ("b", full)]},
        ]

    lake.append(table, [rows({"x": 1, "old": "o"}, {"x": None, "old": None})], row_group_size=3)
    with table.update_schema() as update:
        for path in (("s",), ("items", "element", "element"), ("places", "value")):
            update.rename_column((*path, "x"), "y").delete_column((*path, "old"))
            update.add_column((*path, "new"), TEXT)

    assert rewritten(lake, table) == rows({"y": 1, "new": None}, {"y": None, "new": None})


STRICT = struct(
    ["n", "text", "key", "inner", "items", "places"],
    n=INT,
    text=TEXT,
    key=t.FixedType(16),
    inner=struct(["flag"], flag=t.BooleanType()),
    items=list_of(struct(["n"], n=INT), required=True),
    places=map_of(TEXT, INT),
)


def test_required_fields_below_a_null_struct_stay_hidden(lake):
    table = create(lake, s=STRICT)
    full = {"n": 1, "text": "t", "key": bytes(16), "inner": {"flag": True}}
    full |= {"items": [{"n": 2}], "places": [("k", 3)]}
    lake.append(table, [{"s": [None, full, None]}])
    before = lake.rows(table)
    added = numbered(struct(strict=STRICT, items=list_of(STRICT)), iter(range(100, 1000)))
    with table.update_schema() as update:
        for field in added.fields:
            update.add_column(field.name, field.field_type)

    assert rewritten(lake, table) == [row | {"strict": None, "items": None} for row in before]


def test_rows_and_structs_outlive_all_of_their_columns(lake):
    table = create(lake, s=struct(old=INT))
    lake.append(table, [{"s": [None, {"old": 1}]}])
    table.update_schema().add_column(("s", "new"), INT).delete_column("s.old").commit()

    assert rewritten(lake, table) == [{"s": None}, {"s": {"new": None}}]

    table.update_schema().add_column("n", INT).delete_column("s").commit()

    assert rewritten(lake, table) == [{"n": None}, {"n": None}]


def test_a_column_added_during_a_rewrite_keeps_what_was_written_to_it(lake):
    table = create(lake, id=LONG)
    lake.append(table, [{"id": [1]}, {"id": [2]}])
    staged = prepare(table, EVERYTHING)
    table.update_schema().add_column("note", TEXT).commit()
    lake.append(table, [{"id": [3], "note": ["new"]}])
    staged.commit()

    assert [(row["id"], row["note"]) for row in rewritten(lake, table)] == [
        (1, None),
        (2, None),
        (3, "new"),
    ]


def test_empty_files_are_dropped_and_order_is_kept(lake):
    table = create(lake, id=LONG)
    for ids in ([], [3, 1], [], [2]):
        lake.append(table, [{"id": ids}])

    assert [row["id"] for row in rewritten(lake, table)] == [3, 1, 2]


def test_a_null_in_a_required_column_is_refused(lake):
    table = create(lake, ["id"], id=LONG)
    set_mapping(table)
    lake.append(table, [pa.table({"id": [1, None]})])

    assert_refused(lake, table, "required column 'id'")


def test_imported_files_are_read_through_the_name_mapping_at_every_depth(lake):
    table = create(
        lake, **{"a.b": INT}, items=list_of(struct(x=INT)), m=map_of(TEXT, struct(x=INT))
    )
    set_mapping(table)
    places = pa.array([[("k", {"x": 3})]], pa.map_(pa.string(), pa.struct({"x": pa.int32()})))
    content = pa.table({"extra": [9], "m": places, "items": [[{"x": 2}, None]], "a.b": [1]})
    lake.append(table, [content], use_compliant_nested_type=False, store_schema=False)
    with table.update_schema() as update:
        update.rename_column("items.element.x", "y").rename_column("m.value.x", "z")

    assert rewritten(lake, table) == [{"a.b": 1, "items": [{"y": 2}, None], "m": [("k", {"z": 3})]}]


FAR = datetime(9999, 12, 31, 23, 59, 59, 999999)
WORDS = pa.dictionary(pa.int8(), pa.string())
IMPORTS = {
    "int8": (INT, pa.int8(), -128),
    "uint32": (LONG, pa.uint32(), 2**32 - 1),
    "seconds": (t.TimestampType(), pa.timestamp("s"), datetime(1, 1, 1)),
    "whole nanoseconds": (t.TimestampType(), pa.timestamp("ns"), datetime(1969, 1, 1, 0, 0, 0, 1)),
    "zoned": (t.TimestamptzType(), pa.timestamp("ms", "+09:00"), datetime(2020, 1, 1, tzinfo=UTC)),
    "date64": (t.DateType(), pa.date64(), date(1969, 12, 31)),
    "time32": (t.TimeType(), pa.time32("ms"), time(23, 59, 59, 999000)),
    "decimal256": (t.DecimalType(9, 2), pa.decimal256(9, 2), Decimal("-1.29")),
    "string view": (TEXT, pa.string_view(), "longer than twelve bytes"),
    "json": (TEXT, pa.json_(), "{}"),
    "only nulls": (list_of(INT), pa.null(), None),
    "dictionary": (TEXT, WORDS, "word"),
    "dictionary in a list": (list_of(TEXT), pa.list_(WORDS), ["a", None, "b"]),
    "dictionary in a struct": (struct(word=TEXT), pa.struct({"word": WORDS}), {"word": "a"}),
    "list view": (list_of(INT), pa.list_view(pa.int32()), [1, None]),
    "fixed-size list": (list_of(INT, required=True), pa.list_(pa.int32(), 2), [1, 2]),
}


@pytest.mark.parametrize(("kind", "stored", "value"), IMPORTS.values(), ids=IMPORTS)
def test_imported_value_survives_however_arrow_typed_it(lake, kind, stored, value):
    table = create(lake, value=kind)
    set_mapping(table)
    values = [value, None, value, value]
    lake.append(table, [pa.table({"value": pa.array(values, stored)})], row_group_size=3)

    assert [row["value"] for row in rewritten(lake, table)] == values


def test_int96_timestamps_far_from_today_survive(lake):
    table = create(lake, at=t.TimestampType())
    set_mapping(table)
    moments = [datetime(1, 1, 1), datetime(1969, 12, 31, 23, 59, 59, 1), FAR]
    lake.append(table, [pa.table({"at": moments})], use_deprecated_int96_timestamps=True)

    assert [row["at"] for row in rewritten(lake, table)] == moments


LOSSES = {
    "nanoseconds": (t.TimestampType(), pa.array([1], pa.timestamp("ns"))),
    "overflow": (INT, pa.array([2**31])),
    "double as float": (t.FloatType(), pa.array([0.1])),
    "number as text": (TEXT, pa.array([1])),
    "another scale": (t.DecimalType(9, 2), pa.array([Decimal("1.5")])),
    "struct as list": (list_of(INT), pa.array([{"x": 1}])),
}


@pytest.mark.parametrize(("kind", "values"), LOSSES.values(), ids=LOSSES)
def test_a_value_that_would_change_is_refused(lake, kind, values):
    table = create(lake, value=kind)
    set_mapping(table)
    lake.append(table, [pa.table({"value": values})])

    assert_refused(lake, table, "'value'")


def test_a_file_with_neither_ids_nor_a_mapping_is_refused(lake):
    table = create(lake, id=LONG)
    lake.append(table, [pa.table({"id": [1]})])

    assert_refused(lake, table, MAPPING)


def test_two_columns_that_map_to_one_are_refused(lake):
    table = create(lake, id=LONG)
    set_mapping(table, [{"field-id": 1, "names": ["id", "key"]}])
    lake.append(table, [pa.table({"id": [1], "key": [2]})])

    assert_refused(lake, table, "'id' and 'key'")


@pytest.mark.parametrize("spelling", ["userId", "userid"])
def test_a_column_that_the_mapping_misses_is_not_turned_into_nulls(lake, spelling):
    table = create(lake, id=LONG, userId=LONG)
    set_mapping(table, [{"field-id": 1, "names": ["id"]}])
    lake.append(table, [pa.table({"id": [1], spelling: [2]})])

    assert_refused(lake, table, spelling)


def test_a_column_without_its_id_is_not_turned_into_nulls(lake):
    table = create(lake, id=LONG, city=TEXT)
    schema = table.schema().as_arrow().set(1, pa.field("city", pa.string()))
    lake.append(table, [pa.table({"id": [1], "city": ["Oslo"]}, schema)])

    assert_refused(lake, table, "'city'")


PARTITION_VALUES = {
    "string": (TEXT, "a/b", "a/b"),
    "null": (TEXT, None, None),
    "false": (t.BooleanType(), False, False),
    "date": (t.DateType(), -1, date(1969, 12, 31)),
    "time": (t.TimeType(), 1, time(0, 0, 0, 1)),
    "timestamp": (t.TimestamptzType(), 1, datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
    "decimal": (t.DecimalType(38, 2), Decimal("-1.29"), Decimal("-1.29")),
    "double": (t.DoubleType(), -0.0, -0.0),
    "uuid": (t.UUIDType(), UUID(int=2**127).bytes, UUID(int=2**127)),
    "fixed": (t.FixedType(2), b"\xff\x00", b"\xff\x00"),
}


@pytest.mark.parametrize(
    ("kind", "stored", "read"), PARTITION_VALUES.values(), ids=PARTITION_VALUES
)
def test_a_partition_column_that_a_file_lacks_is_filled_in(lake, kind, stored, read):
    table = create(lake, partition_by=["part"], id=LONG, part=kind)
    set_mapping(table)
    lake.append(table, [pa.table({"id": [1]})], partition=(stored,))

    [row] = rewritten(lake, table)

    assert str(row["part"]) == str(read)


def test_files_keep_their_spec_and_partition_through_partition_evolution(lake):
    table = create(lake, id=LONG, n=INT)
    lake.append(table, [{"id": [1], "n": [7]}] * 2)
    table.update_spec().add_field("n", IdentityTransform()).commit()
    lake.append(table, [{"id": [2], "n": [7]}] * 2, partition=(7,))
    table.update_schema().update_column("n", LONG).commit()
    lake.append(table, [{"id": [3], "n": [7]}], partition=(7,))
    table.update_spec().remove_field("n").add_field("id", BucketTransform(1)).commit()
    lake.append(table, [{"id": [4], "n": [8]}] * 2, partition=(0,))

    rewritten(lake, table)

    found = {
        file.spec_id: (list(file.partition), content["id"].to_pylist())
        for file, content in zip(lake.files(table), lake.read(table), strict=True)
    }
    assert found == {0: ([], [1, 1]), 1: ([7], [2, 2, 3]), 2: ([0], [4, 4])}


def test_a_page_that_fails_its_checksum_is_not_copied_into_the_table(lake):
    table = create(lake, word=TEXT)
    options = {"write_page_checksum": True, "compression": "none"}
    [file] = lake.append(table, [{"word": ["intact"]}], **options, write_statistics=False)
    path = local(file.file_path)
    path.write_bytes(path.read_bytes().replace(b"intact", b"broken"))

    with lake.unchanged(table), pytest.raises(CompactionError, match=path.name):
        compact(table, EVERYTHING)
