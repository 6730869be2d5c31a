"""Sorting and deduplication beside deletes and other writers."""

import pytest

from compaction_assets import CommitConflictError, Policy, compact, plan
from compaction_assets_tests.iceberg.deletes.tables import CITY, ID, KEY
from compaction_assets_tests.kit import reference_reader as reader

SORT = {"strategy": "sort", "sort_by": "key desc"}
ZORDER = {"strategy": "zorder", "sort_by": "key, id"}
UNIQUE = {"deduplicate_by": "key", "latest_by": "id"}


def stored_ids(table):
    return [row[ID] for row in reader.rows(table.rival.head)]


def deduplicate(table, **options):
    return compact(table.load(), Policy(**UNIQUE | options))


def append_twice(table, city="Oslo"):
    for _ in range(2):
        table.append_rows({KEY: 1, CITY: city}, {KEY: 2, CITY: city})


def operations(table):
    ours = (s.summary for s in table.catalog.metadata.snapshots)
    return [summary.operation.value for summary in ours if summary["compaction-assets.rewrites"]]


@pytest.mark.parametrize("order", [SORT, ZORDER], ids=["sort", "zorder"])
def test_deletes_are_applied_and_lineage_follows_each_row(either, cramped, order):
    either.append(files=3)
    either.delete(1, 4, 5, 6, 7)
    either.delete_keys({KEY: 10})

    either.compact(verify="content", **order)

    assert stored_ids(either) == sorted([0, 2, 3, 8, 9, 11], reverse=order is SORT)
    assert (either.delete_files(), operations(either)) == ([], ["replace"])


@pytest.mark.parametrize("options", [SORT, ZORDER, UNIQUE])
def test_partition_whose_rows_are_all_deleted_leaves_no_file(table, options):
    table.append(files=2, rows=1)
    table.delete(0, 1)

    table.compact(verify="content", **options)

    assert table.data_files() == []


@pytest.mark.parametrize("order", [SORT, ZORDER], ids=["sort", "zorder"])
def test_late_position_delete_conflicts_with_a_reordering(either, order):
    either.append(files=2, rows=2)
    staged = either.prepare(**order)
    either.delete(1)

    with either.keeping_rows(), pytest.raises(CommitConflictError, match="deletes rows of its"):
        staged.commit()

    assert either.ids() == [0, 2, 3]


def test_late_equality_delete_applies_to_sorted_outputs(either):
    either.append(files=2, rows=2)
    staged = either.prepare(**SORT)
    either.delete_keys({KEY: 1})

    staged.commit()

    assert stored_ids(either) == [3, 2, 0]


def test_keys_are_unique_per_partition_and_the_commit_is_an_overwrite(either):
    append_twice(either)
    append_twice(either, "Lima")
    before = {row[ID]: row for row in reader.rows(either.rival.head)}

    report = deduplicate(either)

    after = {row[ID]: row for row in reader.rows(either.rival.head)}
    assert after == {id: before[id] for id in (2, 3, 6, 7)}
    assert (report.work.rows_deduplicated, operations(either)) == (4, ["overwrite"])


def test_deleted_row_does_not_outdate_a_live_one(either):
    append_twice(either)
    either.delete(2)

    work = deduplicate(either).work

    assert either.ids() == [0, 3]
    assert (work.rows_deleted, work.rows_deduplicated) == (1, 1)


def test_null_keys_are_equal_a_null_is_oldest_and_ties_go_to_the_last_written(table):
    table.append_rows({ID: 1, KEY: 5}, {ID: 2, KEY: -9}, {ID: None, KEY: 3}, {ID: 4})
    table.append_rows(
        {ID: 1, KEY: 5}, {ID: 2}, {ID: None, KEY: 2}, {ID: 4}, {ID: 0}, {ID: 1, KEY: 5}
    )

    deduplicate(table, deduplicate_by="id", latest_by="key")

    kept = [(row[ID], row[KEY]) for row in reader.rows(table.rival.head)]
    assert kept == [(2, -9), (None, 3), (4, None), (0, None), (1, 5)]


def test_deduplication_never_shares_a_snapshot_with_work_that_keeps_rows(table):
    append_twice(table)
    append_twice(table, "Lima")
    table.prepare(where="city = 'Oslo'", **UNIQUE)
    table.prepare(where="city = 'Lima'", **SORT)

    report = compact(table.load())

    assert operations(table) == ["replace", "overwrite"]
    moved = table.catalog.metadata.snapshot_by_id(report.snapshot_ids[0])
    assert len(reader.rows(moved)) == 8
    assert table.ids() == [2, 3, 4, 5, 6, 7]


def test_partition_is_deduplicated_whole_or_not_at_all(table):
    append_twice(table)
    (group,) = plan(table.load(), Policy(max_group_size=1, target_file_size=1, **UNIQUE)).groups
    assert len(group.locations) == 2

    table.prepare()
    table.append_rows({KEY: 1})

    (partition,) = plan(table.load(), Policy(**UNIQUE)).partitions
    assert not partition.groups
    assert "deduplication needs all of its files" in partition.reason


def delete_in_a_newer_file(table):
    table.append_rows({ID: 99, KEY: 1})
    table.delete(99, file_scoped=True)


LATE_DELETES = {
    "position of a kept row": lambda table: table.delete(2),
    "position of a dropped row": lambda table: table.delete(0, file_scoped=True),
    "position in a newer file": delete_in_a_newer_file,
    "equality": lambda table: table.delete_keys({ID: 2}),
    "global equality": lambda table: table.delete_keys({ID: 2}, city=None),
    "copy on write": lambda table: table.rival.delete(lambda row: row[ID] == 2),
}


@pytest.mark.parametrize("delete", LATE_DELETES.values(), ids=LATE_DELETES)
def test_any_new_delete_conflicts_with_deduplication(either, delete):
    append_twice(either)
    staged = either.prepare(**UNIQUE)
    delete(either)

    with either.keeping_rows(), pytest.raises(CommitConflictError):
        staged.commit()

    assert operations(either) == []


def test_conflict_costs_only_its_partition_and_a_late_append_waits_for_the_next_run(table):
    append_twice(table)
    append_twice(table, "Lima")
    staged = table.prepare(partial_progress=True, max_commits=1, **UNIQUE)
    table.delete_keys({ID: 6}, city="Lima")
    table.append_rows({KEY: 1})

    assert list(staged.commit().conflicts) == ["city=Lima"]
    assert table.ids() == [2, 3, 4, 5, 7, 8]

    deduplicate(table)
    assert table.ids() == [3, 4, 7, 8]
