"""Deletes that land between our plan and our commit hold, and cost no second rewrite."""

import pytest

from compaction_assets import CommitConflictError, CommitOutcomeUnknownError
from compaction_assets_tests.iceberg.deletes.tables import CITY, ID, KEY
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.faults import once, raising


def assert_lands(table, staged):
    """The data files that were staged are committed, and no other is written."""
    outputs = {location for location in table.io.creates if location.endswith(".parquet")}
    outputs = {location for location in outputs if "-deletes" not in location}
    with table.keeping_rows():
        report = staged.commit()
    assert table.rival.head.snapshot_id == report.snapshot_id
    ours = {file.location for file in table.data_files() if "/rival-" not in file.location}
    assert ours == outputs
    return report


def assert_conflicts(table, staged):
    head = table.rival.head
    with table.keeping_rows(), pytest.raises(CommitConflictError):
        staged.commit()
    assert table.rival.head == head


def test_late_equality_deletes_are_neither_read_nor_dropped(either):
    either.append(files=2)
    either.delete_keys({ID: 0})
    staged = either.prepare()
    either.delete_keys({ID: 1})
    either.rival.delete_by_equality({ID: 5}, [{ID: 5, CITY: "Oslo", KEY: 100}])

    assert_lands(either, staged)

    assert either.ids() == [2, 3, 4, 5, 6, 7]
    assert [either.io.opens[file.location] for file in either.delete_files()] == [0, 0]


@pytest.mark.parametrize("file_scoped", [False, True])
def test_late_positions_are_mapped_past_rows_that_the_rewrite_dropped(either, file_scoped):
    either.append(files=3)
    either.delete(0, 5, file_scoped=file_scoped)
    either.delete_keys({ID: 2}, {ID: 8})
    staged = either.prepare()
    either.delete(3, 6, file_scoped=file_scoped)
    either.delete(11, file_scoped=file_scoped)

    assert_lands(either, staged)

    assert either.ids() == [1, 4, 7, 9, 10]
    (carried,) = either.delete_files()
    assert carried.data_file["record_count"] == 3


def test_late_positions_reach_each_of_several_outputs(either):
    either.append(files=3, rows=2000)
    either.delete(*range(0, 6000, 7))
    staged = either.prepare(target_file_size=8000)
    late = set(range(0, 6000, 5))
    either.rival.delete_by_position(lambda row: row[ID] in late)

    assert_lands(either, staged)

    outputs, deletes = either.data_files(), either.delete_files()
    assert len(outputs) > 1
    assert all(reader.deleted_positions(output, deletes) for output in outputs)
    assert len(deletes) == len(outputs)


def test_late_position_that_the_rewrite_already_dropped_is_passed_over(either):
    either.append()
    either.delete_keys({ID: 1})
    staged = either.prepare()
    hits = [(either.data_files()[0], {1})]
    either.rival.commit("delete", either.rival.position_deletes(hits))

    assert_lands(either, staged)

    assert (either.ids(), either.delete_files()) == ([0, 2, 3], [])


def test_late_delete_of_an_input_and_a_bystander_holds_for_both(either):
    either.append(files=2)
    staged = either.prepare()
    either.append()
    either.delete(1, 9)

    assert_lands(either, staged)

    assert either.ids() == [0, 2, 3, 4, 5, 6, 7, 8, 10, 11]


def test_late_vector_may_replace_position_deletes_from_before_an_upgrade(table):
    table.append(files=2)
    table.delete(0, file_scoped=True)
    table.delete(1, 4)
    table.catalog.upgrade_to_3()
    table.append()
    staged = table.prepare()
    table.delete(2, 5)

    assert_lands(table, staged)

    assert table.ids() == [3, 6, 7, 8, 9, 10, 11]


def test_replacing_vector_that_lacks_an_applied_position_conflicts(v3):
    v3.append()
    v3.delete(0)
    staged = v3.prepare()
    hits = [(v3.data_files()[0], {1})]
    v3.rival.commit("delete", v3.rival.position_deletes(hits), v3.delete_files())

    assert_conflicts(v3, staged)
    assert v3.ids() == [0, 2, 3]


def test_vector_that_hides_an_applied_position_file_and_lacks_its_position_conflicts(table):
    table.append(files=2)
    table.delete(0, 4)
    table.catalog.upgrade_to_3()
    table.rival.rewrite_manifests()
    staged = table.prepare()
    table.rival.commit("delete", table.rival.position_deletes([(table.data_files()[0], {1})]))

    assert_conflicts(table, staged)
    assert table.ids() == [0, 2, 3, 5, 6, 7]


def test_applied_delete_that_is_rolled_back_conflicts_though_another_lands(either):
    either.append(files=2)
    clean = either.rival.head.snapshot_id
    either.delete(0)
    staged = either.prepare()
    either.rival.point_at(clean)
    either.delete(4)

    assert_conflicts(either, staged)


def test_each_attempt_carries_over_the_deletes_of_its_own_head(either):
    either.append(files=2)
    staged = either.prepare()
    either.delete(1)
    either.overtake(lambda: either.delete(4), either.append, lambda: either.delete(7, 8))

    assert assert_lands(either, staged).commit.attempts == 4
    assert either.ids() == [0, 2, 3, 5, 6, 9, 10, 11]
    assert sum("-deletes" in location for location in either.io.creates) == 3


def test_late_delete_that_is_rolled_back_before_the_retry_is_not_carried_over(either):
    either.append(files=2)
    base, staged = either.rival.head.snapshot_id, either.prepare()
    either.delete(1)
    either.overtake(lambda: either.rival.point_at(base))

    staged.commit()

    assert (either.ids(), len(either.data_files())) == (list(range(8)), 1)


def test_position_deletes_that_another_engine_rewrites_meanwhile_cost_nothing(either):
    either.append(files=2)
    either.delete(1, 4)
    staged = either.prepare()
    either.rival.rewrite_deletes(file_scoped=True)

    assert_lands(either, staged)

    assert either.delete_files() == []


def test_carried_deletes_are_erased_when_the_retry_conflicts(either):
    either.append(files=2)
    staged = either.prepare()
    either.delete(1)
    either.overtake(lambda: either.rival.delete(lambda row: row[ID] == 5))

    with either.keeping_rows(), pytest.raises(CommitConflictError, match="removed its input"):
        staged.commit()


def test_carried_deletes_are_kept_when_the_answer_is_lost(either):
    either.append(files=2)
    staged = either.prepare()
    either.delete(1)
    either.client.after = once(raising(ConnectionError("reset")))

    assert_lands(either, staged)

    assert either.ids() == [0, 2, 3, 4, 5, 6, 7]


def test_carried_deletes_are_kept_for_a_request_that_lands_late(either):
    either.append(files=2)
    staged = either.prepare()
    either.delete(1)
    requests = []

    def delay(*request):
        requests.append(request)
        raise TimeoutError

    either.client.commit_table = delay
    with pytest.raises(CommitOutcomeUnknownError):
        staged.commit()
    either.catalog.commit_table(*requests[0])

    assert assert_lands(either, staged).commit.attempts == 0
    assert either.ids() == [0, 2, 3, 4, 5, 6, 7]
