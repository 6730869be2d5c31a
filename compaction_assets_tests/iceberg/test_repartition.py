"""`repartition` moves files of older specs into the current one, and keeps every row and delete."""

import json
import time
from collections import Counter
from decimal import Decimal
from unittest import mock

import pyarrow as pa
import pytest
from pyiceberg import transforms, types
from pyiceberg.table import update

from compaction_assets import (
    CommitConflictError,
    InvalidPolicyError,
    Policy,
    UnsupportedTableError,
    compact,
    maintain,
    plan,
)
from compaction_assets.iceberg import columns
from compaction_assets.iceberg.transforms import kernel_for
from compaction_assets_tests.iceberg.deletes.tables import CITY, KEY, MergeOnRead
from compaction_assets_tests.kit import reference_reader as reader

UNPARTITIONED, BY_CITY = 0, 1


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def table(tmp_path, request):
    return MergeOnRead(tmp_path, request.param)


def use_spec(table, spec_id) -> None:
    table.rival.change(update.SetDefaultSpecUpdate(spec_id=spec_id))


def from_unpartitioned(table):
    use_spec(table, UNPARTITIONED)
    for _ in range(3):
        table.append_rows(*({CITY: city} for city in ("Oslo", "Rome", None, "Oslo")))
    use_spec(table, BY_CITY)
    return table


def from_cities(table):
    for city in ("Oslo", "Rome"):
        table.append(files=2, city=city)
    return table


def partitions(table) -> Counter:
    return Counter((file.spec_id, *file.partition) for file in table.data_files())


def test_it_is_off_by_default_and_the_plan_says_so(table):
    [part] = plan(from_unpartitioned(table).load()).partitions

    assert (part.groups, part.files_in_old_specs) == ((), 3)
    assert "old partition spec" in part.reason


def test_rows_fan_out_with_their_deletes_applied_and_it_settles(table):
    from_unpartitioned(table).delete(0)
    table.upsert(1, city=None)

    report = table.tidy(repartition=True, verify="content")

    assert partitions(table) == {(BY_CITY, "Oslo"): 1, (BY_CITY, "Rome"): 1, (BY_CITY, None): 1}
    for file, rows in reader.scan(table.rival.head):
        assert {(row[CITY],) for row in rows.values()} == {file.partition}
    assert (table.ids(), table.delete_files()) == (list(range(2, 12)), [])
    counts = {part.key: (part.files_before, part.files_after) for part in report.partitions}
    new = dict.fromkeys(("city=Oslo", "city=Rome", "city=null"), (0, 1))
    assert counts == {"unpartitioned": (3, 0), **new}
    assert not plan(table.load(), Policy(repartition=True)).groups


def test_old_partitions_are_pooled_and_each_keeps_its_own_deletes(table):
    from_cities(table).delete_keys({KEY: 0}, {KEY: 8})
    table.upsert(9, city="Rome")
    table.delete(1, 10)
    use_spec(table, UNPARTITIONED)
    table.upsert(2, city=None)
    table.append(files=1)

    report = table.compact(repartition=True)

    assert partitions(table) == {(UNPARTITIONED,): 1}
    assert table.ids() == [*range(3, 9), *range(11, 20)]
    assert (report.files_before, report.files_after, report.delete_files_after) == (5, 1, 0)


def test_outputs_are_sorted_and_cut_within_each_partition(lake):
    table = lake.create()
    rows = [{"id": id * 7919 % 200_000, "city": f"c{id % 2}"} for id in range(200_000)]
    lake.append(table, [rows[:90_000], rows[90_000:]])
    with lake.load(table).update_spec() as spec:
        spec.add_identity("city")
    policy = Policy(repartition=True, strategy="sort", sort_by="id", target_file_size="40KB")

    compact(table, policy)

    by_city = {"c0": [], "c1": []}
    for file, content in zip(lake.files(table), lake.read(table), strict=True):
        assert content["city"].unique().to_pylist() == [file.partition[0]]
        by_city[file.partition[0]] += content["id"].to_pylist()
        assert file.file_size_in_bytes < 1.8 * 40_000
    assert by_city == {"c0": [*range(0, 200_000, 2)], "c1": [*range(1, 200_000, 2)]}
    assert len(lake.files(table)) > 2
    assert not plan(table, policy).groups


LATE = {
    "position": lambda table: table.delete(0),
    "old partition": lambda table: table.upsert(0),
    "another old partition": lambda table: table.upsert(8, city="Rome"),
}


@pytest.mark.parametrize("kind", LATE)
def test_a_late_delete_that_would_be_lost_is_a_conflict(table, kind):
    use_spec(from_cities(table), UNPARTITIONED)
    staged = table.prepare(repartition=True, where="city = 'Oslo'")
    LATE[kind](table)

    with table.keeping_rows(), pytest.raises(CommitConflictError):
        staged.commit()

    assert len(table.ids()) == 15


def test_a_late_delete_in_a_new_partition_does_not_hit_the_moved_rows(table):
    from_unpartitioned(table).append()
    staged = table.prepare(repartition=True, rewrite_all=False)
    table.upsert(0)

    with pytest.raises(CommitConflictError, match="landed while rows were moved"):
        staged.commit()

    assert 0 in table.ids()


