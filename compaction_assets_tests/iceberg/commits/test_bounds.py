"""What a commit may read, write and hold, counted through a wrapped FileIO."""

import threading
import tracemalloc
from collections import Counter

import pytest
from pyiceberg.table.update import UpgradeFormatVersionUpdate

from compaction_assets import Policy, compact, plan, storage
from compaction_assets.iceberg.manifests import entries
from compaction_assets_tests.iceberg.commits.race import Race
from compaction_assets_tests.kit import avro_files
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.manifests import added


def holding_inputs(race):
    inputs = {file.location for file in race.inputs}
    rows = race.rival.manifests()
    return {r["manifest_path"] for r in rows if inputs & {f.location for _, f in reader.entries(r)}}


def newest_manifest(race):
    return race.rival.manifests()[0]["manifest_path"]


def test_plan_and_commit_read_each_manifest_once_and_those_with_inputs_twice(lake):
    race = Race(lake, [["Oslo", "Rome"], ["Oslo"], ["Bern"], ["Wien"]])
    everything, touched = race.listed(), holding_inputs(race)

    report = compact(race.table, Policy(min_input_files=2))

    assert race.manifests("open") == Counter(everything) + Counter(touched)
    assert list(race.lists("open").values()) == [2]
    assert (report.commit.manifests_read, report.commit.manifests_reused) == (2, 2)
    assert report.commit.manifests_written == race.manifests("create").total() == 2


def test_commit_elsewhere_reads_one_list_and_only_new_manifests_and_those_with_inputs(race):
    race.rival.add(race.files.equality_deletes("Rome", [2]))
    race.prepare()
    touched = holding_inputs(race)
    race.append()
    new, head = newest_manifest(race), race.rival.head
    race.requests.clear()

    report = race.commit_elsewhere()

    assert race.manifests("open") == Counter([*touched, new])
    assert race.lists("open") == {head.manifest_list: 1}
    assert not race.data_files("open")
    assert (report.commit.attempts, report.commit.manifests_read) == (1, 4)


def test_planning_one_partition_skips_manifests_by_their_summaries(lake):
    race = Race(lake, [["Oslo"], ["Bern"], ["Oslo", "Rome"], ["Rome", "Wien"]])
    touched = holding_inputs(race)
    race.rival.add(race.files.equality_deletes("Wien", [2]))

    plan(race.table, Policy(where="city = 'Oslo'"))

    assert race.manifests("open") == Counter(touched)


@pytest.mark.parametrize("version", [1, 2])
def test_retry_after_appends_reads_one_list_and_the_new_manifests_and_writes_one_list(
    lake, version
):
    race = Race(lake, version=version)
    race.prepare()
    new = []

    def append_twice():
        for _ in range(2):
            race.append()
            new.append(newest_manifest(race))

    race.overtake(race.append, append_twice)
    race.catalog.after = lambda _: new.append(list(race.requests))
    loads = Counter()
    race.catalog.load_table = lambda name: (
        loads.update([race.catalog.attempts]) or lake.catalog.load_table(name)
    )

    report = race.staged.commit()

    *appended, requests = new
    ours = race.rival.head
    parent = race.rival.table.snapshot_by_id(ours.parent_snapshot_id)
    assert Counter(requests) == Counter(
        [
            *(("open", path) for path in (parent.manifest_list, *appended)),
            *((verb, ours.manifest_list) for verb in ("create", "write", "close")),
        ]
    )
    assert loads == {0: 1, 1: 1, 2: 1}
    assert (report.commit.attempts, report.commit.manifests_written) == (3, 2)
    assert report.commit.left_fast_path == ()
    assert race.orphans() == set()


def test_retry_does_not_count_a_version_1_manifest_again(lake):
    race = Race(lake, version=1)
    rows = race.rival.manifests()
    uncounted = dict.fromkeys(avro_files.COUNTS)
    race.rival.commit_list([row | uncounted for row in rows])
    race.rival.change(UpgradeFormatVersionUpdate(format_version=2))
    race.prepare()
    race.overtake(lambda: other_branch_commits(race))

    race.staged.commit()

    assert not race.manifests("open")
    assert race.catalog.attempts == 2
    assert race.rival.manifests()[-1].items() >= rows[0].items()


def other_branch_commits(race):
    race.rival.branch = "other"
    race.append()
    race.rival.branch = "main"


