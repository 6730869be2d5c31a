"""`max_files_per_run`, `max_bytes_per_run`, `min_interval` and `max_wait` on one target."""

import time

import pytest
import time_machine

from compaction_assets import Policy, compact, maintain, plan
from compaction_assets_tests.directory.archive import Archive
from compaction_assets_tests.iceberg.deletes.tables import MergeOnRead
from compaction_assets_tests.kit import reference_reader
from compaction_assets_tests.kit.rival import Rival

HOUR = 3600


def test_the_best_group_goes_first(lake):
    table = lake.fragmented(["Lima"], rows=3000)
    lake.append_events(table, ["Oslo"], files=5)

    lima, oslo = plan(table, Policy(max_files_per_run=5)).partitions

    assert (len(lima.groups), len(oslo.groups), lima.deferred) == (0, 1, True)
    assert "leaves 5 of its files to a later run" in lima.reason


@pytest.mark.parametrize("limit", [{"max_files_per_run": 8}, {"max_bytes_per_run": 9000}])
@pytest.mark.parametrize("kind", ["table", "directory"])
def test_a_partition_larger_than_the_limit_is_done_over_several_runs(lake, tmp_path, kind, limit):
    if kind == "table":
        subject = lake.fragmented(files=30)
        read = lambda: lake.ids(subject)  # noqa: E731
    else:
        (archive := Archive(tmp_path / "logs")).add_many(30)
        subject, read = archive.path, archive.ids
    ids = read()

    reports = [compact(subject, Policy(**limit)) for _ in range(8)]

    for work in (report.work for report in reports):
        assert work.files_removed <= limit.get("max_files_per_run", 30)
        assert work.bytes_removed <= limit.get("max_bytes_per_run", 10**9)
    assert (reports[0].files_after > 1, reports[-1].work.groups, read()) == (True, 0, ids)
    assert reports[-1].files_after < 5


@pytest.mark.parametrize("version", [2, 3])
def test_deletes_hold_while_a_limit_leaves_files_out(tmp_path, version):
    table = MergeOnRead(tmp_path, version)
    for city in ("Oslo", "Rome"):
        table.append(files=9, city=city)
    for id in range(24):
        table.upsert(id, city="Oslo")
    table.delete(30, 40)
    ids = table.ids()

    for _ in range(12):
        assert not table.tidy(max_files_per_run=7).conflicts
        assert table.ids() == ids

    assert not plan(table.load()).groups


def test_deduplication_never_takes_part_of_a_partition(lake):
    policy = Policy(deduplicate_by="city", latest_by="id", max_files_per_run=4)

    with lake.unchanged(table := lake.fragmented()):
        assert "to a later run" in compact(table, policy).partitions[0].skipped


@pytest.mark.parametrize("kind", ["table", "directory"])
def test_min_interval_counts_from_the_last_compaction(lake, tmp_path, kind):
    archive, table = Archive(tmp_path / "logs"), lake.create()
    subject, policy = table if kind == "table" else archive.path, Policy(min_interval="1h")
    for expected in (1, 0):
        archive.add_many(6)
        lake.append_events(lake.load(table), files=6)
        assert compact(subject, policy).work.groups == expected

    [part] = plan(subject, policy).partitions

    assert (part.reason, part.quiet_at) == (
        "compacted within min_interval",
        pytest.approx(time.time() + HOUR, abs=60),
    )
    with time_machine.travel(time.time() + HOUR + 1):
        assert compact(subject, policy).work.groups == 1


@pytest.mark.parametrize("writer", ["appends", "deletes", "appends and expiry"])
def test_max_wait_keeps_a_busy_table_from_starving(lake, writer):
    policy, runs = Policy(quiet_period="2h", max_wait="6h", delete_file_threshold=3), []
    with time_machine.travel(time.time()) as clock:
        table = lake.fragmented(files=1, rows=500)
        compact(table, Policy(rewrite_all=True))
        rival = Rival(lake.catalog, table.name())
        for hour in range(16):
            if writer == "deletes":
                rival.delete_by_equality({1: hour})
            else:
                lake.append_events(lake.load(table))
            assert not plan(table, Policy(quiet_period="2h")).groups
            if "expiry" in writer:
                maintain(table, expire_older_than="330min")
            runs += [hour] * compact(table, policy).work.groups
            clock.shift(HOUR + 1)

    assert runs == [6, 13]
    assert len(reference_reader.ids(rival.head)) == (484 if writer == "deletes" else 548)
