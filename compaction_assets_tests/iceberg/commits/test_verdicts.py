"""Each thing that another writer can do between our plan and our commit, with its verdict.

Whatever the verdict, the table must end with exactly the rows that the other writer left.
"""

import shutil
from dataclasses import replace

import pytest
from pyiceberg.table.update import RemovePartitionSpecsUpdate, UpgradeFormatVersionUpdate
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType

from compaction_assets import CommitConflictError
from compaction_assets_tests.iceberg.commits.race import Race
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.avro_files import DATA, DELETED, EXISTING
from compaction_assets_tests.kit.event_files import CITY, EXTRA, ID
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.kit.manifests import added
from compaction_assets_tests.kit.reference_reader import PATH_FIELD

REPLACED = NOT_ADDED = "existing files were removed or moved to other manifests"
DELETES = "delete files were added or changed"
BACKDATED = "older data was added again in new files or manifests, as a compaction does"

SAFE, CONFLICTING = {}, {}


def commits(*detours):
    """The change is safe, and takes the commit off its fast path for these reasons."""
    return lambda change: SAFE.update({change: detours}) or change


def conflicts(reason):
    return lambda change: CONFLICTING.update({change: reason}) or change


def first_input(race):
    return race.inputs[0].location


def first_bystander(race):
    return race.bystanders[0].location


def unpartition(race):
    race.rival.table.update_spec().remove_field("city").commit()


@commits()
def append_to_the_partition(race):
    race.append()


@commits(REPLACED, NOT_ADDED)
def merging_append(race):
    race.rival.commit("append", [race.files.data("Oslo")], merge_manifests=True)


@commits(REPLACED, NOT_ADDED)
def manifest_rewrite(race):
    race.rival.rewrite_manifests()


@commits(REPLACED, BACKDATED)
def manifest_swapped_for_an_exact_copy(race):
    *rows, oldest = race.rival.manifests()
    copy = oldest["manifest_path"].replace("rival-", "copy-")
    shutil.copy(local(oldest["manifest_path"]), local(copy))
    race.rival.commit_list([*rows, oldest | {"manifest_path": copy}], "replace")


@commits(REPLACED)
def manifest_of_bystanders_dropped(race):
    race.rival.commit_list(race.rival.manifests()[1:], "delete")


@commits(REPLACED, NOT_ADDED)
def delete_of_a_file_that_shares_a_manifest(race):
    race.rival.replace({first_bystander(race)}, operation="delete")


@commits(REPLACED, NOT_ADDED)
def overwrite_of_other_files(race):
    race.rival.replace({first_bystander(race)}, race.files.data("Rome"))


@commits(REPLACED, NOT_ADDED)
def compaction_of_other_files(race):
    old = {file.location for file in race.bystanders}
    race.rival.replace(old, race.files.data("Rome", [2, 3, 6, 7, 10, 11]), operation="replace")


@commits(DELETES)
def equality_delete_of_an_input_row(race):
    race.rival.add(race.files.equality_deletes("Oslo", [0, 4]))
    assert 0 not in race.ids()


@commits(DELETES)
def upsert_of_an_input_row(race):
    rival = race.rival
    files = race.files.equality_deletes("Oslo", [0]), race.files.data("Oslo", [0])
    rival.commit_list(
        [*(rival.manifest([added(f)]) for f in files), *rival.manifests()], "overwrite"
    )
    assert race.ids().count(0) == 1


@commits(DELETES)
def global_equality_delete(race):
    unpartition(race)
    race.rival.add(race.files.equality_deletes(None, [0, 2]))
    assert 0 not in race.ids()


@commits(DELETES)
def equality_delete_under_the_old_spec_after_a_new_one(race):
    unpartition(race)
    race.rival.add(race.files.equality_deletes("Oslo", [0], spec_id=0))
    assert 0 not in race.ids()


