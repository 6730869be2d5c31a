"""Iceberg Java reads what the light tier leaves, and its own rewrite races it in both orders."""

from collections.abc import Callable

import pytest
from pyiceberg.catalog import Catalog

from compaction_assets import Policy, compact, prepare
from compaction_assets_tests.java.judge import Judge, assert_same_rows
from compaction_assets_tests.java.scenarios import MERGE_ON_READ, SparkTable
from compaction_assets_tests.java.writer import upsert

pytestmark = [pytest.mark.java, pytest.mark.parametrize("version", [2, 3])]

LIGHT = Policy(min_input_files=1000, delete_ratio_threshold=1)


def _delete_twenty(java: Judge, name: str) -> None:
    for id_ in range(14, 34):
        upsert(java, name, key=["id"], deleted=[{"id": id_}])


def _equality_files(java: Judge, name: str) -> int:
    return java.sql(f"SELECT count(*) FROM {name}.delete_files WHERE content = 2")[0][0]


def _begin_javas_rewrite(java: Judge, name: str) -> Callable[[], None]:
    """The steps of `rewrite_data_files`, with a pause before its commit."""
    jvm, table = java.spark._jvm, java.table(name)
    iceberg, start = jvm.org.apache.iceberg, table.currentSnapshot().snapshotId()
    tasks = iceberg.relocated.com.google.common.collect.Lists.newArrayList(
        table.newScan().planFiles()
    )
    # Were no old file to stay, Java 1.10's own commit would drop equality deletes that still apply.
    tasks.pop()
    info = iceberg.actions.ImmutableRewriteDataFiles.FileGroupInfo.builder()
    info = info.globalIndex(1).partitionIndex(1).partition(tasks[0].file().partition()).build()
    group = iceberg.actions.RewriteFileGroup(info, tasks, table.spec().specId(), 2**29, 2**29, 1)
    runner = java.constructed(
        iceberg.spark.actions.SparkBinPackFileRewriteRunner, java.spark._jsparkSession, table
    )
    runner.init({})
    group.setOutputFiles(runner.rewrite(group))
    manager = iceberg.actions.RewriteDataFilesCommitManager(table, start, True)
    return lambda: manager.commitOrClean(jvm.java.util.Collections.singleton(group))


@pytest.mark.parametrize("granularity", ["file", "partition"])
def test_java_reads_the_same_rows_and_row_ids(
    java: Judge, shared_catalog: Catalog, table: SparkTable, version: int, granularity: str
) -> None:
    table.create("word string", version=version)
    table.alter(MERGE_ON_READ, f"SET TBLPROPERTIES ('write.delete.granularity' = '{granularity}')")
    table.insert("'first'")
    java.sql(f"DELETE FROM {table.name} WHERE id IN (1, 40)")
    _delete_twenty(java, table.name)
    upsert(java, table.name, [{"id": 2, "word": "second"}], key=["id"])
    staged = prepare(shared_catalog.load_table(table.name), LIGHT)
    java.sql(f"UPDATE {table.name} SET word = 'late' WHERE id = 3")
    read = java.lineage if version == 3 else java.rows
    rows, expected, data = read(table.name), java.expect(table.name), java.data_files(table.name)

    assert not staged.commit().conflicts

    assert (java.data_files(table.name), _equality_files(java, table.name)) == (data, 0)
    assert_same_rows(read(table.name), rows, table.name)
    java.assert_reads(table.name, expected)
    # Java can build on our delete files, and rewrite them.
    java.sql(f"DELETE FROM {table.name} WHERE id = 4")
    java.sql(
        f"CALL system.rewrite_data_files(table => '{table.name}', "
        "options => map('rewrite-all', 'true'))"
    )
    assert java.rows(table.name).total() == rows.total() - 1


@pytest.mark.parametrize("first", ["ours", "Java's"])
def test_no_row_comes_back_in_a_race_with_javas_rewrite(
    java: Judge, shared_catalog: Catalog, table: SparkTable, version: int, first: str
) -> None:
    table.create("word string", version=version)
    table.insert("'first'")
    commit_javas = _begin_javas_rewrite(java, table.name)
    _delete_twenty(java, table.name)
    rows = java.rows(table.name)
    staged = prepare(shared_catalog.load_table(table.name), LIGHT)

    if first == "ours":
        staged.commit()
        with pytest.raises(Exception, match="found new position delete for replaced data file"):
            commit_javas()
    else:
        commit_javas()
        staged.commit()
        assert _equality_files(java, table.name) == 20
        assert_same_rows(java.rows(table.name), rows, table.name)
        compact(shared_catalog.load_table(table.name), LIGHT)

    assert _equality_files(java, table.name) == 0
    assert_same_rows(java.rows(table.name), rows, table.name)
    assert rows.total() == 28


def test_javas_position_files_are_merged(
    java: Judge, shared_catalog: Catalog, table: SparkTable, version: int
) -> None:
    table.create("word string")
    table.alter(MERGE_ON_READ, "SET TBLPROPERTIES ('write.delete.granularity' = 'partition')")
    table.insert("'first'")
    for id_ in range(20 if version == 2 else 2):
        java.sql(f"DELETE FROM {table.name} WHERE id IN ({id_}, {id_ + 24})")
    table.alter(f"SET TBLPROPERTIES ('format-version' = '{version}')")
    expected = java.expect(table.name)

    compact(shared_catalog.load_table(table.name), LIGHT)

    formats = [name.rpartition(".")[2] for name in java.delete_files(table.name)]
    assert formats == (["parquet"] if version == 2 else ["puffin"] * 2)
    java.assert_reads(table.name, expected)
