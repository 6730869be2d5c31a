import time

import dagster as dg
import pytest

from compaction_assets import Policy
from compaction_assets.api import open_compaction
from compaction_assets.model import Owner
from compaction_assets.orchestration.triggers import poller
from compaction_assets_tests.orchestration import file_ios
from compaction_assets_tests.orchestration.fleets import fragment, tick_until
from compaction_assets_tests.orchestration.site import COMPACTED, REWRITTEN, SCHEMA, TABLE


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return skip


def requested(tick) -> dict[str, list[str]]:
    configs = (request.run_config["ops"]["plan"]["config"] for request in tick.run_requests)
    return {config["table"]: config.get("partitions") for config in configs}


def rewrite_of(*keys: str) -> dg.RunRequest:
    config = {"table": TABLE, "partitions": list(keys)}
    return dg.RunRequest(run_config={"ops": {"plan": {"config": config}}})


def test_new_partitions_are_discovered_in_order(site):
    site.create(days=(3, 1))
    defs = site.definitions()
    site.tick(defs, "partition")
    site.append(days=(4, 1))
    site.tick(defs, "partition")

    keys = site.instance.get_dynamic_partitions("compaction__test__db__events")
    assert keys == ["day=1", "day=3", "day=4"]


def test_table_that_was_never_written_has_no_partitions_and_needs_no_run(site):
    site.catalog.create_namespace("db")
    site.catalog.create_table(TABLE, SCHEMA)
    defs = site.definitions()

    assert site.tick(defs, "partition").skip_message == "No new partitions."
    assert site.tick(defs, "rewrite").skip_message == "Nothing needs rewriting."
    assert site.launch(defs, "rewrite", rewrite_of()).success


def test_sensors_compact_a_table_and_then_read_no_manifest_until_it_changes(site):
    ids = site.create()
    defs = site.definitions(file_ios.use(file_ios.Counting), policy={"rewrite_all": True})
    roles = "partition", "rewrite", "commit", "sweep"

    assert site.follow(defs, "rewrite").success
    assert not site.tick(defs, "rewrite").run_requests
    commit = site.follow(defs, "commit")

    assert site.files_by_day() == {1: 1, 2: 1, 3: 1}
    assert site.ids() == ids
    assert (
        site.shown(REWRITTEN).keys() == site.shown(COMPACTED).keys() == {"day=1", "day=2", "day=3"}
    )
    assert [check.passed for check in commit.get_asset_check_evaluations()] == [True, True]

    assert not any(site.tick(defs, role).run_requests for role in roles)
    file_ios.reads.clear()
    assert not any(site.tick(defs, role).run_requests for role in roles)
    assert [path.endswith(".metadata.json") for path in file_ios.reads] == [True] * len(roles)

    site.append(days=[2])
    assert requested(site.tick(defs, "rewrite")) == {TABLE: ["day=2"]}


def test_one_commit_takes_many_runs_and_a_conflict_holds_back_no_other(site):
    ids = site.create(days=(1, 1, 2, 3))
    defs = site.definitions()
    for key in "day=1", "day=2", "day=3":
        site.launch(defs, "rewrite", rewrite_of(key))
    site.catalog.load_table(TABLE).delete("id < 2")

    assert site.follow(defs, "commit").success

    assert len(site.compactions()) == 1
    assert site.files_by_day() == {1: 9, 2: 1, 3: 1}
    assert site.ids() == ids[2:]
    assert (len(site.outputs()), site.records()) == (2, [])
    shown = site.shown(COMPACTED)
    assert shown.keys() == {"day=2", "day=3"}
    assert "existing files were removed" in shown["day=2"]["left_fast_path"]
    (setback,) = site.instance.fetch_observations(COMPACTED, limit=9).records
    assert setback.partition_key == "day=1"
    assert "input-0.parquet" in setback.asset_observation.metadata["conflict"].value


def test_conflicting_partition_is_requested_again_after_a_delay_that_doubles(site, skip_ahead):
    ids = site.create(days=(1, 1))
    defs = site.definitions()
    (request,) = site.tick(defs, "rewrite").run_requests

    for deleted, delay in (2, 30), (4, 60):
        site.launch(defs, "rewrite", request)
        site.catalog.load_table(TABLE).delete(f"id < {deleted}")
        site.follow(defs, "commit")
        skip_ahead(delay - 15)
        assert "waiting for another try: 1" in site.tick(defs, "rewrite").skip_message
        skip_ahead(16)
        (request,) = site.tick(defs, "rewrite").run_requests

    site.launch(defs, "rewrite", request)
    site.follow(defs, "commit")
    assert site.files_by_day() == {1: 1}
    assert site.ids() == ids[4:]


def test_commit_that_loses_a_race_to_an_append_shows_what_it_cost(site):
    ids = site.create(days=[1])
    site.follow(site.definitions(), "rewrite")
    file_ios.interruptions.append(lambda: ids.extend(site.append(days=[2])))

    site.follow(site.definitions(file_ios.use(file_ios.Overtaken)), "commit")

    assert site.ids() == ids
    shown = site.shown(COMPACTED)["day=1"]
    assert shown["commit_attempts"] == 2
    # Read: the inputs' manifest and the append's. Written: one for removals, one for additions.
    assert [shown[f"manifests_{what}"] for what in ("read", "written", "reused")] == [2, 2, 1]
    assert "left_fast_path" not in shown


