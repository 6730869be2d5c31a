"""Many tables under one limit: runs that they share, tables that come and go, windows, budgets."""

import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from compaction_assets import compact
from compaction_assets.lake import history
from compaction_assets.lake.results import LakeRun, TableRun
from compaction_assets.orchestration.steps import rewrite_step
from compaction_assets_tests.orchestration import test_sensors
from compaction_assets_tests.orchestration.fleets import (
    fragment,
    queue,
    scheduled_runs,
    tables_in,
    tables_of,
)
from compaction_assets_tests.orchestration.site import TABLE, error_of

skip_ahead = test_sensors.skip_ahead

SIX = dict.fromkeys("abcdef", 1)


def file_counts(site, names) -> list[int]:
    return [len(site.live_files(name)) for name in names]


@pytest.mark.slow
def test_small_tables_share_the_sensors_runs_and_a_broken_one_goes_alone(site, skip_ahead):
    names = fragment(site, **SIX)
    site.live_files("db.c")[0].write_text("cut off")
    defs = site.definitions(tables=names, max_runs_in_flight=1)

    assert "1 table failed. The work on the others stays.\ndb.c: " in error_of(
        site.follow(defs, "rewrite")
    )
    (commit,) = site.tick(defs, "commit").run_requests
    assert site.launch(defs, "commit", commit).success

    assert file_counts(site, names) == [1, 1, 5, 1, 1, 1]
    assert all(len(site.compactions(name)) == (name != "db.c") for name in names)
    late = fragment(site, x=1, y=1)
    skip_ahead(600)
    defs = site.definitions(tables=[*names, *late], max_runs_in_flight=2)
    lots = [sorted(tables_in(each)) for each in site.tick(defs, "rewrite").run_requests]
    assert sorted(lots) == [["db.c"], late]


@pytest.mark.slow
def test_schedules_fit_every_table_into_the_room_that_the_limit_leaves(shared_site, large_tables):
    site = shared_site
    names = fragment(site, **SIX)
    ids = [site.ids(name) for name in names]
    site.catalog.load_table("db.b").transaction().set_properties(
        {"compaction.target_file_size": "huge"}
    ).commit_transaction()
    defs = site.definitions(tables=names, max_runs_in_flight=3, maintenance={"expire": True})
    other = queue(site, defs, site.tick(defs, "rewrite").run_requests[0])

    requests = scheduled_runs(site, defs)

    assert len(requests) == 2
    assert sorted([*tables_of(requests), *tables_in(other)]) == names
    results = [site.launch(defs, "backfill", request) for request in requests]
    (failed,) = [result for result in results if not result.success]
    assert "compaction.target_file_size" in error_of(failed)
    assert file_counts(site, names) == [5 if n in ("db.b", *tables_in(other)) else 1 for n in names]
    assert [site.ids(name) for name in names] == ids
    maintenance = scheduled_runs(site, defs, "maintenance")
    assert (len(maintenance), sorted(tables_of(maintenance))) == (2, names)
    for request in maintenance:
        queue(site, defs, request, "maintain")
    assert not scheduled_runs(site, defs)
    assert not site.tick(defs, "rewrite").run_requests


def test_sensor_leaves_a_run_to_each_schedule(shared_site, large_tables):
    site, crons = shared_site, dict.fromkeys(("cron_schedule", "maintenance_schedule"), "0 3 * * *")
    names = fragment(site, a=1, b=1, c=1)
    defs = site.definitions(
        tables=names, max_runs_in_flight=3, maintenance={"expire": True}, **crons
    )

    (rewrite,) = site.tick(defs, "rewrite").run_requests
    queue(site, defs, rewrite)
    (backfill,) = scheduled_runs(site, defs)
    queue(site, defs, backfill, "backfill")

    assert len(scheduled_runs(site, defs, "maintenance")) == 1


def test_new_table_is_compacted_and_maintained_before_it_has_assets(shared_site):
    site = shared_site
    site.catalog.create_namespace("db")
    defs = site.definitions(tables=["db.*"], maintenance={"expire_older_than": "0s"})
    ids, inputs = site.create(), site.live_files()

    assert site.follow(defs, "rewrite").success
    assert site.follow(defs, "commit").success
    (request,) = scheduled_runs(site, defs, "maintenance")
    assert site.launch(defs, "maintain", request).success

    assert (site.files_by_day(), site.ids()) == ({1: 1, 2: 1, 3: 1}, ids)
    assert not any(path.exists() for path in inputs)


