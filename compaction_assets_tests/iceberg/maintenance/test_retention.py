"""Which snapshots and refs an expiry keeps."""

import pytest

from compaction_assets import InvalidPolicyError
from compaction_assets_tests.iceberg.maintenance.tables import DAY_MS


def flink(checkpoint, job="a", operator="sink"):
    return {
        "flink.job-id": job,
        "flink.operator-id": operator,
        "flink.max-committed-checkpoint-id": str(checkpoint),
    }


def spark(epoch, query="a"):
    return {"spark.sql.streaming.queryId": query, "spark.sql.streaming.epochId": str(epoch)}


def kafka(offset, group="a"):
    return {
        "kafka.connect.commit-id": f"commit-{offset}",
        f"kafka.connect.offsets.control-iceberg.{group}": f'{{"0":{offset}}}',
    }


def resumes_from(table, summary, branch="main") -> bool:
    """Look as the writers do: from the head, by parents, until one is missing."""
    metadata = table.metadata
    snapshot = metadata.snapshot_by_name(branch)
    while snapshot and not summary.items() <= snapshot.summary.additional_properties.items():
        snapshot = metadata.snapshot_by_id(snapshot.parent_snapshot_id)
    return snapshot is not None


def daily(table, days=8) -> list[int]:
    """Snapshots that are 0.5, 1.5, ... days old, newest first."""
    ids = table.overwrite(days)

    def backdate(document):
        for age, snapshot in enumerate(reversed(document["snapshots"])):
            snapshot["timestamp-ms"] -= int((age + 0.5) * DAY_MS)

    table.edit(backdate)
    return ids[::-1]


@pytest.mark.parametrize(
    ("properties", "ref", "age", "kept"),
    [
        ({}, {}, None, 5),
        ({}, {}, "2d", 2),
        ({}, {}, "0s", 1),
        ({"max-snapshot-age-ms": 3 * DAY_MS}, {}, None, 3),
        ({"max-snapshot-age-ms": 3 * DAY_MS}, {}, "1d", 1),
        ({"min-snapshots-to-keep": 4}, {}, "0s", 4),
        ({"min-snapshots-to-keep": 4}, {"min_snapshots_to_keep": 2}, "0s", 2),
        ({}, {"max_snapshot_age_ms": 6 * DAY_MS}, "0s", 6),
        ({}, {"max_snapshot_age_ms": 2 * DAY_MS}, "30d", 2),
        ({"max-ref-age-ms": 1}, {}, "0s", 1),
    ],
)
def test_ref_retention_beats_the_option_which_beats_the_table(table, properties, ref, age, kept):
    ids = daily(table, 7)
    table.configure({f"history.expire.{name}": str(value) for name, value in properties.items()})
    table.point("main", ids[0], "branch", **ref)
    before = table.metadata.refs

    report = table.maintain(expire=True, expire_older_than=age)

    assert set(table.snapshot_ids()) == set(ids[:kept])
    assert set(report.expiry.snapshot_ids) == set(ids[kept:])
    assert table.metadata.refs == before
    table.assert_tidy()


def test_tag_keeps_one_snapshot_and_a_branch_its_own_history(on_either_catalog):
    table = on_either_catalog
    ids = daily(table, 7)
    table.point("audit", ids[2], "branch", min_snapshots_to_keep=2)
    table.point("release", ids[5])

    table.maintain(expire_older_than="0s")

    assert set(table.snapshot_ids()) == {ids[0], ids[2], ids[3], ids[5]}
    table.assert_tidy()


