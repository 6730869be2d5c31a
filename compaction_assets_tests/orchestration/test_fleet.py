"""Which of many tables get a run, and when."""

from pathlib import Path

import dagster as dg
import pytest

from compaction_assets import prepare
from compaction_assets.orchestration import partition_keys
from compaction_assets.orchestration.triggers import fleet, poller, sensors
from compaction_assets_tests.orchestration import fleets, test_sensors
from compaction_assets_tests.orchestration.fleets import (
    BAD,
    MILD,
    WORST,
    fragment,
    queue,
    scheduled_runs,
    start_runs,
    succeed,
    tables_of,
)
from compaction_assets_tests.orchestration.site import SCHEMA

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("large_tables")]

skip_ahead = test_sensors.skip_ahead

ROLES = "partition", "rewrite", "commit", "sweep"


def test_worst_tables_go_first_and_the_cap_holds_across_ticks(site):
    names = fragment(site, a=MILD, b=WORST, c=10_000, d=BAD)
    defs = site.definitions(tables=names, max_runs_in_flight=2)

    runs = start_runs(site, defs)

    assert list(runs) == ["db.b", "db.d"]
    waiting = site.tick(defs, "rewrite")
    assert not waiting.run_requests
    assert "db.a: waiting its turn, since max_runs_in_flight is 2" in waiting.skip_message
    site.instance.report_run_canceled(runs["db.d"])
    assert list(start_runs(site, defs)) == ["db.a"]
    assert not start_runs(site, defs)


def test_many_large_files_rank_below_a_few_tiny_ones(site):
    fragment(site, few=1)
    site.create("db.many", days=[1] * 4)
    table = site.catalog.load_table("db.many")
    (large,) = fragment(site, large=MILD)
    table.add_files(list(map(str, site.live_files(large))))
    defs = site.definitions(tables=["db.many", "db.few"], max_runs_in_flight=1)

    assert list(start_runs(site, defs)) == ["db.few"]


def test_backfill_runs_count_towards_the_cap_and_commit_runs_do_not(shared_site):
    site = shared_site
    names = fragment(site, a=WORST, b=BAD, c=MILD)
    defs = site.definitions(tables=names, max_runs_in_flight=2)
    queue(site, defs, *scheduled_runs(site, site.definitions(tables=["db.a"])), "backfill")
    commit = {"ops": {"commit": {"config": {"table": "db.c"}}}}
    queue(site, defs, dg.RunRequest(run_config=commit), "commit")

    assert list(start_runs(site, defs)) == ["db.b"]


def test_run_whose_machine_vanished_gives_up_its_slot_in_the_end(site, skip_ahead):
    defs = site.definitions(tables=fragment(site, a=WORST), max_runs_in_flight=1)
    start_runs(site, defs)

    skip_ahead(11 * 3600)
    assert not start_runs(site, defs)
    skip_ahead(3601)
    assert list(start_runs(site, defs)) == ["db.a"]


@pytest.mark.parametrize("restarts", [False, True])
def test_waiting_table_overtakes_one_that_a_stream_keeps_refilling(site, skip_ahead, restarts):
    arguments = {"tables": fragment(site, stream=WORST, calm=MILD), "max_runs_in_flight": 1}
    defs, turns = site.definitions(**arguments), []

    for _ in range(8):
        ((name, run),) = start_runs(site, defs).items()
        turns.append(name)
        succeed(site, run)
        skip_ahead(900)
        defs = site.definitions(**arguments) if restarts else defs

    # The stream's table is worse by a factor of between 16 and 32.
    assert turns.index("db.calm") in (3, 4)
    assert turns[turns.index("db.calm") + 1] == "db.stream"


def test_waiting_table_is_read_again_only_after_a_change(site):
    names = fragment(site, a=WORST, b=BAD)
    defs = site.definitions(fleets.STALLING, tables=names, max_runs_in_flight=1)
    (run,) = start_runs(site, defs).values()
    site.instance.report_run_canceled(run)
    fleets.reads.clear()

    assert list(start_runs(site, defs)) == ["db.b"]

    assert not [path for path in fleets.reads if "/b/" in path and path.endswith(".avro")]


def test_table_that_was_compacted_while_it_waited_gets_no_run(site):
    defs = site.definitions(tables=fragment(site, a=WORST, b=BAD, c=MILD), max_runs_in_flight=1)
    (run,) = start_runs(site, defs).values()
    site.catalog.load_table("db.b").delete()
    site.instance.report_run_canceled(run)

    assert list(start_runs(site, defs)) == ["db.c"]


def test_table_whose_runs_keep_failing_leaves_the_slot_to_others(site, skip_ahead):
    defs = site.definitions(tables=fragment(site, a=WORST, b=MILD), max_runs_in_flight=1)
    turns = ""

    for _ in range(10):
        ((name, run),) = start_runs(site, defs).items()
        turns += name[-1]
        site.instance.report_run_failed(run) if name == "db.a" else succeed(site, run)
        skip_ahead(20)

    # The delays are 30 s and 60 s, and then 120 s. Time that really passes can only shorten them.
    assert turns.startswith("ab")
    assert 2 <= turns.count("a") <= 4


