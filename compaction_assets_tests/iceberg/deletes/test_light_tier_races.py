"""Whatever other writers do during a conversion, no delete is lost and no undone one is kept."""

import pytest

from compaction_assets_tests.iceberg.deletes.tables import ID
from compaction_assets_tests.kit.avro_files import EQUALITY_DELETES
from compaction_assets_tests.kit.java_rewrite import JavaRewrite


def stage(table):
    table.append(files=2, rows=100)
    table.delete(50, file_scoped=True)
    table.upsert(*range(90, 110))
    return table.prepare(rewrite_all=False)


def commit(table, staged):
    with table.keeping_rows():
        return staged.commit()


def equality_files(table) -> int:
    return sum(file.content == EQUALITY_DELETES for file in table.delete_files())


@pytest.mark.parametrize("file_scoped", [False, True])
def test_late_deletes_of_each_kind_hold(either, file_scoped):
    staged = stage(either)
    either.delete(1, 150, file_scoped=file_scoped)
    either.overtake(lambda: either.delete(2, file_scoped=file_scoped), lambda: either.upsert(3))

    report = commit(either, staged)

    assert not report.conflicts
    assert not {1, 2, 3, 50, 90, 150} & set(either.ids())
    assert equality_files(either) == 1


def test_a_retry_after_an_append_writes_no_delete_file_again(either):
    staged = stage(either)
    either.overtake(either.append, either.append)

    assert commit(either, staged).commit.attempts == 3

    assert sum("-deletes." in location for location in either.io.creates) == 2


def test_a_position_delete_that_was_undone_is_not_written(either):
    staged = stage(either)
    either.rival.commit("overwrite", removed=[f for f in either.delete_files() if f.referenced])

    assert not commit(either, staged).conflicts

    assert 50 in either.ids()


def test_a_rollback_costs_only_its_own_partition(either):
    either.append(rows=100, city="Rome")
    either.upsert(*range(20), city="Rome")
    staged = stage(either)
    either.rival.point_at(either.rival.head.parent_snapshot_id)

    report = commit(either, staged)

    assert list(report.conflicts) == ["city=Oslo"]
    assert 109 in either.ids()
    assert equality_files(either) == 19


def test_an_upgrade_meanwhile_gives_vectors(table):
    staged = stage(table)
    table.delete(1)
    table.catalog.upgrade_to_3()

    assert not commit(table, staged).conflicts

    assert sum(file.is_vector for file in table.delete_files()) == 2


def test_javas_rewrite_that_lands_first_keeps_the_equality_deletes(either):
    either.append(rows=100)
    java = JavaRewrite(either.rival, either.locations())
    either.upsert(*range(20))
    staged = either.prepare(rewrite_all=False)
    assert java.commit()

    commit(either, staged)

    assert (either.ids(), equality_files(either)) == (list(range(20, 100)), 20)


def test_javas_rewrite_that_comes_second_fails_its_validation(either):
    either.append(rows=100)
    java = JavaRewrite(either.rival, either.locations())
    either.upsert(*range(20))

    either.tidy()

    assert java.commit() is None


@pytest.mark.parametrize("deleted_before", [0, 5])
def test_our_own_rewrite_from_before_takes_the_converted_deletes_along(
    either, tmp_path, deleted_before
):
    either.append(rows=100)
    either.upsert(*range(deleted_before))
    staged = either.prepare(staging_location=f"file://{tmp_path}-elsewhere")
    for id in range(deleted_before, 20):
        either.delete_keys({ID: id})
    either.prepare(rewrite_all=False).commit()
    assert not equality_files(either)

    assert commit(either, staged).work.files_removed == 1

    assert either.ids() == list(range(20, 100))
