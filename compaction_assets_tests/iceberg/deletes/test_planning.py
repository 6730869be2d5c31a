"""Deletes make a well-sized file worth rewriting, and leave when they apply to nothing."""

from dataclasses import replace

import pytest

from compaction_assets_tests.iceberg.deletes.tables import ID


def compacts(table, **options) -> bool:
    """Whether a run commits, when the largest data file has just the right size."""
    head, size = (
        table.rival.head,
        max(f.data_file["file_size_in_bytes"] for f in table.data_files()),
    )
    table.compact(rewrite_all=False, target_file_size=size, **options)
    return table.rival.head != head


@pytest.mark.parametrize("file_scoped", [False, True])
def test_file_is_rewritten_once_30_percent_of_it_is_deleted(either, file_scoped):
    either.append(rows=100)
    either.delete(*range(29), file_scoped=file_scoped)
    assert not compacts(either)

    either.delete(29, file_scoped=file_scoped)

    assert compacts(either)
    assert either.delete_files() == []
    assert not compacts(either)


@pytest.mark.parametrize(("share", "rows"), [(0.05, 5), ("1", 100)])
def test_the_share_that_has_a_file_rewritten_can_be_set(table, share, rows):
    table.append(rows=100)
    table.delete(*range(rows - 1))
    assert not compacts(table, delete_ratio_threshold=share)

    table.delete(rows - 1)

    assert compacts(table, delete_ratio_threshold=share)
    assert table.delete_files() == []


@pytest.mark.parametrize("threshold", [20, 2])
def test_file_is_rewritten_once_it_has_as_many_delete_files_as_the_user_set(table, threshold):
    options = {"delete_file_threshold": threshold}
    table.append(rows=100)
    for id in range(1, threshold):
        table.delete_keys({ID: id})
    assert not compacts(table, **options)

    table.delete(0)

    assert compacts(table, **options)
    assert table.delete_files() == []
    assert not compacts(table, **options)


def test_global_deletes_that_must_stay_do_not_cause_a_second_rewrite(table):
    table.append(city="Rome")
    table.append()
    table.delete_keys({ID: 0}, city=None)
    table.delete_keys({ID: 4}, city=None)
    options = {"where": "city = 'Oslo'", "delete_file_threshold": 2}

    assert compacts(table, **options)
    assert len(table.delete_files()) == 2
    assert not compacts(table, **options)


def test_deletes_of_another_partition_stay(either):
    either.append()
    either.append(city="Rome")
    either.delete(0, 4)
    either.delete_keys({ID: 1})
    either.delete_keys({ID: 5}, city="Rome")

    either.compact(where="city = 'Oslo'")

    assert [file.partition for file in either.delete_files()] == [("Rome",), ("Rome",)]
    summary = either.rival.head.summary
    assert (summary["removed-delete-files"], summary["removed-equality-deletes"]) == ("2", "1")


def test_global_delete_leaves_with_the_last_partition_that_it_covers(table):
    table.append()
    table.append(city="Rome")
    table.delete_keys({ID: 0}, {ID: 4}, city=None)

    table.compact(where="city = 'Oslo'")
    assert len(table.delete_files()) == 1
    table.compact(where="city = 'Rome'")

    assert (table.ids(), table.delete_files()) == ([1, 2, 3, 5, 6, 7], [])


def test_deletes_that_cover_an_untouched_file_of_the_partition_stay(table):
    table.append(files=2, rows=1)
    table.append(rows=3000)
    table.delete(0, 2)
    table.delete_keys({ID: 3})
    shared = {file.location for file in table.delete_files()}
    table.delete(1, file_scoped=True)

    assert compacts(table, min_input_files=2, delete_file_threshold=20)

    assert {file.location for file in table.delete_files()} == shared
    assert table.ids() == list(range(4, 3002))


def test_delete_stays_for_an_old_file_that_comes_back_during_the_rewrite(table):
    table.append()
    table.append()
    old = table.data_files()[0]
    table.rival.commit("delete", removed=[old])
    table.delete_keys({ID: 0}, {ID: 4})
    table.overtake(lambda: table.rival.commit("append", [old]))

    table.compact()

    assert table.ids() == [1, 2, 3, 5, 6, 7]


def test_delete_file_that_was_committed_twice_stays_while_either_entry_applies(table):
    table.append(rows=3000)
    delete = table.rival.equality_deletes([{ID: 0}], table.data_files()[0])
    table.rival.commit("delete", [replace(delete, sequence_number=1)])
    table.rival.commit("delete", [delete], merge_manifests=True)
    table.append(files=2)

    assert compacts(table, min_input_files=2)

    assert 0 not in table.ids()


def test_deletes_leave_with_the_last_of_several_commits(either):
    either.append(files=4)
    either.delete(0, 4, 8, 12)
    either.delete_keys({ID: 1}, {ID: 13})
    size = max(file.data_file["file_size_in_bytes"] for file in either.data_files())

    report = either.compact(max_group_size=2 * size, partial_progress=True)

    assert len(report.snapshot_ids) == 2
    assert either.delete_files() == []
