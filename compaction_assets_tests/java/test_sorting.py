"""Java reads what was sorted, z-ordered or deduplicated, and skips files by the new bounds."""

import pytest
from pyiceberg.catalog import Catalog

from compaction_assets import Policy, compact
from compaction_assets_tests.java.judge import Judge, assert_same_rows
from compaction_assets_tests.java.scenarios import MERGE_ON_READ, SparkTable

pytestmark = pytest.mark.java


def _share_of_files_read(java: Judge, name: str, column: str, value: int) -> float:
    equal = java.spark._jvm.org.apache.iceberg.expressions.Expressions.equal(column, value)
    return len(java.data_files(name, equal)) / len(java.data_files(name))


@pytest.mark.parametrize(("strategy", "columns"), [("sort", ["x"]), ("zorder", ["x", "y"])])
def test_a_selective_filter_skips_files_and_finds_its_rows(
    java: Judge, shared_catalog: Catalog, table: SparkTable, strategy: str, columns: list[str]
) -> None:
    table.create("x int, y int, filler string")
    scattered = [f"if(id % 97 = {n}, NULL, pmod(hash(id, {n}), 100))" for n in (0, 1)]
    java.sql(f"INSERT INTO {table.name} {table.select(*scattered, 'md5(string(id))', rows=8_000)}")
    expected = java.expect(table.name, [f"{column} = 30" for column in columns])
    assert all(expected.by_filter[f"{column} = 30"] for column in columns)
    assert all(_share_of_files_read(java, table.name, column, 30) == 1 for column in columns)

    policy = Policy(strategy=strategy, sort_by=columns, target_file_size="10kB", rewrite_all=True)
    compact(shared_catalog.load_table(table.name), policy)

    for column in columns:
        assert 0 < _share_of_files_read(java, table.name, column, 30) < 0.6
    java.assert_reads(table.name, expected)


def test_only_the_latest_live_row_of_each_key_is_left(
    java: Judge, shared_catalog: Catalog, table: SparkTable
) -> None:
    table.create("part bigint, customer bigint", "part")
    table.alter(MERGE_ON_READ)
    table.insert("id % 2", "id % 5")
    java.sql(f"DELETE FROM {table.name} WHERE id = 47")
    latest = java.rows(
        f"(SELECT max(id) AS id, part, customer FROM {table.name} GROUP BY part, customer)"
    )

    policy = Policy(deduplicate_by="customer", latest_by="id")
    report = compact(shared_catalog.load_table(table.name), policy)

    assert (latest.total(), report.work.rows_deduplicated) == (10, 37)
    assert_same_rows(java.rows(table.name), latest, table.name)
    assert java.table(table.name).currentSnapshot().operation() == "overwrite"
