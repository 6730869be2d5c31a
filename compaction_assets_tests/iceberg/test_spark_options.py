"""The options that people bring from Spark."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform, MonthTransform
from pyiceberg.types import DateType, LongType, NestedField, TimestamptzType

from compaction_assets import InvalidPolicyError, Policy, maintain, plan
from compaction_assets.policy import Maintenance
from compaction_assets.policy.maintenance_layers import MaintenanceLayers
from compaction_assets.policy.times import with_plain_times
from compaction_assets_tests.iceberg.deletes.tables import KEY, MergeOnRead

NOON = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.fixture
def history(lake):
    table = lake.create()
    for _ in range(5):
        lake.append_events(table)
        time.sleep(0.002)
    return table


def snapshot_ids(lake, table) -> list[int]:
    return [snapshot.snapshot_id for snapshot in lake.load(table).snapshots()]


def test_the_size_band_can_be_moved(lake):
    table = lake.fragmented(rows=300)
    size = lake.files(table)[0].file_size_in_bytes

    def taken(**options) -> int:
        return sum(len(group.locations) for group in plan(table, Policy(**options)).groups)

    assert (taken(), taken(min_file_size=size // 2)) == (5, 0)
    assert taken(target_file_size=size * 3 // 4) == 0
    assert taken(target_file_size=size * 3 // 4, max_file_size=size * 4 // 5) == 5
    for name, value in (("min_file_size", "1GiB"), ("max_file_size", "1MiB")):
        with pytest.raises(InvalidPolicyError, match=f"{name} cannot be .* the target size"):
            taken(**{name: value})


@pytest.mark.parametrize("options", [{}, {"strategy": "sort"}, {"strategy": "zorder"}])
@pytest.mark.parametrize("order", ["zorder(a, b)", ["ZORDER (a,b)"], ["zorder(a", "b)"]])
def test_sparks_zorder(options, order):
    policy = Policy(sort_by=order, **options)

    assert (policy.strategy, policy.sort_by) == ("zorder", ("a", "b"))


@pytest.mark.parametrize(
    ("where", "plain"),
    [
        ("a >= DATE '2026-01-01' and b < 2026-02-01", "a >= '2026-01-01' and b < '2026-02-01'"),
        ("date < timestamp'2026-01-01 10:00'", "date < '2026-01-01 10:00'"),
        ("a > now() - INTERVAL '7' DAY", "a > '2026-03-03T12:00:00'"),
        ("a > current_timestamp - interval '2 hours' or b", "a > '2026-03-10T10:00:00' or b"),
        ("a > now() - 1d + 30min", "a > '2026-03-09T12:30:00'"),
        ("a >= current_date - 7 AND b", "a >= '2026-03-03T00:00:00' AND b"),
        ("a >= current_date() - 1 and b = 'x'", "a >= '2026-03-09T00:00:00' and b = 'x'"),
        ("a = 'now() it''s 2026-01-01' or \"current_date\" = 1",) * 2,
    ],
)
def test_times_in_a_filter(where, plain):
    assert with_plain_times(where, NOON.timestamp()) == plain


@pytest.fixture
def dated(lake):
    schema = Schema(
        NestedField(1, "id", LongType()),
        NestedField(2, "ts", TimestamptzType()),
        NestedField(3, "day", DateType()),
    )
    by = [("ts", MonthTransform()), ("id", BucketTransform(4)), "day"]
    table = lake.create(schema, partition_by=by)
    for month, bucket, day in ((672, 0, date(2026, 1, 1)), (673, 1, date(2026, 2, 1))):
        lake.append(table, [[{"id": 1}]], (month, bucket, (day - date(1970, 1, 1)).days))
    return table


@pytest.mark.parametrize(
    ("where", "months"),
    [
        ("ts_1000 = '2026-02'", ["02"]),
        ("ts_1000 in ('2026-01', '2025-01') or id_1001 = 3", ["01"]),
        ("id_1001 > 0 and ts >= TIMESTAMP '2026-01-05 00:00:00'", ["02"]),
        ("day >= TIMESTAMP '2026-01-01 00:00:01'", ["02"]),
        ("day < TIMESTAMP '2026-01-01 00:00:01'", ["01"]),
        ("day = TIMESTAMP '2026-01-01 00:00:00'", ["01"]),
        ("day < current_date + 36500 and ts < now() + 36500d", ["01", "02"]),
        ("day > now() + INTERVAL 36500 DAYS", []),
    ],
)
def test_filters_on_partition_fields_and_dates(dated, where, months):
    keys = [part.key for part in plan(dated, Policy(where=where)).partitions]

    assert [key[len("ts_1000=2026-") :][:2] for key in keys] == months


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ("ts_1000 = 673", "like '2026-01'"),
        ("ts > now() - 7", "give seconds"),
        ("ts > now() - 1M", "give seconds"),
        ("ts > now() - interval 1 month", "give seconds"),
        ("day = now() + 1s", "current_date"),
        ("day < 20261201", "like '2026-01-31'"),
        ("ts > 1798500000000", "like '2026-01-31'"),
        ("ts < 1796000000", "like '2026-01-31'"),
        ("date(ts) = '2026-12-27'", "functions such as date are"),
    ],
)
def test_a_filter_that_could_mean_two_things_is_refused(dated, where, advice):
    with pytest.raises(InvalidPolicyError, match=advice):
        plan(dated, Policy(where=where))


@pytest.mark.parametrize(
    "age", ["2020-03-10T13:00+01:00", "TIMESTAMP '2020-03-10 12:00:00'", NOON.replace(year=2020)]
)
def test_a_timestamp_is_an_age(age):
    options = Maintenance(expire_older_than=age, orphans_older_than=date(2020, 1, 1))

    assert options.expire_older_than == NOON.replace(year=2020)
    assert Maintenance(**options.model_dump(mode="json", exclude_unset=True)) == options
    assert (
        Policy(purge_deletes_older_than=age).purge_deletes_older_than == options.expire_older_than
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"expire_older_than": "2999-01-01"}, "in the future"),
        ({"expire_older_than": "2020-13-01"}, "write a date as"),
        ({"expire_older_than": "20200101"}, "with its unit"),
        ({"expire_older_than": timedelta(-1)}, "negative"),
        ({"orphans_older_than": datetime.now(UTC)}, "under one day"),
        ({"retain_last": 3}, "only limits an expiry"),
        ({"retain_last": 0, "expire": True}, "retain_last cannot be 0"),
        ({"expire_snapshot_ids": 1.5e18}, "whole numbers"),
        ({"expire_snapshot_ids": "1", "expire": False}, "while expire is false"),
    ],
)
def test_slips_that_would_erase_are_refused(options, cause):
    with pytest.raises(InvalidPolicyError, match=cause):
        Maintenance(**options)


def test_false_beats_inherited_ids_and_counts():
    shared = MaintenanceLayers().under(
        {"expire": True, "retain_last": 3, "expire_snapshot_ids": [1]}
    )

    assert shared.under({"expire": False}).resolved() is None


def test_expiry_up_to_a_moment_and_down_to_a_count(lake, history):
    ids = snapshot_ids(lake, history)
    moment = datetime.fromtimestamp(history.snapshots()[1].timestamp_ms / 1000, UTC)

    maintain(history, expire_older_than=moment)
    assert snapshot_ids(lake, history) == ids[1:]

    maintain(history, expire_older_than="0s", retain_last=3)
    assert snapshot_ids(lake, history) == ids[2:]


def test_retain_last_counts_across_a_snapshot_that_was_expired_by_id(lake, history):
    ids = snapshot_ids(lake, history)
    assert maintain(history, expire_snapshot_ids=[ids[3]]).expiry.named_ids == (ids[3],)

    maintain(history, expire_older_than="0 days", retain_last=3)

    assert snapshot_ids(lake, history) == [*ids[1:3], ids[4]]


def test_named_snapshots_alone_expire_unless_a_ref_needs_them(lake, history):
    ids = snapshot_ids(lake, history)
    history.manage_snapshots().create_tag(ids[0], "kept").commit()
    for held, holder in ((ids[0], "the tag 'kept'"), (ids[4], "the branch 'main'")):
        with lake.unchanged(history), pytest.raises(InvalidPolicyError, match=holder):
            maintain(history, expire_snapshot_ids=[ids[1], held], rewrite_manifests=True)

    report = maintain(history, expire_snapshot_ids=f"{ids[1]}, {ids[2]}, 7")

    assert snapshot_ids(lake, history) == [ids[0], *ids[3:]]
    assert "has no snapshot 7" in report.warnings[0]
    assert lake.ids(history) == list(range(15))


@pytest.mark.parametrize("version", [2, 3])
def test_a_schema_stays_while_a_delete_compares_its_dropped_column(tmp_path, version):
    def clean(**more):
        options = {"expire_older_than": "0s", "clean_expired_metadata": True}
        return maintain(table.load(), **options, **more).cleaned

    table = MergeOnRead(tmp_path, version)
    table.append()
    table.delete_keys({KEY: 0})
    table.set_columns()
    table.append(city="Rome")
    time.sleep(0.002)

    assert clean(dry_run=True) == (first := clean())
    assert (first.schema_ids, first.spec_ids) == ((), (0,))

    table.compact()
    time.sleep(0.002)

    assert clean().schema_ids == (0,)
    assert table.ids() == list(range(1, 8))
