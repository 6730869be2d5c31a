"""A queue can deliver a step twice, and the UI can execute one again. No file may be left over."""

import pytest

from compaction_assets_tests.orchestration.deliveries import Run, at

DAYS = (1, 2, 3, 4)
OUTPUT = "write *.parquet"


@pytest.fixture
def run(site):
    ids, made = site.create(days=DAYS), Run(site)
    assert made.deliver("plan") == ""
    yield made
    assert site.ids() == ids


def assert_nothing_is_left_over(site) -> None:
    assert set(site.outputs()) <= set(site.live_files())
    assert site.records() == []


def test_steps_delivered_again_after_the_commit_change_nothing(site, run):
    steps = "rewrite[0]", "rewrite[1]", "stage", "commit"
    assert not any(map(run.deliver, steps))

    errors = [run.deliver(step) for step in steps]

    assert "has already ended" in errors[2]
    assert site.files_by_day() == dict.fromkeys(DAYS, 1)
    assert len(site.compactions()) == 1
    assert_nothing_is_left_over(site)


@pytest.mark.parametrize("first_time", ["killed", "finished", "still running"])
def test_rewrite_step_that_is_delivered_twice_leaves_no_output(site, run, first_time):
    errors = []

    def the_rest():
        errors.extend(map(run.deliver, ["rewrite[0]", "rewrite[1]", "stage"]))

    if first_time == "still running":
        run.deliver("rewrite[0]", at(2, OUTPUT, the_rest))
    else:
        run.deliver("rewrite[0]", at(2 if first_time == "killed" else 99, OUTPUT))
        assert site.outputs()
        the_rest()

    assert_nothing_is_left_over(site)
    assert "Start a new run" in errors[2]


def test_stage_refuses_the_results_of_only_some_steps(site, run):
    run.deliver("rewrite[0]")
    run.deliver("rewrite[1]", at(2, OUTPUT))

    error = run.deliver("stage", tasks=["0"])

    assert_nothing_is_left_over(site)
    assert "Start a new run" in error


def test_stage_that_is_overtaken_by_itself_leaves_the_record(site, run):
    run.deliver("rewrite[0]")
    run.deliver("rewrite[1]")

    run.deliver("stage", at(1, "read *.step-*", lambda: run.deliver("stage")))

    assert run.deliver("commit") == ""
    assert site.files_by_day() == dict.fromkeys(DAYS, 1)
    assert_nothing_is_left_over(site)


@pytest.mark.parametrize("call", [OUTPUT, "write *.started.json", "write *.staged.json"])
def test_step_that_outlives_its_run_and_the_sweep_leaves_no_file_behind(site, run, call):
    run.deliver("rewrite[0]")

    run.deliver("rewrite[1]", at(1, call, run.end_and_sweep))

    assert run.deliver("commit") == ""
    assert sorted(site.files_by_day().values()) == [1, 1, 5, 5]
    assert_nothing_is_left_over(site)


def test_automatic_retries_of_a_run_begin_with_the_plan(site):
    defs = site.definitions()
    for role in ("rewrite", "backfill"):
        tags = defs.resolve_job_def(f"{role}__test__compaction").run_tags
        assert tags["dagster/retry_strategy"] == "ALL_STEPS"


def test_parts_of_a_failed_run_are_gone_before_anyone_could_commit_them(site, run):
    def fill_the_disk():
        raise OSError("No space left on device")

    run.deliver("rewrite[0]")
    run.deliver("rewrite[1]", at(1, OUTPUT, fill_the_disk))

    assert site.outputs() == site.records() == []
    assert "No space left on device" in run.deliver("stage")
