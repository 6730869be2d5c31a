"""Deletes that Java wrote, combined with changes of schema, spec and format version."""

from typing import Any

import pytest
from pyiceberg.catalog import Catalog

from compaction_assets import Policy, compact, prepare
from compaction_assets_tests.java.judge import Judge, assert_same_rows
from compaction_assets_tests.java.maintenance import assert_java_can_maintain
from compaction_assets_tests.java.scenarios import MERGE_ON_READ, SparkTable, cycle
from compaction_assets_tests.java.writer import upsert

pytestmark = pytest.mark.java

REWRITE_ALL = Policy(rewrite_all=True)


def _compact_and_compare(java: Judge, catalog: Catalog, name: str) -> None:
    expected, before = java.expect(name), java.data_files(name)
    lineage = java.lineage(name) if java.has_lineage(name) else None
    assert java.delete_files(name)

    compact(catalog.load_table(name), REWRITE_ALL)

    assert java.data_files(name).keys().isdisjoint(before)
    assert not java.delete_files(name)
    java.assert_reads(name, expected)
    if lineage:
        assert_same_rows(java.lineage(name), lineage, name)
    assert_java_can_maintain(java, name, replaced=set(before))


@pytest.mark.parametrize("version", [2, 3])
def test_upserts_across_a_rename_a_promotion_and_a_new_spec(
    java: Judge, shared_catalog: Catalog, table: SparkTable, version: int
) -> None:
    def rows(ids: range, text: str, first_id: int) -> list[dict[str, Any]]:
        return [
            {"id": first_id + n, "n": n % 12 or None, text: [None, "", "é"][n % 3], "zone": n % 2}
            for n in ids
        ]

    table.create("n int, word string, zone int", version=version)
    table.alter(MERGE_ON_READ)
    upsert(java, table.name, rows(range(12), "word", 0))
    upsert(java, table.name, rows(range(4), "word", 100), key=["n", "word"])
    table.alter("RENAME COLUMN word TO label", "ADD COLUMN word string", "ALTER COLUMN n TYPE long")
    upsert(java, table.name, rows(range(3, 6), "label", 200), key=["n", "label"])
    table.alter("ADD PARTITION FIELD zone")
    upsert(java, table.name, rows(range(4, 10), "label", 300), key=["zone", "n"])
    upsert(java, table.name, rows(range(7, 12), "label", 400), key=["zone", "n"])
    java.sql(f"DELETE FROM {table.name} WHERE id IN (6, 409)")
    table.alter("DROP PARTITION FIELD zone")
    # These reach every spec. No older file holds `word`, so its null matches there.
    upsert(java, table.name, key=["n", "word"], deleted=[{"n": 10}, {"n": 11, "word": "other"}])
    survivors = [7, 8, 9, 11, 100, 101, 102, 203, 204, 205, 304, 305, 306, 407, 408, 411]
    assert sorted(id_ for (id_,) in java.sql(f"SELECT id FROM {table.name}")) == survivors

    _compact_and_compare(java, shared_catalog, table.name)


def test_an_equality_key_inside_a_struct(
    java: Judge, shared_catalog: Catalog, table: SparkTable
) -> None:
    table.create("owner struct<name: string, n: bigint>")
    owner = "named_struct('name', 'x' || id, 'n', if(id % 6 = 0, NULL, id % 6))"
    table.insert(f"if(id % 6 = 1, NULL, {owner})")
    number = java.table(table.name).schema().findField("owner.n").fieldId()
    keys = [{"id": 0, "owner": {number: value}} for value in (2, None)]
    upsert(java, table.name, key=["owner.n"], deleted=keys)
    # To Java, a null struct does not match a struct whose key is null.
    rows = java.rows(table.name)
    assert rows.total() == 32

    compact(shared_catalog.load_table(table.name), REWRITE_ALL)

    assert not java.delete_files(table.name)
    assert_same_rows(java.rows(table.name), rows, table.name)


@pytest.mark.parametrize("written_since", [False, True])
def test_an_upgrade_to_v3_over_old_position_deletes(
    java: Judge, shared_catalog: Catalog, table: SparkTable, written_since: bool
) -> None:
    table.create("part bigint, word string", "part")
    table.alter(MERGE_ON_READ, "SET TBLPROPERTIES ('write.delete.granularity' = 'partition')")
    table.insert("id % 2", cycle("NULL", "'a'", "'b'"))
    java.sql(f"DELETE FROM {table.name} WHERE id % 5 = 0")
    table.alter("SET TBLPROPERTIES ('write.delete.granularity' = 'file')")
    java.sql(f"DELETE FROM {table.name} WHERE id IN (2, 3, 31)")
    table.alter("SET TBLPROPERTIES ('format-version' = '3')")
    if written_since:
        # One file gets a vector, while its neighbour still depends on the position file of both.
        java.sql(f"UPDATE {table.name} SET word = 'new' WHERE id = 4")
        _compact_and_compare(java, shared_catalog, table.name)
        return
    expected, before = java.expect(table.name), set(java.data_files(table.name))

    compact(shared_catalog.load_table(table.name), REWRITE_ALL)

    assert not java.delete_files(table.name)
    java.assert_reads(table.name, expected)
    # Ours is the first commit on v3, so it is the one that gives the rows their ids.
    row_ids = {row_id for (row_id,) in java.sql(f"SELECT _row_id FROM {table.name}")}
    assert row_ids == set(range(expected.rows.total()))
    assert_java_can_maintain(java, table.name, replaced=before)


@pytest.mark.parametrize("version", [2, 3])
def test_deletes_of_every_kind_before_and_during_a_rewrite_all_hold(
    java: Judge, shared_catalog: Catalog, table: SparkTable, version: int
) -> None:
    table.create("word string", version=version)
    table.alter(MERGE_ON_READ)
    table.insert("'first'")
    java.sql(f"DELETE FROM {table.name} WHERE id IN (1, 30)")
    upsert(java, table.name, [{"id": id_, "word": "early"} for id_ in (0, 2, 25)], key=["id"])
    before = set(java.data_files(table.name))
    staged = prepare(shared_catalog.load_table(table.name), REWRITE_ALL)
    upsert(java, table.name, [{"id": 2, "word": "late"}], key=["id"], deleted=[{"id": 7}])
    java.sql(f"DELETE FROM {table.name} WHERE id IN (3, 25, 47)")
    read = java.lineage if version == 3 else java.rows
    expected = read(table.name)
    assert expected.total() == 42

    staged.commit()

    assert before.isdisjoint(java.data_files(table.name))
    assert_same_rows(read(table.name), expected, table.name)
    _compact_and_compare(java, shared_catalog, table.name)
