"""A rewrite applies every delete to its inputs, or stops and names the file that it cannot."""

from decimal import Decimal
from pathlib import Path

import pytest
from pyiceberg.types import (
    DecimalType,
    DoubleType,
    FloatType,
    IntegerType,
    LongType,
    NestedField,
    StringType,
    StructType,
)

from compaction_assets import CompactionError
from compaction_assets_tests.iceberg.deletes.tables import CITY, ID, KEY, MergeOnRead
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.locations import path_of


def assert_compacts_to(table, ids):
    assert table.ids() == ids
    table.compact()
    assert (table.ids(), table.delete_files()) == (ids, [])


@pytest.mark.parametrize("file_scoped", [False, True])
def test_position_deletes_are_applied(either, file_scoped):
    either.append(files=3)
    either.delete(0, 5, file_scoped=file_scoped)
    either.delete(3, 8, 9, 10, 11, file_scoped=file_scoped)

    assert_compacts_to(either, [1, 2, 4, 6, 7])


def test_group_whose_rows_are_all_deleted_leaves_no_file(either):
    either.append(files=2, rows=1)
    either.delete(0)
    either.delete_keys({ID: 1})

    assert_compacts_to(either, [])
    assert either.data_files() == []


def test_vector_hides_older_position_deletes_for_its_file_only(table):
    table.append(files=2)
    table.delete(0, 4)
    table.catalog.upgrade_to_3()
    first = table.data_files()[0]
    table.rival.commit("delete", table.rival.position_deletes([(first, {1})]))

    assert_compacts_to(table, [0, 2, 3, 5, 6, 7])


def test_row_inserted_again_after_an_equality_delete_survives(either):
    either.append()
    either.rival.delete_by_equality({ID: 1}, [{ID: 1, CITY: "Oslo", KEY: 100}])
    either.delete_keys({ID: 2})
    either.append_rows({ID: 2})
    either.delete_keys({ID: 3})

    assert_compacts_to(either, [0, 1, 2])


def test_null_key_matches_null_and_nothing_else(table):
    table.append_rows({KEY: None}, {KEY: 0}, {KEY: 7})
    table.delete_keys({KEY: None}, {KEY: 7})

    assert_compacts_to(table, [1])


def test_several_key_columns_must_all_match(table):
    table.append_rows({KEY: 1}, {KEY: 0}, {KEY: None}, {KEY: None}, {KEY: 4})
    table.delete_keys({ID: 0, KEY: 0}, {ID: 1, KEY: 1}, {ID: 2, KEY: None}, {ID: 4, KEY: 4})
    table.delete_keys({ID: None, KEY: None}, {ID: 3, KEY: 0})

    assert_compacts_to(table, [0, 1, 3])


def test_key_may_sit_in_a_struct_that_may_be_null(table):
    place = StructType(NestedField(5, "id", StringType()), NestedField(6, "zip", LongType()))
    table.set_columns(NestedField(4, "place", place))
    table.append_rows({5: "a", 6: 1}, {5: "", 6: 1}, {5: None, 6: 2}, {})
    table.delete_keys({5: "a"}, {5: None}, {})

    assert_compacts_to(table, [1])


@pytest.mark.parametrize(
    ("narrow", "wide", "values"),
    [
        (IntegerType(), LongType(), [1, 2, 3]),
        (FloatType(), DoubleType(), [0.5, 1.5, 2.5]),
        (DecimalType(5, 1), DecimalType(30, 1), [Decimal("0.5"), Decimal("1.5"), Decimal("2.5")]),
    ],
    ids=["int", "float", "decimal"],
)
def test_promoted_key_matches_in_both_widths(tmp_path, narrow, wide, values):
    table = MergeOnRead(tmp_path, key_type=narrow)
    table.append_rows(*({KEY: value} for value in values))
    table.delete_keys({KEY: values[0]})
    table.set_columns(NestedField(KEY, "renamed", wide))
    table.delete_keys({KEY: values[1]})

    assert_compacts_to(table, [2])


def test_dropped_key_column_still_deletes_though_its_name_is_taken(table):
    table.append()
    table.delete_keys({KEY: 1})
    table.set_columns(NestedField(4, "key", IntegerType()))
    table.append_rows({4: 1})

    assert_compacts_to(table, [0, 2, 3, 4])


def test_key_column_that_was_added_later_is_null_in_older_files(table):
    table.append(rows=2)
    table.set_columns(NestedField(4, "added", IntegerType()))
    table.append_rows({4: 1})
    table.delete_keys({4: None})

    assert_compacts_to(table, [2])


def test_global_delete_reaches_every_partition_and_a_local_one_only_its_own(table):
    table.append_rows({KEY: 1}, {KEY: 2}, {KEY: 1, CITY: "Rome"}, {KEY: 2, CITY: "Rome"})
    table.delete_keys({KEY: 1}, city=None)
    table.delete_keys({KEY: 2})

    assert_compacts_to(table, [3])


def test_lineage_survives_two_compactions(v3):
    v3.append(files=2)
    v3.delete(1)
    v3.compact()
    v3.append()
    v3.delete_keys({ID: 6})
    v3.compact()

    lineage = {
        (r[ID], r[reader.ROW_ID], r[reader.LAST_UPDATED]) for r in reader.rows(v3.rival.head)
    }
    assert {(0, 0, 1), (2, 2, 1), (7, 7, 1)} <= lineage


def test_delete_file_is_opened_once_for_a_group(table):
    table.append(files=6)
    table.delete(*range(0, 24, 4))
    table.delete_keys({ID: 1})
    table.delete_keys({KEY: 2}, city=None)
    deletes = table.delete_files()

    table.compact()

    assert [table.io.opens[file.location] for file in deletes] == [1, 1, 1]


def test_puffin_file_of_many_vectors_is_opened_once_for_a_group(v3):
    v3.append(files=6)
    v3.delete(*range(0, 24, 4))
    (location,) = {file.location for file in v3.delete_files()}

    v3.compact()

    assert v3.io.opens[location] == 1


def remove(path):
    path.unlink()


def cut_off(path):
    path.write_bytes(path.read_bytes()[:20])


def flip_a_position(path):
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("late", [False, True], ids=["planned", "late"])
@pytest.mark.parametrize(
    ("version", "damage"),
    [(2, remove), (2, cut_off), (3, remove), (3, cut_off), (3, flip_a_position)],
)
def test_damaged_position_deletes_are_named_and_nothing_is_committed(
    tmp_path, version, damage, late
):
    table = MergeOnRead(tmp_path, version)
    table.append(files=2)
    finish = table.prepare().commit if late else table.compact
    table.delete(1)

    assert_named(table, damage, finish)


@pytest.mark.parametrize("damage", [remove, cut_off])
def test_damaged_equality_deletes_are_named_and_nothing_is_committed(table, damage):
    table.append(files=2)
    table.delete_keys({ID: 1})

    assert_named(table, damage, table.compact)


def assert_named(table, damage, finish):
    (delete,), head = table.delete_files(), table.rival.head
    path = Path(path_of(delete.location))
    damage(path)

    with pytest.raises(CompactionError, match=path.name):
        finish()

    assert table.rival.head == head