@commits(DELETES)
def equality_delete_on_a_new_column(race):
    race.rival.table.update_schema().add_column("extra", LongType()).commit()
    race.rival.add(race.files.equality_deletes("Oslo", [None], column=EXTRA))
    assert 0 not in race.ids()


@commits(DELETES)
def equality_delete_backdated_to_before_every_input(race):
    race.rival.add_manifest([added(race.files.equality_deletes("Oslo", [0]), sequence_number=1)])
    assert 0 in race.ids()


@commits(DELETES)
def position_delete_in_another_partition(race):
    race.rival.add(race.files.position_deletes("Rome", first_bystander(race)))


@commits(DELETES)
def position_delete_that_refers_to_a_newer_file(race):
    race.rival.add(newer := race.files.data("Oslo"))
    path = newer.location
    race.rival.add(race.files.position_deletes("Oslo", path, referenced_data_file=path))


@commits(DELETES)
def position_delete_for_the_partition_that_names_no_input(race):
    race.rival.add(*(newer := [race.files.data("Oslo"), race.files.data("Oslo")]))
    race.rival.add(race.files.position_deletes("Oslo", *(file.location for file in newer)))


@commits(BACKDATED)
def append_with_a_backdated_entry(race):
    race.rival.add_manifest([added(race.files.data("Oslo"), sequence_number=1)])


@commits(BACKDATED)
def append_with_a_backdated_manifest(race):
    race.rival.add(race.files.data("Oslo"), sequence_number=1, min_sequence_number=1)


@commits(BACKDATED)
def append_with_an_unassigned_sequence_number(race):
    race.rival.add(race.files.data("Oslo"), sequence_number=-1, min_sequence_number=-1)


@commits(NOT_ADDED)
def new_manifest_with_an_existing_entry(race):
    file = replace(race.rival.live()[0], data_file=race.files.data("Oslo").data_file)
    race.rival.add_manifest([(EXISTING, file)])


@commits(NOT_ADDED)
def new_manifest_that_calls_a_live_input_deleted(race):
    # Readers ignore such an entry, so the input is as live as before.
    gone = (DELETED, race.rival.live()[1])
    race.rival.add_manifest([gone, added(race.files.data("Oslo"))])


@commits()
def new_manifest_of_nothing_but_a_deleted_entry(race):
    race.rival.add_manifest([(DELETED, race.rival.live()[0])])


@commits(REPLACED)
def rollback_that_keeps_the_inputs(race):
    race.rival.point_at(race.rival.head.parent_snapshot_id)


@commits()
def delete_of_an_input_rolled_back(race):
    base = race.rival.head.snapshot_id
    race.rival.replace({first_input(race)}, operation="delete")
    race.rival.point_at(base)


@commits()
def base_expired(race):
    race.append()
    race.append()
    race.rival.forget_history()


@commits()
def column_added_and_another_renamed(race):
    with race.rival.table.update_schema() as update:
        update.add_column("extra", LongType()).rename_column("id", "number")
    race.append()


@commits()
def new_spec_and_sort_order(race):
    unpartition(race)
    race.rival.table.update_sort_order().asc("id", IdentityTransform()).commit()
    race.append()


@commits()
def partition_column_dropped(race):
    unpartition(race)
    race.rival.table.update_schema().delete_column("city").commit()
    race.append()


@conflicts("removed its input")
def delete_of_an_input(race):
    race.rival.replace({first_input(race)}, operation="delete")


@conflicts("removed its input")
def overwrite_of_an_input(race):
    race.rival.replace({first_input(race)}, race.files.data("Oslo"))


@conflicts("removed its input")
def compaction_of_the_inputs(race):
    old = {file.location for file in race.inputs}
    race.rival.replace(old, race.files.data("Oslo", [0, 1, 4, 5, 8, 9]), operation="replace")


@conflicts("removed its input")
def input_dropped_by_a_snapshot_labelled_append(race):
    race.rival.commit_list(race.rival.manifests()[:-1], "append")