def test_retry_after_a_manifest_rewrite_keeps_the_manifest_of_outputs(race):
    race.prepare()
    race.overtake(race.rival.rewrite_manifests)

    race.staged.commit()

    assert race.manifests("create").total() == 1
    assert len(race.manifests("open")) == 1
    assert race.orphans() == set()


def test_retry_redoes_only_the_survivor_manifest_whose_source_changed(lake):
    race = Race(
        lake,
        [["Oslo"] + ["Rome"] * 2] * 3,
        properties={"commit.manifest.target-size-bytes": "1"},
    )
    # A writer's size shows only once a block is full, so each source is given a block's worth.
    padded = {"a_field_of_the_future": "x" * 70_000}
    rows = [
        race.rival.manifest([added(file, data_file=file.data_file | padded) for file in files])
        for files in map(reader.files_in, race.rival.manifests())
    ]
    race.rival.commit_list(rows)
    race.prepare()
    race.overtake(lambda: race.rival.replace({race.bystanders[0].location}))

    report = race.staged.commit()

    assert race.manifests("create").total() == len(race.manifests("open")) == 1
    assert report.commit.manifests_written == 1 + 3 + 1


def test_retries_do_not_read_a_partition_wide_position_delete_again(race):
    race.prepare()
    race.rival.add(delete := race.files.position_deletes("Oslo", "file:///gone.parquet"))
    race.overtake(race.append, race.append)

    assert race.staged.commit().commit.attempts == 3

    # Once for its positions, and once to learn whether it may be dropped.
    assert race.io.opens[delete.location] == 2
    assert delete.location not in race.data_files("open")


def test_untouched_manifests_are_carried_over_with_every_field(race):
    race.rival.add(race.files.equality_deletes("Rome", [2]))
    touched = holding_inputs(race)
    untouched = [row for row in race.rival.manifests() if row["manifest_path"] not in touched]

    race.prepare().commit()

    assert [row | {"key_metadata": None} for row in untouched] == race.rival.manifests()[2:]


def test_emptied_manifests_do_not_pile_up(lake):
    race = Race(lake, [["Oslo"], ["Oslo"]])
    lengths = []
    for _ in range(4):
        race.append()
        race.prepare(rewrite_all=True).commit()
        lengths.append(len(race.listed()))

    # One manifest of outputs, and one of removed entries for each writer's Avro schema.
    assert lengths == [2, 3, 3, 3]


def test_manifests_are_read_concurrently_within_the_bound(lake):
    limit = storage.MAX_CONCURRENT_REQUESTS
    race = Race(lake, [["Oslo"]] * (2 * limit))
    touched = holding_inputs(race)
    # Each read waits until a full wave of them is under way.
    wave = threading.Barrier(limit, timeout=20)
    race.io.hooks.append(lambda verb, path: verb == "open" and path in touched and wave.wait())

    race.prepare()
    while_planning, race.io.peak_concurrency = race.io.peak_concurrency, 0
    race.staged.commit()

    assert while_planning == race.io.peak_concurrency == limit


def test_fewer_large_manifests_are_read_at_once(lake, monkeypatch):
    race = Race(lake, [["Oslo"]] * 12)
    race.prepare()
    largest = max(row["manifest_length"] for row in race.rival.manifests())
    monkeypatch.setattr(entries, "_MAX_BYTES_IN_FLIGHT", 3 * largest)
    pause = threading.Event()
    race.io.hooks.append(lambda verb, path: path.endswith("-m0.avro") and pause.wait(0.01))
    race.io.peak_concurrency = 0

    race.staged.commit()

    assert race.io.peak_concurrency <= 3


def test_commit_keeps_nothing_of_the_entries_that_it_reads_past(race):
    def peak_bytes(manifests):
        race.append()
        race.prepare(rewrite_all=True)
        kept = race.rival.manifests()
        strangers = [
            added(race.bystanders[0].as_new(file_path=f"file:///{number}.parquet"))
            for number in range(500)
        ]
        crowded = race.rival.manifest(strangers)
        copies = [crowded | {"added_snapshot_id": number} for number in range(1, manifests + 1)]
        race.rival.commit_list([*copies, *kept])
        tracemalloc.start()
        try:
            assert race.staged.commit().commit.manifests_read > manifests
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few, many = peak_bytes(2), peak_bytes(20)

    # An entry that is kept takes over 200 bytes.
    assert many - few < 50 * 500 * (20 - 2)