def _drop(site, name):
    site.catalog.drop_table(name)


def _garble_metadata(site, name):
    Path(site.catalog.load_table(name).metadata_location).write_text("{")


def _garble_manifest(site, name):
    table = site.catalog.load_table(name)
    (manifest,) = table.current_snapshot().manifests(table.io)
    Path(manifest.manifest_path).write_bytes(b"Obj\1 and no more")


def _lose_manifest_list(site, name):
    Path(site.catalog.load_table(name).current_snapshot().manifest_list).unlink()


@pytest.mark.parametrize("damage", [_drop, _garble_metadata, _garble_manifest, _lose_manifest_list])
def test_broken_table_is_named_and_takes_no_slot(site, damage):
    defs = site.definitions(tables=fragment(site, a=WORST, b=MILD), max_runs_in_flight=1)
    damage(site, "db.a")

    said = site.tick(defs, "partition").skip_message

    assert said.startswith("db.a: ")
    assert "Unexpected" not in said
    assert site.instance.get_dynamic_partitions("compaction__test__db__b") == ["unpartitioned"]
    assert list(start_runs(site, defs)) == ["db.b"]


def test_table_that_breaks_while_it_waits_takes_no_slot(site):
    defs = site.definitions(tables=fragment(site, a=WORST, b=BAD, c=MILD), max_runs_in_flight=1)
    (run,) = start_runs(site, defs).values()
    _drop(site, "db.b")
    site.instance.report_run_canceled(run)

    assert list(start_runs(site, defs)) == ["db.c"]


def test_commit_sensor_looks_first_where_runs_were_and_elsewhere_in_turn(site, monkeypatch):
    monkeypatch.setattr(sensors, "_OTHER_TABLES", 1)
    defs = site.definitions(tables=fragment(site, a=MILD, b=BAD, c=WORST), max_runs_in_flight=1)
    site.follow(defs, "rewrite")
    prepare(site.catalog.load_table("db.b"))

    found = [sorted(tables_of(site.tick(defs, "commit").run_requests)) for _ in range(2)]

    assert found == [["db.c"], ["db.b", "db.c"]]


def test_runs_beyond_what_one_tick_may_request_are_left_to_the_next(site, monkeypatch):
    monkeypatch.setattr(fleet, "MAX_REQUESTS", 2)
    monkeypatch.setattr(sensors, "_COMMIT_RUNS", 2)
    monkeypatch.setattr(poller, "_AT_ONCE", 1)
    names = fragment(site, a=MILD, b=BAD, c=WORST)
    defs = site.definitions(tables=names)

    assert [list(start_runs(site, defs)) for _ in range(2)] == [["db.c", "db.b"], ["db.a"]]

    for name in names:
        prepare(site.catalog.load_table(name))
    committed = []
    for _ in range(2):
        requests = site.tick(defs, "commit").run_requests
        committed.append(tables_of(requests))
        for request in requests:
            queue(site, defs, request, "commit")
    assert [len(tables) for tables in committed] == [2, 1]
    assert sorted(committed[0] + committed[1]) == names


def test_partitions_keep_their_order_when_added_in_batches(site, monkeypatch):
    monkeypatch.setattr(partition_keys, "_KEYS_AT_ONCE", 2)
    site.create(days=(5, 3, 1, 2, 4))

    site.tick(site.definitions(), "partition")

    keys = site.instance.get_dynamic_partitions("compaction__test__db__events")
    assert keys == [f"day={day}" for day in range(1, 6)]


def test_pattern_that_matches_nothing_gives_idle_ticks(shared_site):
    site = shared_site
    site.catalog.create_namespace("db")
    defs = site.definitions(tables=["db.*"])

    results = [site.tick(defs, role) for role in ROLES for _ in range(2)]

    assert all(tick.skip_message.startswith("No") and not tick.run_requests for tick in results)
    assert not scheduled_runs(site, defs)


def test_schedule_queues_the_worst_first_a_broken_table_last_and_a_tidy_one_not(shared_site):
    site = shared_site
    names = fragment(site, broken=WORST, a=MILD, b=WORST, c=BAD)
    site.catalog.create_table("db.tidy", SCHEMA)
    _garble_manifest(site, "db.broken")
    defs = site.definitions(tables=[*names, "db.tidy"])

    requests = scheduled_runs(site, defs)

    assert tables_of(requests) == ["db.b", "db.c", "db.a", "db.broken"]
    assert site.instance.get_dynamic_partitions("compaction__test__db__a") == ["unpartitioned"]
    queue(site, defs, requests[1], "backfill")
    assert tables_of(scheduled_runs(site, defs)) == ["db.b", "db.a", "db.broken"]