def test_conflict_spares_the_other_partitions_of_a_sensors_run(site):
    site.create()
    defs = site.definitions()
    site.follow(defs, "rewrite")
    site.catalog.load_table(TABLE).delete("id < 2")

    site.follow(defs, "commit")

    assert site.files_by_day() == {1: 4, 2: 1, 3: 1}


def test_failing_run_backs_off_and_its_broken_partition_spoils_no_other_again(site, skip_ahead):
    site.create()
    site.live_files()[0].unlink()
    defs = site.definitions(policy={"partial_progress": False})

    assert not site.follow(defs, "rewrite").success

    assert "next try in" in site.tick(defs, "rewrite").skip_message
    skip_ahead(31)
    assert requested(site.tick(defs, "rewrite")) == {TABLE: ["day=2", "day=3"]}
    skip_ahead(300)
    assert site.follow(defs, "rewrite").success
    assert site.shown(REWRITTEN).keys() == {"day=2", "day=3"}
    site.append(days=[4])
    assert requested(site.tick(defs, "rewrite")) == {TABLE: ["day=1"]}


def test_failed_commit_is_requested_again_under_a_new_key(site, skip_ahead):
    site.create()
    defs = site.definitions()
    site.follow(defs, "rewrite")
    (first,) = site.tick(defs, "commit").run_requests
    unreachable = site.definitions({"uri": f"sqlite:///{site.folder}/missing/catalog.db"})

    assert not site.launch(unreachable, "commit", first).success

    assert not site.tick(defs, "commit").run_requests
    skip_ahead(31)
    (second,) = site.tick(defs, "commit").run_requests
    assert second.run_key != first.run_key


def test_no_second_run_is_requested_while_one_is_unfinished(site):
    site.create()
    defs = site.definitions()
    (request,) = site.tick(defs, "rewrite").run_requests
    job = defs.resolve_job_def("rewrite__test__compaction")
    site.instance.create_run_for_job(job, run_config=request.run_config, tags=request.tags)

    assert "under way" in site.tick(defs, "rewrite").skip_message


def test_partition_is_requested_when_its_quiet_period_ends(site, skip_ahead):
    site.create(days=[1])
    defs = site.definitions(policy={"quiet_period": "1h"})

    for _ in range(2):
        tick = site.tick(defs, "rewrite")
        assert not tick.run_requests
        assert tick.skip_message.startswith(f"{TABLE}: waiting until 20")
        assert "quiet_period" in tick.skip_message
    skip_ahead(3601)
    assert requested(site.tick(defs, "rewrite")) == {TABLE: ["day=1"]}


def test_missing_table_and_corrupt_record_block_nothing(site):
    site.create(days=[1])
    staging = site.live_files()[0].parents[2] / "_compaction"
    staging.mkdir()
    (staging / f"{'0' * 32}.staged.json").write_text("{")
    defs = site.definitions(tables=["db.missing", TABLE])

    assert site.follow(defs, "rewrite").success
    assert site.follow(defs, "commit").success

    assert site.files_by_day() == {1: 1}
    assert "has no table 'db.missing'" in site.tick(defs, "rewrite").skip_message


def test_tick_fails_when_no_table_can_be_reached(site):
    with pytest.raises(dg.Failure, match=r"has no table 'db\.events'"):
        site.tick(site.definitions(), "rewrite")


def test_tick_that_runs_out_of_time_is_continued_by_the_next(site, monkeypatch):
    names = fragment(site, a=1, b=1, c=1)
    monkeypatch.setattr(poller, "BUDGET_SECONDS", 0)
    monkeypatch.setattr(poller, "_AT_ONCE", 1)
    defs, seen = site.definitions(tables=names), set()

    first = site.tick(defs, "rewrite")
    tick_until(site, defs, "rewrite", lambda t: seen.update(requested(t)) or seen == set(names))

    assert requested(first).keys() <= {"db.a"}


def test_outputs_of_a_killed_run_are_swept_but_not_while_it_lives(site):
    site.create(days=[1])
    defs, policy = site.definitions(), Policy()
    job = defs.resolve_job_def("rewrite__test__compaction")
    run = site.instance.create_run_for_job(job, run_config=rewrite_of().run_config)
    compaction = open_compaction(site.catalog.load_table(TABLE), policy)
    plan = compaction.plan()
    rewrite = compaction.begin(plan, plan.groups, 0, Owner(run_id=run.run_id))
    compaction.rewrite(rewrite.id, plan.groups[0], plan.memory.limits, lambda _: None)

    site.tick(defs, "sweep")
    assert len(site.outputs()) == 1
    assert not site.tick(defs, "rewrite").run_requests

    site.instance.report_run_failed(run)
    site.tick(defs, "sweep")
    assert site.outputs() == site.records() == []
    assert requested(site.tick(defs, "rewrite")) == {TABLE: ["day=1"]}


def test_schedule_compacts_what_needs_it_without_any_sensor(shared_site):
    site = shared_site
    ids = site.create()
    defs = site.definitions(cron_schedule="0 * * * *")
    schedule = defs.resolve_schedule_def("backfill_schedule__test__compaction")

    def tick():
        with dg.build_schedule_context(site.instance) as context:
            return schedule.evaluate_tick(context).run_requests

    (request,) = tick()
    assert len(request.run_config["ops"]["plan"]["config"]["partitions"]) == 3
    assert site.launch(defs, "backfill", request).success

    assert site.files_by_day() == {1: 1, 2: 1, 3: 1}
    assert site.ids() == ids
    assert not tick()
