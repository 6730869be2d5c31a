"""A worker dies: its run is ended, what was finished stays, and a new run does the rest."""

import dagster as dg
import pytest

from compaction_assets.orchestration.steps import rewrite_step
from compaction_assets_tests.orchestration import test_sensors
from compaction_assets_tests.orchestration.deliveries import CONFIG, Run, at
from compaction_assets_tests.orchestration.site import TABLE

DAYS = (1, 2, 3, 4)
OUTPUT = "write *.parquet"

skip_ahead = test_sensors.skip_ahead


@pytest.fixture
def run(site, monkeypatch):
    """Its second step has staged one group, and will stay in the next for as long as one likes."""
    monkeypatch.setattr(rewrite_step, "STAGING_SECONDS", 0)
    monkeypatch.setattr(rewrite_step, "_SHARE_AT_RISK", 0)
    ids, made = site.create(days=DAYS), Run(site)
    made.start()
    assert made.deliver("plan") == made.deliver("rewrite[0]") == ""
    yield made
    assert site.ids() == ids


def wait(site, run, skip_ahead, seconds: int) -> list[dg.RunRequest]:
    requests = list(site.tick(run.defs, "recovery").run_requests)
    for _ in range(seconds // 10):
        skip_ahead(10)
        requests += site.tick(run.defs, "recovery").run_requests
    return requests


def test_silent_step_ends_its_run_and_a_new_one_does_only_what_is_left(site, run, skip_ahead):
    finished = []

    def hang():
        finished.extend(site.outputs())
        assert not site.tick(run.defs, "commit").run_requests
        assert not wait(site, run, skip_ahead, 60)
        assert not run.now.is_finished
        (request,) = wait(site, run, skip_ahead, 60)
        assert run.now.is_failure
        assert site.launch(run.defs, "backfill", request).success

    # The step then wakes, as a hung worker may, and goes on to write its file.
    run.deliver("rewrite[1]", at(2, OUTPUT, hang))

    assert len(finished) == 3
    assert set(finished) < set(site.live_files()) == set(site.outputs())
    assert (len(site.compactions()), site.records()) == (1, [])


def test_outage_of_dagster_itself_is_no_silence_of_the_step(site, run, skip_ahead):
    def outage():
        site.tick(run.defs, "recovery")
        skip_ahead(3000)
        site.tick(run.defs, "recovery")

    run.deliver("rewrite[1]", at(2, OUTPUT, outage))

    assert not wait(site, run, skip_ahead, 300), "no step is under way, so none can be silent"
    assert run.deliver("stage") == run.deliver("commit") == ""
    assert site.files_by_day() == dict.fromkeys(DAYS, 1)


def test_terminated_run_whose_worker_died_is_undone_and_not_resumed(site, run, skip_ahead):
    def hang():
        site.instance.report_run_canceling(run.now)
        assert not wait(site, run, skip_ahead, 120)
        assert run.now.status == dg.DagsterRunStatus.CANCELED
        site.tick(run.defs, "sweep")

    run.deliver("rewrite[1]", at(2, OUTPUT, hang))

    assert site.outputs() == site.records() == []


def test_run_that_keeps_losing_its_worker_is_given_up(site, run, skip_ahead):
    site.instance.add_run_tags(run.now.run_id, {"compaction/attempt": "3"})

    def hang():
        assert not wait(site, run, skip_ahead, 120)
        site.tick(run.defs, "sweep")

    run.deliver("rewrite[1]", at(2, OUTPUT, hang))

    assert run.now.is_failure
    assert site.follow(run.defs, "commit").success
    assert sorted(site.files_by_day().values()) == [1, 1, 1, 5]


def test_conflict_in_one_part_drops_all_the_parts_of_a_run(site, run):
    run.deliver("rewrite[1]"), run.deliver("stage")
    table, moved = site.catalog.load_table(TABLE), site.live_files()[0]
    with table.transaction() as change, change.update_snapshot().overwrite() as snapshot:
        (task,) = (t for t in table.scan().plan_files() if t.file.file_path.endswith(moved.name))
        snapshot.delete_data_file(task.file)
    copy = moved.with_name("input-copy.parquet")
    copy.write_bytes(moved.read_bytes())
    table.add_files([str(copy)])

    assert run.deliver("commit") == ""

    assert site.compactions() == site.outputs() == site.records() == []


def test_run_that_only_inherited_the_tag_of_a_lost_one_can_be_terminated(site, run, skip_ahead):
    site.instance.add_run_tags(run.now.run_id, {"compaction/lost": "its parent"})

    site.instance.report_run_canceled(run.now)
    site.tick(run.defs, "sweep")

    assert not wait(site, run, skip_ahead, 0)
    assert site.outputs() == site.records() == []


def test_run_that_fails_by_itself_is_not_resumed(site):
    site.create()
    site.live_files()[0].write_text("cut off")
    defs = site.definitions()

    assert not site.launch(defs, "backfill", dg.RunRequest(run_config=CONFIG)).success

    assert not site.tick(defs, "recovery").run_requests