def test_refs_past_their_age_go_with_their_files(on_either_catalog):
    table = on_either_catalog
    ids = daily(table, 5)
    table.configure({"history.expire.max-ref-age-ms": str(2 * DAY_MS)})
    table.point("young", ids[1])
    table.point("old-branch", ids[2], "branch", min_snapshots_to_keep=9)
    table.point("old-tag", ids[3])
    table.point("lasting", ids[4], max_ref_age_ms=9 * DAY_MS)

    report = table.maintain(expire_older_than="0s")

    assert sorted(report.expiry.refs) == ["old-branch", "old-tag"]
    assert set(table.metadata.refs) == {"main", "young", "lasting"}
    assert set(table.snapshot_ids()) == {ids[0], ids[1], ids[4]}
    table.assert_tidy()


def test_old_ref_goes_even_if_its_snapshot_stays(table):
    (head,) = daily(table, 1)
    table.point("old", head, max_ref_age_ms=1)

    report = table.maintain(expire=True)

    assert (list(report.expiry.refs), report.files_freed) == (["old"], 0)
    assert set(table.metadata.refs) == {"main"}


def test_snapshot_on_no_branch_stays_while_it_is_young(table):
    ids = daily(table, 4)
    table.point("main", ids[3], "branch")

    table.maintain(expire_older_than="2d")

    assert set(table.snapshot_ids()) == {ids[0], ids[1], ids[3]}
    table.assert_tidy()


@pytest.mark.parametrize("writer", [flink, spark, kafka])
def test_each_streaming_writer_still_finds_its_last_checkpoint(on_either_catalog, writer):
    table = on_either_catalog
    superseded = table.append(summary=writer(1, "a"))
    table.append(summary=writer(2, "a"))
    table.overwrite()
    table.append(summary=writer(7, "b"))
    table.overwrite()

    report = table.maintain(expire_older_than="0s")

    assert resumes_from(table, writer(2, "a"))
    assert resumes_from(table, writer(7, "b"))
    assert list(report.expiry.snapshot_ids) == [superseded]
    table.assert_tidy()


def test_checkpoints_are_kept_for_each_flink_operator_and_each_branch(table):
    table.append(summary=flink(1, operator="left"))
    table.point("side", table.append(summary=flink(1, operator="right")), "branch")
    table.append(summary=flink(2, operator="right"))
    table.append(summary=flink(3, operator="left"))
    table.overwrite(2, branch="side")

    table.maintain(expire_older_than="0s")

    assert resumes_from(table, flink(2, operator="right"))
    assert resumes_from(table, flink(1, operator="left"), "side")


@pytest.mark.parametrize(("days", "is_kept"), [(6, True), (8, False)])
def test_writer_is_retired_a_week_behind_the_newest_writer(table, days, is_kept):
    table.append(summary=flink(9, "redeployed"))
    table.wait(days)
    table.append(summary=flink(1, "running"))
    table.overwrite()
    table.wait(days=100)

    table.maintain(expire=True)

    assert resumes_from(table, flink(1, "running"))
    assert resumes_from(table, flink(9, "redeployed")) == is_kept


def test_checkpoints_can_be_given_up(table):
    table.append(summary=flink(1))
    last = table.overwrite(2)[-1]

    assert table.maintain(expire_older_than="0s").warnings
    table.maintain(expire_older_than="0s", keep_checkpoints=False)

    assert table.snapshot_ids() == [last]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("history.expire.max-snapshot-age-ms", "5d"),
        ("history.expire.max-snapshot-age-ms", "-1"),
        ("history.expire.min-snapshots-to-keep", "many"),
        ("history.expire.max-ref-age-ms", "-1"),
    ],
)
def test_bad_retention_property_is_named_and_nothing_goes(table, name, value):
    table.point("release", table.overwrite(2)[0])
    table.configure({name: value})

    with table.removing(), pytest.raises(InvalidPolicyError, match=name):
        table.maintain(expire=True)


def test_longest_ages_that_java_writes_keep_everything(table):
    table.point("release", daily(table, 7)[-1], max_ref_age_ms=2**63 - 1)
    table.configure(
        {f"history.expire.max-{of}-age-ms": str(2**63 - 1) for of in ("snapshot", "ref")}
    )

    with table.removing():
        table.maintain(expire=True)