@pytest.mark.parametrize("listed_as", [TABLE, "db.*"])
@pytest.mark.slow
def test_dropped_table_gets_no_run_and_fails_none_that_was_queued(shared_site, listed_as):
    site = shared_site
    site.create(), site.create("kept.events", days=())
    defs = site.definitions(tables=[listed_as, "kept.events"], maintenance={"expire": True})
    (rewrite,), (backfill,) = site.tick(defs, "rewrite").run_requests, scheduled_runs(site, defs)

    site.catalog.drop_table(TABLE)

    assert site.launch(defs, "rewrite", rewrite).success
    assert site.launch(defs, "backfill", backfill).success
    assert not site.tick(defs, "rewrite").run_requests
    assert not scheduled_runs(site, defs)
    for request in scheduled_runs(site, defs, "maintenance"):
        assert site.launch(defs, "maintain", request).success


@pytest.mark.parametrize(
    "protection",
    [
        {"tables": {"db.*": None, "arch.*": None, "db.audit": {"maintenance": False}}},
        {"tables": {"db.*": None, "arch.*": None, "db.audit": {"enabled": False}}},
        {"tables": {"db.*": None, "arch.*": None, "db.aud*": {"maintenance": False}}},
        {"tables": ["db.*", "arch.*"], "exclude": ["db.audit"]},
    ],
)
@pytest.mark.slow
def test_protected_table_that_is_renamed_is_not_erased_under_a_pattern(shared_site, protection):
    site = shared_site
    site.create("db.audit", days=[1])
    inputs = site.live_files("db.audit")
    compact(site.catalog.load_table("db.audit"))
    site.catalog.create_namespace("arch")
    defs = site.definitions(maintenance={"expire_older_than": "0s"}, **protection)

    site.catalog.rename_table("db.audit", "arch.log")

    by_hand = dg.RunRequest(run_config={"ops": {"maintain": {"config": {"table": "arch.log"}}}})
    for request in (*scheduled_runs(site, defs, "maintenance"), by_hand):
        site.launch(defs, "maintain", request)
    assert all(path.exists() for path in inputs)


@pytest.mark.slow
def test_limit_on_files_holds_for_all_the_runs_of_a_tick_together(shared_site):
    site = shared_site
    names = fragment(site, a=2000, b=1, c=2, d=3000)
    defs = site.definitions(tables=names, policy={"max_files_per_run": 10})

    for request in scheduled_runs(site, defs):
        assert site.launch(defs, "backfill", request).success

    assert file_counts(site, names) == [5, 1, 1, 5]


@pytest.mark.parametrize("is_by_hand", [False, True])
@pytest.mark.slow
def test_no_group_begins_after_the_window_has_closed(
    shared_site, monkeypatch, skip_ahead, is_by_hand
):
    site, ids = shared_site, shared_site.create()
    opens, closes = (datetime.fromtimestamp(time.time(), UTC) + timedelta(hours=n) for n in (-1, 2))
    defs = site.definitions(window=f"{opens:%H}:00-{closes:%H}:00")
    (request,), progress = scheduled_runs(site, defs), rewrite_step.metadata.progress
    monkeypatch.setattr(
        rewrite_step.metadata, "progress", lambda *group: skip_ahead(3 * 3600) or progress(*group)
    )

    by_hand = dg.RunRequest(run_config=request.run_config)
    assert site.launch(defs, "backfill", by_hand if is_by_hand else request).success

    assert site.files_by_day() == ({1: 1, 2: 1, 3: 1} if is_by_hand else {1: 1, 2: 5, 3: 5})
    assert (site.ids(), site.records()) == (ids, [])


def test_history_table_gets_a_row_for_each_table_of_a_run(shared_site):
    site = shared_site
    names = fragment(site, a=1, b=1)
    defs = site.definitions(tables=names, max_runs_in_flight=1, history_table="ops.history")

    result = site.launch(defs, "backfill", *scheduled_runs(site, defs))

    rows = site.catalog.load_table("ops.history").scan().to_arrow().sort_by("table_name")
    shown = rows.select(["run_id", "table_name", "status", "files_removed", "files_added"])
    assert [[*row.values()] for row in shown.to_pylist()] == [
        [result.run_id, name, "done", 5, 1] for name in names
    ]


@pytest.mark.parametrize(("kept", "snapshots"), [("1", 1), ("9", 3), (None, 3)])
def test_history_table_expires_its_snapshots_by_its_own_properties(site, kept, snapshots):
    run = LakeRun(run_id="a", started_at=time.time(), dry_run=False, tables=(TableRun(table="t"),))
    history.record(site.catalog, "ops.history", run)
    key = "history.expire.min-snapshots-to-keep"
    with site.catalog.load_table("ops.history").transaction() as change:
        change.set_properties({"history.expire.max-snapshot-age-ms": "1"})
        change.set_properties({key: kept}) if kept else change.remove_properties(key)

    for _ in range(2):
        history.record(site.catalog, "ops.history", run)

    table = site.catalog.load_table("ops.history")
    assert (len(table.snapshots()), len(table.scan().to_arrow())) == (snapshots, 3)