@conflicts("removed its input")
def delete_of_an_input_whose_history_expired(race):
    race.rival.replace({first_input(race)}, operation="delete")
    race.append()
    race.rival.forget_history()


@conflicts("removed its input")
def rollback_to_before_an_input(race):
    race.rival.point_at(race.rival.table.snapshots()[1].snapshot_id)


@conflicts("a second time")
def append_of_an_input(race):
    race.rival.add(race.inputs[0])


@conflicts("a second time")
def append_of_an_inputs_path_to_another_partition(race):
    race.rival.add(race.inputs[0].as_new(partition={"city": "Wien"}))


@conflicts("a second time")
def manifest_of_an_input_listed_twice(race):
    rows = race.rival.manifests()
    race.rival.commit_list([*rows, rows[-1]])


@conflicts("a second time")
def new_manifest_with_an_input_as_existing(race):
    race.rival.add_manifest([(EXISTING, race.rival.live()[1])])


@conflicts("replaced or renumbered")
def append_of_a_removed_inputs_path(race):
    race.rival.replace({first_input(race)}, operation="delete")
    race.rival.add(race.inputs[0])


@conflicts("replaced or renumbered")
def manifest_rewrite_that_renumbers_the_inputs(race):
    entries = [(EXISTING, replace(file, sequence_number=5)) for file in race.rival.live()]
    race.rival.commit_list([race.rival.manifest(entries)], "replace")


@conflicts("replaced or renumbered")
def same_manifest_listed_under_a_new_sequence_number(race):
    *rows, oldest = race.rival.manifests()
    race.rival.commit_list([*rows, oldest | {"sequence_number": None, "min_sequence_number": None}])


@conflicts("added its output")
def append_of_an_output(race):
    race.rival.add(race.rival.describe(race.outputs[0], 0, ("Oslo",), DATA, record_count=6))


@commits(DELETES)
def position_delete_that_refers_to_an_input(race):
    path = first_input(race)
    race.rival.add(race.files.position_deletes("Oslo", path, referenced_data_file=path))


@commits(DELETES)
def position_delete_whose_bounds_name_an_input(race):
    path = first_input(race)
    bounds = [{"key": PATH_FIELD, "value": path.encode()}]
    race.rival.add(
        race.files.position_deletes("Oslo", path, lower_bounds=bounds, upper_bounds=bounds)
    )


@commits(DELETES)
def position_delete_for_the_partition_hidden_behind_an_append(race):
    race.rival.add(newer := race.files.data("Oslo"))
    race.rival.add(race.files.position_deletes("Oslo", newer.location, first_input(race)))
    race.append()


@commits(DELETES)
def position_delete_backdated_to_its_input(race):
    delete = race.files.position_deletes("Oslo", first_input(race))
    race.rival.add_manifest([added(delete, sequence_number=1)])


@conflicts("may delete rows of its inputs")
def position_delete_in_a_format_that_we_cannot_read(race):
    race.rival.add(race.files.position_deletes("Oslo", first_bystander(race), file_format="ORC"))


@conflicts("would miss the rewritten rows")
def equality_delete_backdated_to_the_base(race):
    race.rival.add_manifest([added(race.files.equality_deletes("Oslo", [0]), sequence_number=4)])
    assert 0 not in race.ids()


@conflicts("would miss the rewritten rows")
def global_equality_delete_backdated_to_among_the_inputs(race):
    unpartition(race)
    race.rival.add_manifest([added(race.files.equality_deletes(None, [0]), sequence_number=2)])
    assert 0 not in race.ids()


def interfere(race, change, *, in_retry):
    """Prepare, and arrange the change. Gives a list that is filled with the rows it leaves."""
    expected = []

    def run():
        change(race)
        expected.extend(race.ids())

    race.prepare()
    if in_retry:
        race.overtake(run)
    else:
        run()
    race.requests.clear()
    return expected


