"""Iceberg Java and Spark's own Parquet reader read what the compiled loops wrote."""

import pytest
from pyiceberg.catalog import Catalog

from compaction_assets import Policy, compact
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.transcoding import transcoder
from compaction_assets_tests.java.judge import Judge
from compaction_assets_tests.java.scenarios import EVERY_TYPE, MERGE_ON_READ, SparkTable
from compaction_assets_tests.java.writer import upsert
from compaction_assets_tests.parquet.files import Dissected
from compaction_assets_tests.parquet.page_indexes import check_page_index

pytestmark = [pytest.mark.java, pytest.mark.usefixtures("small_jobs_are_transcoded")]

VECTORIZED = "spark.sql.iceberg.vectorization.enabled", "spark.sql.parquet.enableVectorizedReader"
# Spark stores a column as required if its expression cannot be null.
GROWING = {
    "double": "n / 7",
    "decimal(9, 2)": "n - 700",
    "decimal(38, 2)": "n - 700",
    "string": "concat(n, repeat('é', 40))",
}


def assert_every_reader_agrees(java: Judge, name: str, expected) -> None:
    [location] = java.data_files(name)
    check_page_index(location.removeprefix("file:"))
    java.spark.read.parquet(location).createOrReplaceTempView("plain")
    try:
        for is_vectorized in ("false", "true"):
            for setting in VECTORIZED:
                java.spark.conf.set(setting, is_vectorized)
            java.assert_reads(name, expected)
            java.assert_reads("plain", expected)
    finally:
        for setting in VECTORIZED:
            java.spark.conf.set(setting, "true")


def test_every_type_is_read_after_deletes_of_both_kinds(
    java: Judge, shared_catalog: Catalog, table: SparkTable
) -> None:
    names = "flag", "score", "huge", "text", "points", "places"
    kinds = {name: EVERY_TYPE[name] for name in names} | {"nothing": ("string", "NULL")}
    table.create(", ".join(f"{name} {kind}" for name, (kind, _) in kinds.items()))
    table.alter(MERGE_ON_READ, "SET TBLPROPERTIES ('write.parquet.page-row-limit' = '10')")
    for _ in range(2):
        table.insert(*(value for _, value in kinds.values()))
    java.sql(f"DELETE FROM {table.name} WHERE id % 7 = 0 OR id BETWEEN 30 AND 45")
    upsert(java, table.name, key=["id"], deleted=[{"id": 1}, {"id": 95}])
    expected = java.expect(table.name)

    work = compact(shared_catalog.load_table(table.name), Policy(rewrite_all=True)).work

    assert work.bytes_transcoded > 0.8 * sum(work.bytes_not_copied.values()), work
    assert not java.delete_files(table.name)
    assert_every_reader_agrees(java, table.name, expected)


def test_plain_pages_are_read_after_a_dictionary_that_is_full_or_empty(
    java: Judge,
    shared_catalog: Catalog,
    table: SparkTable,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setattr(transcoder, "_SLICE_WORK_BYTES", 1)
    table.create(", ".join(f"c{n} {kind}" for n, kind in enumerate([*GROWING, "string"])))
    values = [f"CAST(if(id % 11 = 0, NULL, {v}) AS {kind})" for kind, v in GROWING.items()]
    values.append("if(id < 400, NULL, md5(string(id)))")
    for start, number in ((0, "id % 3"), (400, "id"), (800, "id % 5")):
        rows = f"SELECT id, {number} AS n FROM range({start}, {start + 400}, 1, 1)"
        java.sql(f"INSERT INTO {table.name} SELECT id, {', '.join(values)} FROM ({rows})")
    table.alter(
        "SET TBLPROPERTIES ('write.parquet.page-row-limit' = '100', "
        "'write.parquet.dict-size-bytes' = '500')"
    )
    expected = java.expect(table.name, ["id = 555", "c2 = -145", "c3 LIKE '555%'"])

    work = compact(shared_catalog.load_table(table.name), Policy(rewrite_all=True)).work

    assert (work.bytes_copied, list(work.bytes_not_copied)) == (0, ["transcoded"]), work
    [location] = java.data_files(table.name)
    for pages in Dissected.of(location.removeprefix("file:")).pages[1:]:
        assert pages[0][0].type == structs.DICTIONARY_PAGE
        assert pages[-1][0].data_page_header.encoding == structs.PLAIN
    assert_every_reader_agrees(java, table.name, expected)
