"""Format v3 through the SQL catalog: defaults, nanoseconds, lineage, and what must be refused."""

import json
from pathlib import Path
from typing import Any

import pytest
from pyiceberg.catalog import Catalog

from compaction_assets import CompactionError, Policy, compact, load_table
from compaction_assets.iceberg.refusals import refuse_encryption
from compaction_assets_tests.java.judge import Judge, assert_same_rows
from compaction_assets_tests.java.records import read_records, render
from compaction_assets_tests.java.refusals import assert_refused
from compaction_assets_tests.java.scenarios import SparkTable, cycle
from compaction_assets_tests.java.writer import add_column, upsert

pytestmark = pytest.mark.java

REWRITE_ALL = Policy(rewrite_all=True)
NANOSECONDS = ("1969-12-31T23:59:59.999999999", "2024-02-29T12:00:00.000000001")


def _defaults(jvm: Any) -> list[tuple[str, Any]]:
    return [
        ("boolean", False),
        ("int", 0),
        ("long", -(2**63) + 1),
        ("float", 0.1),
        ("double", -0.0),
        ("double", 1e300),
        ("date", "1969-12-31"),
        ("time", "23:59:59.000001"),
        ("timestamp", "0001-01-01T00:00:00.000001"),
        ("timestamptz", "9999-12-31T23:59:59.999999+00:00"),
        ("string", ""),
        ("string", "naïve 😀"),
        ("uuid", jvm.java.util.UUID.fromString("f79c3e09-677c-4bbd-a479-3f349cb785e7")),
        ("binary", bytearray(b"\x00\xff\xab")),
        ("binary", bytearray()),
        ("fixed[2]", bytearray(b"\x12\x34")),
        ("decimal(9, 2)", -1.25),
        ("decimal(38, 10)", 7),
        ("decimal(18, 9)", 1e-9),
    ]


def _compact_and_compare(java: Judge, catalog: Catalog, name: str) -> None:
    """Nothing may change for Java but the files: no row, no row id, and no part of the schema."""
    rows = render(java, read_records(java, name, lineage=True))
    before, files = _metadata(java, name), set(java.data_files(name))

    compact(load_table(catalog, name), REWRITE_ALL)

    assert files.isdisjoint(java.data_files(name))
    assert_same_rows(render(java, read_records(java, name, lineage=True)), rows, name)
    after = _metadata(java, name)
    for history in ("snapshots", "snapshot-log", "metadata-log"):
        assert after.pop(history)[:-1] == before.pop(history)
    if before["statistics"]:
        *kept, carried = after.pop("statistics")
        assert kept == before.pop("statistics")
        assert carried["statistics-path"] == kept[-1]["statistics-path"]
    moved = {
        "last-sequence-number",
        "last-updated-ms",
        "current-snapshot-id",
        "next-row-id",
        "refs",
    }
    assert {key for key in before | after if before.get(key) != after.get(key)} == moved


def _metadata(java: Judge, name: str) -> dict[str, Any]:
    parser = java.spark._jvm.org.apache.iceberg.TableMetadataParser
    return json.loads(parser.toJson(java.table(name).operations().current()))


def test_defaults_of_every_type_are_written_out_and_stay_in_the_schema(
    java: Judge, shared_catalog: Catalog, table: SparkTable
) -> None:
    table.create("point struct<x: int>", version=3)
    point = cycle("NULL", "named_struct('x', 1)")
    java.sql(f"INSERT INTO {table.name} {table.select(point, rows=4)}")
    for index, (kind, default) in enumerate(_defaults(java.spark._jvm)):
        add_column(java, table.name, f"c{index}", kind, default)
    add_column(java, table.name, "point.y", "string", "nested")
    seven = java.spark._jvm.org.apache.iceberg.expressions.Expressions.lit(7)
    java.table(table.name).updateSchema().updateColumnDefault("c1", seven).commit()
    # Its nulls are stored, so no default may replace them.
    upsert(java, table.name, [{"id": 10}])
    upsert(java, table.name, key=["id", "c1"], deleted=[{"id": n, "c1": 0} for n in (3, 10)])

    _compact_and_compare(java, shared_catalog, table.name)

    upsert(java, table.name, [{"id": 11}], key=["id"], deleted=[{"id": 0}])
    records = read_records(java, table.name)
    found = {record.getField("id"): record.getField("c1") for record in records}
    assert found == {1: 0, 2: 0, 10: None, 11: None}


def test_the_vectorized_reader_still_reads_decimals_that_have_defaults(
    java: Judge, shared_catalog: Catalog, table: SparkTable
) -> None:
    table.create("word string", version=3)
    table.insert("'word'")
    for precision in (9, 18, 38):
        add_column(java, table.name, f"d{precision}", f"decimal({precision}, 2)", 1.5)
    rows = java.rows(table.name)

    compact(shared_catalog.load_table(table.name), REWRITE_ALL)

    assert len(java.data_files(table.name)) == 1
    assert_same_rows(java.rows(table.name), rows, table.name)