def assert_commits(race, change, *, in_retry=False):
    expected = interfere(race, change, in_retry=in_retry)

    report = race.staged.commit()

    head = race.rival.head
    assert head.snapshot_id == report.snapshot_id
    assert race.ids() == expected
    assert race.live() >= set(race.outputs)
    assert race.live().isdisjoint(file.location for file in race.inputs)
    deletes = {entry.location for entry in race.rival.live() if entry.content}
    assert race.data_files("create").keys() <= deletes
    reader.check_list_rows(head)
    return report


def assert_conflicts(race, change, reason, *, in_retry=False):
    expected = interfere(race, change, in_retry=in_retry)

    with pytest.raises(CommitConflictError, match=reason):
        race.staged.commit()

    assert race.ids() == expected
    assert race.catalog.attempts == in_retry
    assert all(path.endswith(".avro") for path in race.orphans())


def name_of(change):
    return change.__name__


both_times = pytest.mark.parametrize("in_retry", [False, True], ids=["first_attempt", "retry"])


@pytest.mark.parametrize("change", SAFE, ids=name_of)
def test_retry_lands_with_the_other_writers_rows(race, change):
    report = assert_commits(race, change, in_retry=True)

    assert set(report.commit.left_fast_path) >= set(SAFE[change])
    assert bool(report.commit.left_fast_path) == bool(SAFE[change])


@pytest.mark.parametrize("change", [merging_append, upsert_of_an_input_row], ids=name_of)
def test_first_attempt_lands_with_the_other_writers_rows(race, change):
    assert assert_commits(race, change).commit.attempts == 1


@both_times
@pytest.mark.parametrize("change", CONFLICTING, ids=name_of)
def test_conflict_leaves_the_other_writers_rows_and_none_of_our_data(race, change, in_retry):
    assert_conflicts(race, change, CONFLICTING[change], in_retry=in_retry)


@pytest.mark.parametrize("change", [append_to_the_partition, merging_append], ids=name_of)
def test_version_1_commit_lands_after_a_lost_race(lake, change):
    assert_commits(Race(lake, version=1), change, in_retry=True)


@pytest.mark.parametrize(
    "change", [delete_of_an_input, append_of_an_input, append_of_a_removed_inputs_path], ids=name_of
)
def test_version_1_finds_conflicts_without_sequence_numbers(lake, change):
    assert_conflicts(Race(lake, version=1), change, CONFLICTING[change], in_retry=True)


def upgrade_to_2(race):
    race.rival.change(UpgradeFormatVersionUpdate(format_version=2))


@both_times
def test_upgrade_to_version_2_keeps_the_data_and_later_deletes_reach_it(lake, in_retry):
    race = Race(lake, version=1)
    report = assert_commits(race, upgrade_to_2, in_retry=in_retry)

    race.rival.add(race.files.equality_deletes("Oslo", [0]))

    assert report.commit.left_fast_path == ("the table was upgraded to a newer format version",)
    assert race.ids() == list(range(1, 12))
    assert [file.file_path for file in lake.files(race.table)].count(race.outputs[0]) == 1


def test_first_delete_after_an_upgrade_reaches_outputs_planned_before_it(lake):
    def change(race):
        upgrade_to_2(race)
        equality_delete_of_an_input_row(race)

    assert_commits(Race(lake, version=1), change, in_retry=True)


@both_times
def test_upgrade_to_version_3_conflicts(race, in_retry):
    def change(race):
        race.append()
        race.rival.edit_metadata(lambda json: json.update({"format-version": 3, "next-row-id": 0}))

    assert_conflicts(race, change, "format version 3", in_retry=in_retry)


def test_removal_of_the_outputs_spec_conflicts(race):
    def change(race):
        unpartition(race)
        race.rival.commit_list([race.rival.manifest([added(race.files.data(None))])], "overwrite")
        race.rival.forget_history()
        race.rival.change(RemovePartitionSpecsUpdate(spec_ids=[0]))

    assert_conflicts(race, change, "spec was removed")


