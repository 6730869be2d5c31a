"""Delete files are merged into one for each data file, and the data files keep their bytes."""

import json

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import DataScan

from compaction_assets import InvalidPolicyError, Policy, plan
from compaction_assets_tests.iceberg.deletes.tables import (
    CITY,
    ID,
    KEY,
    set_granularity,
    with_bounds,
)
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.avro_files import POSITION_DELETES


def operation(table) -> str:
    return table.rival.head.summary.operation.value


def assert_idle(table, **options) -> None:
    assert not plan(table.load(), Policy(**options)).groups


def test_twenty_equality_deletes_become_one_delete_file_for_each_data_file(either):
    either.append(files=3, rows=100)
    data = either.locations()
    either.upsert(*range(90, 109))
    assert_idle(either)
    either.delete(0)

    [planned] = plan(either.load()).partitions
    report = either.tidy()

    assert [group.tier for group in planned.groups] == ["light"]
    assert "light tier" in planned.reason
    assert either.locations() == data
    assert either.ids() == [*range(1, 90), *range(109, 300)]
    deletes = either.delete_files()
    assert sorted(file.data_file["record_count"] for file in deletes) == [9, 11]
    assert {file.content for file in deletes} == {POSITION_DELETES}
    assert {file.is_vector for file in deletes} == {either.catalog.metadata.format_version == 3}
    assert {file.sequence_number for file in deletes} == {either.rival.head.sequence_number}
    assert operation(either) == "delete"
    assert (report.delete_files_before, report.delete_files_after) == (20, 2)
    assert (report.files_before, report.files_after, report.work.bytes_added) == (3, 3, 0)
    reader.check_list_rows(either.rival.head)
    assert_idle(either)


def test_pyiceberg_can_read_the_table_afterwards(table):
    table.append(rows=100)
    table.upsert(*range(20))

    table.tidy()

    scan = DataScan(table.catalog.metadata, PyArrowFileIO())
    assert sorted(scan.to_arrow()["id"].to_pylist()) == list(range(20, 100))


def test_small_files_are_merged_and_the_large_one_loses_its_equality_deletes(either):
    either.append(rows=5000)
    [large] = either.locations()
    for id in range(5):
        either.rival.delete_by_equality(
            {ID: id}, [{ID: id, CITY: "Oslo", KEY: -1}], beside=either.data_files()[0]
        )

    report = either.tidy()

    assert large in either.locations()
    assert (report.files_after, report.delete_files_before, report.delete_files_after) == (2, 5, 1)
    snapshots = map(either.catalog.metadata.snapshot_by_id, report.snapshot_ids)
    assert [s.summary.operation.value for s in snapshots] == ["replace", "delete"]
    assert [file.referenced for file in either.delete_files()] == [large]
    assert_idle(either)


def test_a_file_with_no_new_hit_keeps_its_delete_file(either):
    either.append(files=2, rows=200)
    either.upsert(*range(10), *range(200, 210))
    either.tidy()
    before = {file.location for file in either.delete_files()}
    either.upsert(*range(10, 30))

    either.tidy()

    assert len(before & {file.location for file in either.delete_files()}) == 1
    assert either.ids() == [*range(30, 200), *range(210, 400)]


def test_a_pure_merge_of_position_deletes_is_a_replace_as_old_as_its_newest_input(table):
    table.append(files=2, rows=100)
    for id in range(20):
        table.delete(id, id + 100)
    newest = table.rival.head.sequence_number
    table.append(rows=1)

    table.tidy()

    assert operation(table) == "replace"
    assert [file.sequence_number for file in table.delete_files()] == [newest] * 2


@pytest.mark.parametrize("value", ["partition", " PARTITION"])
def test_granularity_partition_gives_one_sorted_file(table, value):
    set_granularity(table, value)
    table.append(files=3, rows=100)
    table.upsert(*range(0, 300, 15))

    table.tidy()

    [file] = table.delete_files()
    stored = [tuple(row.values()) for row in reader._stored(file)]
    assert (len(stored), file.referenced) == (20, None)
    assert stored == sorted(stored)
    assert_idle(table)

    table.upsert(*range(0, 300, 15))
    table.tidy()

    assert table.delete_files() == [file]


def test_a_bad_granularity_is_refused_before_any_work(table):
    set_granularity(table, "row")
    table.append(rows=100)
    table.upsert(*range(20))

    with pytest.raises(InvalidPolicyError, match="granularity cannot be 'row': choose file or"):
        plan(table.load())