def test_nanoseconds_survive_as_values_keys_and_bounds(
    java: Judge, shared_catalog: Catalog, table: SparkTable
) -> None:
    table.create("word string", version=3)
    add_column(java, table.name, "at", "timestamp_ns")
    add_column(java, table.name, "at_utc", "timestamptz_ns")
    moments = [*NANOSECONDS, "2024-02-29T12:00:00.000000002"]
    rows = [{"id": n, "at": at, "at_utc": f"{at}+00:00"} for n, at in enumerate(moments)]
    upsert(java, table.name, [*rows, {"id": 3}])
    upsert(java, table.name, [rows[1] | {"id": 4}], key=["id"])
    upsert(java, table.name, key=["at"], deleted=[rows[2]])

    compact(shared_catalog.load_table(table.name), REWRITE_ALL)

    def files_holding(column: str, moment: str) -> int:
        equal = java.spark._jvm.org.apache.iceberg.expressions.Expressions.equal(column, moment)
        return len(java.data_files(table.name, equal))

    # Java's record reader can neither filter nor delete by these, so the answers are spelled out.
    records = read_records(java, table.name)
    for column, zone, shown in (("at", "", ""), ("at_utc", "+00:00", "Z")):
        found = sorted((record.getField("id"), str(record.getField(column))) for record in records)
        early, late = (moment + shown for moment in NANOSECONDS)
        assert found == [(0, early), (1, late), (3, "None"), (4, late)]
        assert [files_holding(column, moment + zone) for moment in moments] == [1, 1, 0]
    _compact_and_compare(java, shared_catalog, table.name)


def test_nanoseconds_survive_as_defaults_and_partitions(
    java: Judge, shared_catalog: Catalog, table: SparkTable
) -> None:
    jvm = java.spark._jvm
    table.create("word string", version=3)
    upsert(java, table.name, [{"id": 0}])
    add_column(java, table.name, "at", "timestamp_ns", NANOSECONDS[0])
    add_column(java, table.name, "at_utc", "timestamptz_ns", f"{NANOSECONDS[1]}+00:00")
    hour = jvm.org.apache.iceberg.expressions.Expressions.hour("at")
    java.table(table.name).updateSpec().addField(hour).addField("at_utc").commit()
    at, at_utc = NANOSECONDS[1], f"{NANOSECONDS[0]}+00:00"
    upsert(java, table.name, [{"id": 1, "at": at, "at_utc": at_utc}, {"id": 2}])

    _compact_and_compare(java, shared_catalog, table.name)


def test_a_commit_keeps_the_rest_of_the_metadata(
    java: Judge, shared_catalog: Catalog, table: SparkTable
) -> None:
    table.create("word string COMMENT 'naïve', gone int, at timestamp", "bucket(2, id)", version=3)
    table.insert("'a'", "1", "timestamp '2024-02-29'")
    java.sql(f"CALL system.compute_table_stats('{table.name}')")
    java.sql(f"CALL system.compute_partition_stats('{table.name}')")
    table.alter(
        "SET IDENTIFIER FIELDS id",
        "WRITE ORDERED BY gone",
        "WRITE ORDERED BY truncate(2, word) DESC NULLS FIRST, days(at)",
        "DROP COLUMN gone",
        "CREATE TAG release RETAIN 9 DAYS",
        "SET TBLPROPERTIES ('write.metadata.compression-codec' = 'gzip')",
    )
    add_column(java, table.name, "nothing", "unknown")

    _compact_and_compare(java, shared_catalog, table.name)


@pytest.mark.parametrize("kind", ["variant", "geometry(srid:3857)", "geography(srid:4269, karney)"])
def test_java_finds_the_types_that_pyiceberg_lacks_as_it_left_them(
    java: Judge, shared_catalog: Catalog, table: SparkTable, kind: str
) -> None:
    table.create("word string", version=3)
    table.insert("'word'")
    rows = render(java, read_records(java, table.name, lineage=True))
    add_column(java, table.name, "odd", kind)
    schema = java.table(table.name).schema().toString()

    assert compact(load_table(shared_catalog, table.name), Policy(rewrite_all=True)).snapshot_id

    assert java.table(table.name).schema().toString() == schema
    # Spark 3.5 has none of these types, so Iceberg's own reader takes the other columns.
    java.table(table.name).updateSchema().deleteColumn("odd").commit()
    assert_same_rows(render(java, read_records(java, table.name, lineage=True)), rows, table.name)


@pytest.mark.parametrize("sign", ["keys", "property"])
def test_a_table_with_secret_keys_is_refused_by_name(
    java: Judge, shared_catalog: Catalog, table: SparkTable, sign: str
) -> None:
    iceberg = java.spark._jvm.org.apache.iceberg
    table.create("word string", version=3)
    table.insert("'word'")
    operations = java.table(table.name).operations()
    changed = iceberg.TableMetadata.buildFrom(base := operations.current())
    if sign == "keys":
        key = json.dumps({"key-id": "k", "encrypted-key-metadata": "a2V5"})
        changed.addEncryptionKey(iceberg.EncryptedKeyParser.fromJson(key))
    else:
        changed.setProperties({"encryption.key-id": "k"})
    operations.commit(base, changed.build())

    assert_refused(java, shared_catalog, table.name, naming="encrypt")


def test_a_metadata_file_that_cannot_be_checked_for_keys_stops_the_run(
    shared_catalog: Catalog, table: SparkTable
) -> None:
    table.create("word string", version=3)
    loaded = shared_catalog.load_table(table.name)
    Path(loaded.metadata_location).unlink()

    with pytest.raises(CompactionError, match=r"metadata\.json"):
        refuse_encryption(loaded)
