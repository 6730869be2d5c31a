"""Through Dagster's own commands, with each step in a process of its own."""

import json
import signal
from itertools import accumulate
from pathlib import Path

import dagster as dg
import pytest

from compaction_assets.orchestration.factory import definitions_from_file
from compaction_assets_tests.orchestration import file_ios
from compaction_assets_tests.orchestration.site import COMPACTED, TABLE, wait_until

pytestmark = pytest.mark.slow

LIMIT = 2
DAYS = range(1, 7)
MODULE = "compaction_assets_tests.orchestration.user_definitions"


def limited(site) -> dict:
    """Steps wait for each other, so that a busy machine cannot hide that they may overlap."""
    gate = file_ios.use(file_ios.Gated, gate=site.folder / "gate", hold="day=", crowd=2)
    return {"properties": gate, "policy": {"max_concurrent_groups": LIMIT}}


def most_steps_at_once(site, run: dg.DagsterRun) -> int:
    change = {dg.DagsterEventType.STEP_START: 1, dg.DagsterEventType.STEP_SUCCESS: -1}
    events = site.instance.all_logs(run.run_id, of_type=set(change))
    in_order = sorted(events, key=lambda event: event.timestamp)
    return max(accumulate(change[event.dagster_event_type] for event in in_order))


def test_daemon_compacts_a_table_unaided_with_steps_overlapping_up_to_the_limit(shared_site):
    site = shared_site
    ids = site.create(days=DAYS)
    command = "dagster-daemon", "run", "-w", "workspace.yaml"

    with site.process(*command, start_sensors=True, **limited(site)) as daemon:
        committed = dg.RunsFilter(
            job_name="commit__test__compaction", statuses=[dg.DagsterRunStatus.SUCCESS]
        )
        wait_until(lambda: site.instance.get_runs(committed) or daemon.poll() is not None)
        daemon.send_signal(signal.SIGINT)
        daemon.wait(120)

    assert site.files_by_day() == dict.fromkeys(DAYS, 1)
    assert site.ids() == ids
    assert site.records() == []
    assert len(site.compactions()) == 1
    keys = site.instance.get_dynamic_partitions("compaction__test__db__events")
    assert sorted(site.shown(COMPACTED)) == keys == [f"day={day}" for day in DAYS]
    (rewrite,) = site.instance.get_runs(dg.RunsFilter(job_name="rewrite__test__compaction"))
    assert 1 < most_steps_at_once(site, rewrite) <= LIMIT


def test_steps_of_an_asset_run_overlap_up_to_the_limit_under_a_wider_executor(shared_site):
    site = shared_site
    ids = site.create(days=DAYS)
    site.tick(site.definitions(), "partition")
    command = "dagster", "asset", "materialize", "-m", MODULE, "--select", "*"

    with site.process(*command, "--partition-range", "day=1...day=6", **limited(site)) as process:
        assert process.wait(240) == 0

    assert site.files_by_day() == dict.fromkeys(DAYS, 1)
    assert site.ids() == ids
    (run,) = site.instance.get_runs()
    assert 1 < most_steps_at_once(site, run) <= LIMIT


def test_terminated_run_removes_the_outputs_of_running_and_finished_steps(shared_site):
    site = shared_site
    site.create(days=(1, 2, 3, 4))
    files, gate = site.live_files(), site.folder / "gate"
    config = site.folder / "run.yaml"
    config.write_text(json.dumps({"ops": {"plan": {"config": {"table": TABLE}}}}))
    command = "dagster", "job", "execute", "-m", MODULE, "-j", "rewrite__test__compaction"
    arguments = limited(site)
    arguments["properties"] = file_ios.use(file_ios.Gated, gate=gate, hold="day=4", crowd=99)

    def finished_steps() -> int:
        kind = dg.DagsterEventType.STEP_SUCCESS
        return sum(
            len(site.instance.all_logs(run.run_id, kind)) for run in site.instance.get_runs()
        )

    with site.process(*command, "--config", str(config), **arguments) as process:
        wait_until(lambda: process.poll() is not None or (gate.exists() and finished_steps() == 2))
        assert len(site.outputs()) == 3
        process.send_signal(signal.SIGINT)
        assert process.wait(120) != 0

    assert site.outputs() == site.records() == []
    assert site.live_files() == files


def rewrite_job(config: str) -> dg.JobDefinition:
    return definitions_from_file(Path(config)).resolve_job_def("rewrite__test__compaction")


def execute_rewrite(site, properties=None, policy=None, **options):
    config = site.folder / "compaction.yaml"
    config.write_text(json.dumps(site.arguments(properties, policy=policy)))
    job = dg.build_reconstructable_job(__name__, "rewrite_job", (str(config),))
    return dg.execute_job(job, site.instance, **options)


def test_first_error_stops_a_step_that_is_running(shared_site):
    site = shared_site
    site.create(days=DAYS)
    kind = file_ios.FailingBesideASlowStep
    properties = file_ios.use(kind, gate=site.folder / "gate", hold="day=", crowd=2)
    config = {"ops": {"plan": {"config": {"table": TABLE}}}}
    # One step takes day 1 alone, as it outweighs all the rest.
    site.append(days=[1] * len(DAYS))
    files = site.live_files()

    with execute_rewrite(site, properties, {"max_concurrent_groups": 2}, run_config=config) as run:
        (failure,) = run.get_step_failure_events()

    assert "No space left on device" in failure.step_failure_data.error.to_string()
    logged = [event.user_message for event in site.instance.all_logs(run.run_id)]
    assert logged.count("Stopped, because the rewrite was cancelled.") == 1
    assert not any(message.startswith("Group 2 of") for message in logged)
    assert site.outputs() == site.records() == []
    assert site.live_files() == files


def test_staging_again_after_the_commit_deletes_nothing(shared_site):
    site = shared_site
    ids = site.create()
    defs = site.definitions()
    rewrite = site.follow(defs, "rewrite")
    site.follow(defs, "commit")
    only_stage = dg.ReexecutionOptions(rewrite.run_id, step_selection=["stage"])

    with execute_rewrite(site, reexecution_options=only_stage) as again:
        assert again.success

    assert site.ids() == ids
