"""Dagster's ops and the thread pool share one driver, so they commit and fail alike."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest

from compaction_assets.orchestration import backoff
from compaction_assets.orchestration.triggers import sensors
from compaction_assets.pipeline import rewriting
from compaction_assets_tests.orchestration.site import COMPACTED, REWRITTEN, TABLE, Site

pytestmark = pytest.mark.slow


def cut_off_a_file_of(site, day):
    path = next(path for path in site.live_files() if f"day={day}" in str(path))
    sound = path.read_bytes()
    path.write_bytes(sound[:-20])
    return lambda: path.write_bytes(sound)


def backfill(site, defs):
    ops = {op: {"config": {"table": TABLE}} for op in ("plan", "commit")}
    return site.launch(defs, "backfill", dg.RunRequest(run_config={"ops": ops}))


def error_of(result):
    [event] = result.get_step_failure_events()
    return event.step_failure_data.error.message


@pytest.mark.parametrize("at_once", [1, 2, 4])
@pytest.mark.parametrize(
    ("options", "snapshots"),
    [
        ({"max_commits": 3}, 1),
        ({"partial_progress": True, "max_commits": 0}, 1),
        ({"partial_progress": True, "max_commits": 3}, 3),
        ({"partial_progress": True}, 4),
    ],
)
def test_max_commits_sets_the_number_of_snapshots(site, options, snapshots, at_once):
    ids = site.create(days=(1, 2, 3, 4))
    policy = options | {"max_concurrent_groups": at_once, "memory_budget": "4GiB"}

    assert backfill(site, site.definitions(policy=policy)).success

    assert len(site.compactions()) == snapshots
    assert (site.ids(), len(site.outputs()), site.records()) == (ids, 4, [])


@pytest.mark.parametrize("max_commits", [1, 3])
@pytest.mark.parametrize("way", ["job", "assets"])
def test_run_commits_the_rest_and_then_fails_naming_the_group(site, way, max_commits):
    ids = site.create()
    restore = cut_off_a_file_of(site, 2)
    defs = site.definitions(policy={"partial_progress": True, "max_commits": max_commits})

    result = backfill(site, defs) if way == "job" else site.materialize(defs, "day=1", "day=3")

    assert "A file group in day=2 of db.events failed" in error_of(result)
    assert site.shown(COMPACTED).keys() == {"day=1", "day=3"}
    restore()
    assert (site.ids(), site.files_by_day(), site.records()) == (ids, {1: 1, 2: 5, 3: 1}, [])
    assert len(site.outputs()) == 2


def test_run_that_only_rewrites_fails_but_leaves_the_rest_staged(site):
    site.create()
    restore = cut_off_a_file_of(site, 1)
    defs = site.definitions(policy={"partial_progress": True})

    result = site.materialize(defs, "day=1", "day=3", assets=[REWRITTEN])

    assert "in day=1" in error_of(result)
    assert site.shown(REWRITTEN).keys() == {"day=2", "day=3"}
    assert site.follow(defs, "commit").success
    restore()
    assert site.files_by_day() == {1: 5, 2: 1, 3: 1}


def test_sensors_compact_around_a_broken_file_in_one_snapshot(site):
    site.create()
    restore = cut_off_a_file_of(site, 1)
    defs = site.definitions()

    assert not site.follow(defs, "rewrite").success
    assert site.follow(defs, "commit").success

    restore()
    assert (site.files_by_day(), len(site.compactions())) == ({1: 5, 2: 1, 3: 1}, 1)


def test_schedule_compacts_around_a_broken_file(shared_site):
    site = shared_site
    site.create()
    restore = cut_off_a_file_of(site, 3)
    defs = site.definitions()
    schedule = defs.resolve_schedule_def("backfill_schedule__test__compaction")
    with dg.build_schedule_context(site.instance) as context:
        [request] = schedule.evaluate_tick(context).run_requests

    assert "in day=3" in error_of(site.launch(defs, "backfill", request))

    restore()
    assert site.files_by_day() == {1: 1, 2: 1, 3: 5}


def test_sensors_find_nothing_to_do_under_a_budget_too_small_to_rewrite(site):
    site.create()
    assert backfill(site, site.definitions()).success

    tick = site.tick(site.definitions(policy={"memory_budget": "10MiB"}), "rewrite")

    assert tick.skip_message == "Nothing needs rewriting."


def backing_off(site):
    return set(backoff.failures(site.instance, SimpleNamespace(compacted=COMPACTED)).retry_at)


def both_assets():
    folder = Path(os.environ["SITE"])
    defs = Site(folder, None).definitions(policy={"partial_progress": True})
    job = dg.define_asset_job("both", [REWRITTEN, COMPACTED], executor_def=dg.in_process_executor)
    return dg.Definitions.merge(defs, dg.Definitions(jobs=[job])).resolve_job_def("both")


def test_run_executed_again_from_its_failure_still_fails(shared_site, monkeypatch):
    site = shared_site
    site.create()
    cut_off_a_file_of(site, 2)
    site.tick(site.definitions(), "partition")
    monkeypatch.setenv("SITE", str(site.folder))
    ends = {"start": "day=1", "end": "day=3"}
    tags = {f"dagster/asset_partition_range_{end}": key for end, key in ends.items()}
    run = partial(dg.execute_job, dg.reconstructable(both_assets), site.instance, tags=tags)

    with run() as first:
        again = dg.ReexecutionOptions.from_failure(first.run_id, site.instance)
    with run(reexecution_options=again) as second:
        assert "in day=2" in error_of(second)

    assert "day=2" not in site.shown(COMPACTED)
    assert site.shown(REWRITTEN)["day=2"]["summary"].startswith("failed: Cannot use")
    assert backing_off(site) == {"day=2"}


def test_long_run_reports_what_the_commit_sensor_did_with_its_batches(shared_site, monkeypatch):
    site = shared_site
    ids = site.create()
    defs = site.definitions(policy={"partial_progress": True, "max_concurrent_groups": 1})
    rewrite_group = rewriting.rewrite_group

    def conflict_and_commit():
        site.catalog.load_table(TABLE).delete("id = 0")
        site.follow(defs, "commit")

    def interrupted(target, policy, rewrite_id, group, *rest):
        if group.partition == "day=3":
            with ThreadPoolExecutor() as other_run:
                other_run.submit(conflict_and_commit).result()
        return rewrite_group(target, policy, rewrite_id, group, *rest)

    monkeypatch.setattr(sensors, "_HEAD_START_SECONDS", 0)
    monkeypatch.setattr(rewriting, "rewrite_group", interrupted)

    result = site.materialize(defs, "day=1", "day=3")

    assert "The rewrite of day=1 in db.events was dropped" in error_of(result)
    assert site.shown(COMPACTED).keys() == {"day=2", "day=3"}
    assert "another run has just committed it" in site.shown(COMPACTED)["day=2"]["summary"]
    assert (site.ids(), backing_off(site)) == (ids[1:], {"day=1"})


def test_nothing_is_marked_when_every_group_fails(site):
    site.create(days=(1,))
    cut_off_a_file_of(site, 1)

    result = site.materialize(site.definitions(policy={"partial_progress": True}), "day=1")

    assert (result.success, site.shown(REWRITTEN), site.shown(COMPACTED)) == (False, {}, {})


def test_partition_backs_off_when_one_of_its_groups_fails(site):
    site.create(days=(1, 1))
    cut_off_a_file_of(site, 1)
    defs = site.definitions(policy={"partial_progress": True, "max_group_size": 4000})

    assert not site.materialize(defs, "day=1").success

    assert (len(site.compactions()), backing_off(site)) == (1, {"day=1"})


def test_users_asset_named_commit_hides_no_failure(site):
    site.create()
    cut_off_a_file_of(site, 1)
    commit = dg.asset(name="commit")(lambda: None)
    ours = site.definitions(policy={"partial_progress": True})
    defs = dg.Definitions.merge(ours, dg.Definitions(assets=[commit]))

    result = site.materialize(defs, "day=1", "day=3", assets=[REWRITTEN, commit.key])

    assert "in day=1" in error_of(result)