def test_late_appends_and_deletes_for_the_whole_table_hold(table, tmp_path):
    staged = from_unpartitioned(table).prepare(repartition=True)
    [record] = tmp_path.glob("_compaction/*")
    assert json.loads(record.read_text())["format_version"] == 2
    table.upsert(0, city=None)
    table.append()

    with table.keeping_rows():
        staged.commit()

    assert table.ids() == list(range(1, 16))


def test_it_is_refused_while_a_writer_sends_deletes_in_the_old_spec(table):
    def assert_refused():
        with table.keeping_rows(), pytest.raises(UnsupportedTableError, match="Restart the writer"):
            compact(table.load(), Policy(repartition=True))

    use_spec(from_cities(table), UNPARTITIONED)
    table.upsert(0)
    assert_refused()
    table.tidy(delete_file_threshold=1)
    assert not table.delete_files()
    assert_refused()

    with mock.patch("time.time", return_value=time.time() + 2 * 86_400):
        assert plan(table.load(), Policy(repartition=True)).groups


def test_it_is_refused_beside_deduplication():
    with pytest.raises(InvalidPolicyError, match="Repartition first"):
        Policy(repartition=True, deduplicate_by="id", latest_by="key")


DAY = 86_400 * 10**6
MOMENTS = [-1, 0, -DAY, 1 - DAY, -DAY - 999_999, -62_135_596_800 * 10**6, 253_402_300_799_999_999]
SAMPLES = {
    types.IntegerType(): [-1, 0, 7, 2**31 - 1],
    types.LongType(): [-1, 0, 2**63 - 1],
    types.DateType(): [-719_162, -366, -1, 0, 2_932_896],
    types.TimeType(): [0, 5],
    types.TimestampType(): MOMENTS,
    types.TimestamptzType(): MOMENTS,
    types.TimestampNanoType(): [-1001, -1, 0, 10**18 + 1],
    types.StringType(): ["", "ñandú😀x"],
    types.BinaryType(): [b"", b"\xff\x00abcd"],
    types.DecimalType(9, 2): [Decimal(text) for text in ("-1.29", "0.00", "1.28", "-0.01")],
}
TRANSFORMS = ["bucket[1000]", "truncate[3]", "year", "month", "day", "hour"]


@pytest.mark.parametrize("kind", SAMPLES, ids=str)
def test_columns_are_transformed_as_single_values_are(kind):
    values = [*SAMPLES[kind], None]
    column = pa.array(values, columns.arrow_schema([types.NestedField(1, "a", kind)])[0].type)

    for transform in map(transforms.parse_transform, TRANSFORMS):
        if transform.can_transform(kind):
            expected = list(map(transform.transform(kind), values))
            assert kernel_for(transform, kind)(column).to_pylist() == expected, transform


def test_rows_are_not_moved_into_a_spec_that_writers_have_left(table):
    use_spec(from_cities(table), UNPARTITIONED)
    staged = table.prepare(repartition=True)
    use_spec(table, BY_CITY)

    with pytest.raises(CommitConflictError, match="no longer the table's"):
        staged.commit()

    assert set(partitions(table)) == {(BY_CITY, "Oslo"), (BY_CITY, "Rome")}


def test_a_spec_that_is_removed_while_the_commit_is_sent_is_a_conflict(table):
    staged = from_unpartitioned(table).prepare(repartition=True)

    def leave_and_remove_the_spec():
        use_spec(table, UNPARTITIONED)
        maintain(table.catalog.load_table(io=table.io), clean_expired_metadata=True)

    table.overtake(leave_and_remove_the_spec)
    with pytest.raises(CommitConflictError):
        staged.commit()

    assert (list(table.catalog.metadata.specs()), table.ids()) == ([0], list(range(12)))


def test_a_snapshot_never_names_a_schema_that_was_removed_meanwhile(table):
    key = from_cities(table).catalog.metadata.schema().fields[2]
    table.set_columns(key, types.NestedField(4, "a", types.LongType()))
    staged = table.prepare(rewrite_all=True)

    def leave_and_remove_the_schema():
        table.set_columns(key, types.NestedField(4, "b", types.LongType()))
        maintain(table.catalog.load_table(io=table.io), clean_expired_metadata=True)

    table.overtake(leave_and_remove_the_schema)
    assert staged.commit().commit.attempts == 2

    assert table.catalog.metadata.schema_by_id(table.rival.head.schema_id)


def test_a_writer_in_the_old_spec_is_seen_even_if_its_deletes_were_compacted(table, tmp_path):
    use_spec(from_cities(table), UNPARTITIONED)
    staged = table.prepare(repartition=True, where="city = 'Oslo'")
    table.upsert(8, city="Rome")
    elsewhere = str(tmp_path / "staging")
    compact(
        table.load(), Policy(where="city = 'Rome'", rewrite_all=True, staging_location=elsewhere)
    )

    with pytest.raises(CommitConflictError, match="in an old spec"):
        staged.commit()
