"""The asset `health`: the ranking, what was saved, and the checks to alert on."""

import dagster as dg
import pytest

from compaction_assets import health
from compaction_assets_tests.manual.pages import example
from compaction_assets_tests.orchestration import test_sensors
from compaction_assets_tests.orchestration.fleets import scheduled_runs
from compaction_assets_tests.orchestration.site import TABLE, checks_in

HEALTH = dg.AssetKey(["compaction", "test", "health"])

skip_ahead = test_sensors.skip_ahead


def refresh(site, defs):
    result = site.launch(defs, "health", dg.RunRequest())
    assert result.success
    return site.shown(HEALTH)[None], checks_in(result)


def night(site, defs) -> None:
    for schedule, job in (("backfill", "backfill"), ("maintenance", "maintain")):
        for request in scheduled_runs(site, defs, schedule):
            site.launch(defs, job, request)


def test_it_names_the_worst_table_and_counts_each_saving_once(site):
    site.create(days=[1]), site.create("db.worse", days=(1, 2, 3))
    defs = site.definitions(tables=["db.*"])

    before, _ = refresh(site, defs)
    site.materialize(defs, "day=1")
    refresh(site, defs)
    site.follow(defs, "rewrite"), site.follow(defs, "commit")
    refresh(site, defs)
    after, checks = refresh(site, defs)

    assert "2 of 2 tables need attention. The worst is db.worse: 15 files" in before["summary"]
    assert [row.data["table"] for row in before["ranking"].records] == ["db.worse", TABLE]
    assert (before["data_files"], before["files_to_save"], before["total_files_saved"]) == (
        20,
        16,
        0,
    )
    assert (after["data_files"], after["files_to_save"], after["total_files_saved"]) == (4, 0, 16)
    assert "up to 16" in after["files_saved_by_day"]
    assert len(after["files_saved_by_day"]) < 1000, "Dagster would hide it behind a link"
    assert all(passed for passed, _ in checks.values())


def test_materializing_it_does_the_same(site):
    site.create()
    job = site.definitions().resolve_implicit_global_asset_job_def()

    result = job.execute_in_process(instance=site.instance, asset_selection=[HEALTH])

    assert checks_in(result).keys() == {"no_failing_tables", "no_stale_tables"}
    assert site.shown(HEALTH)[None]["data_files"] == 15


@pytest.mark.slow
@pytest.mark.parametrize("history", [{}, {"history_table": "ops.history"}])
def test_table_that_fails_two_nights_fails_a_check_though_it_is_maintained(shared_site, history):
    site = shared_site
    site.create(days=[1])
    defs = site.definitions(maintenance={"expire": True}, **history)
    broken = site.live_files()[0]
    content = broken.read_bytes()
    broken.write_bytes(b"?" * len(content))
    verdicts = []

    for mends in (False, False, True):
        if mends:
            broken.write_bytes(content)
        night(site, defs)
        verdicts.append(refresh(site, defs)[1]["no_failing_tables"])
        if history:
            (table,) = health(site.catalog, TABLE, **history).tables
            assert table.failed_runs == len(verdicts) % 3

    assert [passed for passed, _ in verdicts] == [True, False, True]
    assert f"{TABLE}: failed in its last 2 runs" in verdicts[1][1]
    assert broken.name in verdicts[1][1]


def test_table_that_waits_too_long_is_stale_unless_it_is_paused(site, skip_ahead):
    site.create(days=[1])
    defs = site.definitions(stale_after="3h")
    refresh(site, defs)

    skip_ahead(2 * 3600)
    assert refresh(site, defs)[1]["no_stale_tables"][0]
    skip_ahead(2 * 3600)
    passed, summary = refresh(site, defs)[1]["no_stale_tables"]

    assert not passed
    assert f"{TABLE}: it has needed compacting for 4 hours" in summary
    pause = {"compaction.enabled": "false"}
    site.catalog.load_table(TABLE).transaction().set_properties(pause).commit_transaction()
    assert refresh(site, defs)[1]["no_stale_tables"][0]


def test_missing_table_and_unreachable_catalog_fail_the_check(site):
    site.create()
    missing = site.definitions(tables=[TABLE, "db.typo"])
    away = site.definitions({"uri": "sqlite:////nowhere/catalog.db"})

    passed, summary = refresh(site, missing)[1]["no_failing_tables"]
    assert (passed, "has no table 'db.typo'" in summary) == (False, True)
    result = site.launch(away, "health", dg.RunRequest())
    passed, summary = checks_in(result)["no_failing_tables"]
    assert (result.success, passed, "Cannot open the catalog" in summary) == (False, False, True)


def test_sensor_refreshes_it_at_first_after_work_and_in_the_end_anyway(site, skip_ahead):
    site.create()
    defs = site.definitions()

    def is_refreshed_after(seconds: int) -> bool:
        skip_ahead(seconds)
        requests = site.tick(defs, "health").run_requests
        return any(site.launch(defs, "health", each).success for each in requests)

    assert [is_refreshed_after(seconds) for seconds in (0, 120)] == [True, False]
    site.materialize(defs, "day=1")
    assert [is_refreshed_after(seconds) for seconds in (0, 0, 1800)] == [True, False, True]


def test_the_guides_sensor_alerts_once_for_each_outbreak(site):
    site.create()
    scope, alerts, cursor = {}, [], None
    recipe = example("docs/guides/monitor-a-lake.md", "python", "compaction_alerts")
    exec(recipe.replace('"prod"', '"test"'), scope)
    scope["notify"] = alerts.append

    for tables in ([TABLE], ["db.typo"], ["db.typo"], [TABLE], ["db.other"]):
        refresh(site, site.definitions(tables=tables))
        with dg.build_sensor_context(site.instance, cursor) as context:
            cursor = scope["compaction_alerts"].evaluate_tick(context).cursor

    assert [text.partition(":")[0] for text in alerts] == [
        "1 table failing. db.typo",
        "1 table failing. db.other",
    ]
