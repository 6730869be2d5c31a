"""Spark writes a table, we compact it, and Spark reads it and goes on using it."""

from collections import Counter

import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import Catalog
from pyiceberg.types import FixedType, UUIDType

from compaction_assets import Policy, compact
from compaction_assets_tests.java.judge import Judge, assert_same_rows
from compaction_assets_tests.java.maintenance import assert_java_can_maintain
from compaction_assets_tests.java.scenarios import SCENARIOS, SparkTable, cycle

pytestmark = pytest.mark.java

POLICY = Policy(min_input_files=2)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_java_reads_and_maintains_a_compacted_table(
    java: Judge, shared_catalog: Catalog, table: SparkTable, scenario: str
) -> None:
    SCENARIOS[scenario].write(table)
    expected = java.expect(table.name, SCENARIOS[scenario].filters)
    before = java.data_files(table.name)

    compact(shared_catalog.load_table(table.name), POLICY)

    after = java.data_files(table.name)
    assert len(after) < len(before)
    assert after.keys().isdisjoint(before)
    assert java.table(table.name).currentSnapshot().operation() == "replace"
    java.assert_reads(table.name, expected)
    _assert_second_run_is_idle(shared_catalog, table.name)
    assert_java_can_maintain(java, table.name, replaced=set(before))


def _assert_second_run_is_idle(catalog: Catalog, name: str) -> None:
    table = catalog.load_table(name)
    version = table.metadata_location
    compact(table, POLICY)
    assert table.refresh().metadata_location == version


@pytest.mark.parametrize("branch", ["main", "audit"])
def test_only_the_compacted_branch_moves_and_every_ref_keeps_its_rows_and_retention(
    java: Judge, shared_catalog: Catalog, table: SparkTable, branch: str
) -> None:
    table.create("origin string")
    table.insert("'shared'")
    table.alter(
        "CREATE TAG release RETAIN 9 DAYS",
        "CREATE BRANCH audit RETAIN 7 DAYS WITH SNAPSHOT RETENTION 3 SNAPSHOTS 2 DAYS",
    )
    table.insert("'main'")
    table.insert("'audit'", branch="audit")

    def refs() -> dict[str, dict[str, object]]:
        return {ref.name: ref.asDict() for ref in java.sql(f"SELECT * FROM {table.name}.refs")}

    def rows() -> dict[str, Counter[str]]:
        return {ref: java.rows(f"{table.name} VERSION AS OF '{ref}'") for ref in refs()}

    refs_before, rows_before = refs(), rows()

    compact(shared_catalog.load_table(table.name), Policy(min_input_files=2, branch=branch))

    head = java.table(table.name).snapshot(branch)
    assert head.parentId() == refs_before[branch]["snapshot_id"]
    assert len(java.sql(f"SELECT * FROM {table.name}.data_files VERSION AS OF '{branch}'")) == 1
    moved = refs_before[branch] | {"snapshot_id": head.snapshotId()}
    assert refs() == refs_before | {branch: moved}
    assert rows() == rows_before


def test_a_delete_decided_by_our_metrics_spares_nans_and_nulls(
    java: Judge, shared_catalog: Catalog, table: SparkTable
) -> None:
    # Java drops a file unread when its bounds and counts say that every row matches.
    table.create("part bigint, score double", "part")
    table.insert("id % 2", cycle("1", "2", "'NaN'", "NULL", kind="double"))
    survivors = java.rows(f"(SELECT * FROM {table.name} WHERE id % 4 >= 2)")

    compact(shared_catalog.load_table(table.name), POLICY)
    assert len(java.data_files(table.name)) == 2
    java.sql(f"DELETE FROM {table.name} WHERE score <= 5")

    assert_same_rows(java.rows(table.name), survivors, table.name)


@pytest.mark.parametrize("overflows", [False, True])
def test_java_reads_dictionaries_of_every_type(
    java: Judge, shared_catalog: Catalog, table: SparkTable, overflows: bool
) -> None:
    # Java writes none for fixed-length types, so its own tables never show that it reads them.
    kinds = ["int", "bigint", "float", "double", "string", "timestamp"]
    kinds += [f"decimal({precision}, 2)" for precision in (9, 18, 38)]
    table.create(", ".join(f"c{n} {kind}" for n, kind in enumerate(kinds)))
    with shared_catalog.load_table(table.name).update_schema() as update:
        update.add_column("key", UUIDType()).add_column("digest", FixedType(16))
    distinct = "if(id < 3600, 4, 1000)" if overflows else "4"
    number = f"if(id % 9 = 0, NULL, hash(hash(id) % {distinct}) % 1000000)"
    digest = f"md5(string({number}))"
    key = f"regexp_replace({digest}, '(.{{8}})(.{{4}})(.{{4}})(.{{4}})', '$1-$2-$3-$4-')"
    values = (*(f"CAST({number} AS {kind})" for kind in kinds), key, f"unhex({digest})")
    java.sql(f"INSERT INTO {table.name} {table.select(*values, rows=4000)}")
    if overflows:
        table.alter("SET TBLPROPERTIES ('write.parquet.dict-size-bytes' = '200')")
        table.alter("SET TBLPROPERTIES ('write.parquet.page-row-limit' = '100')")
    rows = java.rows(table.name)

    compact(shared_catalog.load_table(table.name), Policy(rewrite_all=True))

    [path] = java.data_files(table.name)
    chunks = pq.read_metadata(path.removeprefix("file:")).row_group(0).to_dict()["columns"]
    assert all(chunk["has_dictionary_page"] for chunk in chunks[1:])
    assert_same_rows(java.rows(table.name), rows, table.name)


def test_the_judge_notices_a_wrong_bound(java: Judge, table: SparkTable) -> None:
    table.create("word string")
    table.insert("'word'")
    expected = java.expect(table.name)
    iceberg = java.table(table.name)
    first, second = iceberg.currentSnapshot().addedDataFiles(iceberg.io()).toArray()
    builder = java.spark._jvm.org.apache.iceberg.DataFiles.builder(iceberg.spec())
    with_metrics_of_second = (
        builder.copy(second).withPath(first.location()).withFileSizeInBytes(first.fileSizeInBytes())
    )
    iceberg.newDelete().deleteFile(first).commit()
    iceberg.newAppend().appendFile(with_metrics_of_second.build()).commit()

    with pytest.raises(AssertionError, match="WHERE `id` ="):
        java.assert_reads(table.name, expected)


def test_the_judge_uses_the_vectorized_reader(java: Judge, table: SparkTable) -> None:
    table.create("word string")
    table.insert("'word'")

    [(plan,)] = java.sql(f"EXPLAIN SELECT * FROM {table.name}")

    assert "ColumnarToRow" in plan