def test_equality_delete_on_a_column_that_the_outputs_lack_conflicts(race):
    race.rival.table.update_schema().add_column("extra", LongType()).commit()
    race.rival.add(race.files.write("Oslo", [{ID: 99, CITY: "Oslo", EXTRA: 7}]))
    race.rival.table.update_schema().delete_column("extra").commit()

    def change(race):
        race.rival.add(race.files.equality_deletes("Oslo", [7], column=EXTRA))
        assert 99 not in race.ids()

    assert_conflicts(race, change, "column that was dropped")


def test_delete_that_was_rolled_back_at_the_base_and_is_restored_conflicts(race):
    clean = race.rival.head.snapshot_id
    race.rival.add(race.files.equality_deletes("Oslo", [0]))
    with_delete = race.rival.head.snapshot_id
    race.rival.point_at(clean)
    race.append()

    def change(race):
        # The appended file is an input too, so it is brought along.
        appended = race.rival.manifests()[0]
        race.rival.point_at(with_delete)
        race.rival.commit_list([appended, *race.rival.manifests()])

    assert_conflicts(race, change, "would miss the rewritten rows")


@pytest.fixture(params=["equality", "position"])
def with_a_delete(race, request):
    if request.param == "equality":
        race.delete = race.files.equality_deletes("Oslo", [0])
    else:
        race.delete = race.files.position_deletes("Oslo", first_input(race))
    race.rival.add(race.delete)
    assert 0 not in race.ids()
    return race


def test_applied_delete_that_is_still_live_commits(with_a_delete):
    assert_commits(with_a_delete, merging_append, in_retry=True)


def test_applied_delete_that_is_rolled_back_conflicts(with_a_delete):
    change = rollback_that_keeps_the_inputs
    assert_conflicts(with_a_delete, change, "no longer applies", in_retry=True)


def test_applied_delete_that_is_rewritten_commits_only_if_it_is_by_position(with_a_delete):
    def change(race):
        old = race.delete.location
        copy = shutil.copy(local(old), local(old).with_name("rewritten.parquet"))
        race.rival.replace({old}, race.delete.as_new(file_path=f"file://{copy}"))

    if "equality_ids" in with_a_delete.delete.data_file:
        assert_conflicts(with_a_delete, change, "no longer applies")
    else:
        assert_commits(with_a_delete, change)


def test_append_of_an_applied_delete_files_path_conflicts(with_a_delete):
    with_a_delete.prepare()
    with_a_delete.rival.add(with_a_delete.delete.as_new(content=DATA))

    with pytest.raises(CommitConflictError, match="as data"):
        with_a_delete.staged.commit()


@both_times
def test_table_dropped_and_created_again_is_left_alone(race, lake, in_retry):
    def recreate():
        rows = race.rival.manifests()
        lake.catalog.drop_table(race.table.name())
        lake.create(partition_by=["city"])
        race.rival.commit_list(rows)

    race.prepare()
    race.overtake(recreate) if in_retry else recreate()

    with pytest.raises(CommitConflictError, match="dropped or replaced"):
        race.staged.commit()

    assert len(race.rival.table.snapshots()) == 1


def test_conflict_in_a_retry_costs_only_the_group_that_it_touches(race):
    race.prepare(where=None, partial_progress=True, max_commits=1)
    race.overtake(lambda: delete_of_an_input(race))

    report = race.staged.commit()

    assert list(report.conflicts) == ["city=Oslo"]
    assert race.ids() == list(range(2, 12))
    cities = [(e.partition[0], e.location in race.outputs) for e in race.rival.live()]
    assert sorted(cities) == [("Oslo", False), ("Oslo", False), ("Rome", True)]
    assert race.orphans() == set()