@pytest.mark.parametrize(("data_nulls", "key_nulls", "is_read"), [(0, 1, 0), (1, 0, 0), (1, 1, 1)])
def test_a_file_that_bounds_rule_out_is_not_opened(table, data_nulls, key_nulls, is_read):
    def data(first, nulls):
        rows = [{ID: id, CITY: "Oslo"} for id in [*range(first, first + 100), *[None] * nulls]]
        return with_bounds(table.rival.write_data(rows, 1, ("Oslo",)), first, first + 99, nulls)

    near, far = data(0, 0), data(100, data_nulls)
    table.rival.commit("append", [near, far])
    for id in range(80, 100):
        keys = table.rival.equality_deletes([{ID: id}, *[{ID: None}] * key_nulls], near)
        table.rival.commit("delete", [with_bounds(keys, id, id, key_nulls)])

    table.tidy(delete_ratio_threshold=1)

    assert (table.io.opens[near.location], table.io.opens[far.location]) == (1, is_read)
    assert len(table.delete_files()) == 1 + is_read


def test_deletes_whose_keys_lie_outside_a_file_do_not_have_it_rewritten(table):
    rows = [{ID: id, CITY: "Oslo"} for id in range(10)]
    table.rival.commit("append", [with_bounds(table.rival.write_data(rows, 1, ("Oslo",)), 0, 9)])
    keys = table.rival.equality_deletes([{ID: id} for id in range(10, 99)], table.data_files()[0])
    table.rival.commit("delete", [with_bounds(keys, 10, 98)])

    assert_idle(table)


def test_deletes_for_the_whole_table_leave_with_all_its_partitions(either):
    either.append(rows=100)
    either.append(rows=100, city="Rome")
    data = either.locations()
    either.upsert(*range(90, 110), city=None)

    report = either.tidy(partial_progress=True)

    assert either.locations() == data
    assert sorted(file.partition for file in either.delete_files()) == [("Oslo",), ("Rome",)]
    assert (report.delete_files_before, report.delete_files_after) == (20, 2)
    assert_idle(either)


def test_deletes_that_also_cover_a_partition_out_of_scope_have_the_file_rewritten(table):
    table.append(rows=100)
    table.append(rows=100, city="Rome")
    table.upsert(*range(90, 110), city=None)

    assert table.tidy(where="city = 'Oslo'").work.files_removed == 1

    assert len(table.delete_files()) == 20
    assert_idle(table, where="city = 'Oslo'")


@pytest.mark.parametrize("options", [{}, {"where": "city = 'Rome'"}])
def test_dangling_deletes_leave_when_nothing_else_is_to_do(table, options):
    table.append(rows=10)
    table.append(rows=10, city="Rome")
    table.delete(10)
    table.delete(11, file_scoped=True)
    table.upsert(12, city="Rome")
    table.delete(0)
    table.rival.commit(
        "delete", removed=[f for f in table.data_files() if f.partition == ("Rome",)]
    )

    report = table.tidy(**options)

    assert [file.partition for file in table.delete_files()] == [("Oslo",)]
    assert (operation(table), report.work.delete_files_removed) == ("replace", 3)
    assert_idle(table)


def test_position_files_become_vectors_after_an_upgrade(table):
    table.append(files=3, rows=100)
    table.delete(0, 100)
    table.delete(1, file_scoped=True)
    table.catalog.upgrade_to_3()
    table.delete(101)
    data = table.locations()

    table.tidy()

    assert table.locations() == data
    assert [file.is_vector for file in table.delete_files()] == [True, True]
    assert table.ids() == [*range(2, 100), *range(102, 300)]
    assert_idle(table)


def test_it_waits_for_a_quiet_period_and_for_staged_rewrites(table):
    table.append(rows=5000)
    table.append(files=5)
    table.upsert(*range(20))
    assert_idle(table, quiet_period="1h")

    staged = table.prepare(rewrite_all=False)

    assert_idle(table)
    assert staged.commit().delete_files_after == 1


def test_only_its_records_have_the_newer_format(table, tmp_path):
    table.append(rows=5000)
    table.append(files=5)
    table.upsert(0)

    table.prepare(rewrite_all=False)

    records = [json.loads(path.read_text()) for path in tmp_path.glob("_compaction/*")]
    versions = {(r["content"]["rewrite"]["tier"], r["format_version"]) for r in records}
    assert versions == {("rewrite", 1), ("light", 2)}
    assert table.tidy().delete_files_after == 1


@pytest.mark.parametrize(("threshold", "rewritten"), [(None, 0), (20, 1)])
def test_a_threshold_that_is_set_has_the_file_rewritten(table, threshold, rewritten):
    table.append(rows=100)
    table.upsert(*range(20))

    assert table.tidy(delete_file_threshold=threshold).work.files_removed == rewritten


@pytest.mark.parametrize("share", [0, 30, "30%", True, "nan", -0.1])
def test_a_share_that_is_none_is_refused(share):
    with pytest.raises(InvalidPolicyError, match="delete_ratio_threshold cannot be"):
        Policy(delete_ratio_threshold=share)
