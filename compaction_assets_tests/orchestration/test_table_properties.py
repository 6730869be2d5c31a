"""Table properties, pauses and the window, as Dagster's sensors and steps see them."""

from datetime import UTC, datetime, timedelta

from compaction_assets.orchestration.steps import plan_step
from compaction_assets_tests.orchestration.site import TABLE


def set_properties(site, properties) -> None:
    site.catalog.load_table(TABLE).transaction().set_properties(properties).commit_transaction()


def test_a_step_keeps_to_the_properties_that_its_plan_saw(site, monkeypatch):
    site.create()
    ids, plan = site.ids(), plan_step.run
    set_properties(site, {"compaction.deduplicate_by": "false"})

    def plan_and_change(*arguments):
        planned = plan(*arguments)
        set_properties(site, {"compaction.deduplicate_by": "day"})
        return planned

    monkeypatch.setattr(plan_step, "run", plan_and_change)
    defs = site.definitions(policy={"deduplicate_by": "day", "latest_by": "id"})

    assert [site.follow(defs, role).success for role in ("rewrite", "commit")] == [True, True]

    assert site.ids() == ids


def test_the_sensors_wait_for_a_pause_to_end(site):
    site.create()
    defs = site.definitions()
    for role in ("rewrite", "commit"):
        set_properties(site, {"compaction.enabled": "false"})
        assert not site.tick(defs, role).run_requests
        set_properties(site, {"compaction.enabled": "true"})
        assert site.follow(defs, role).success


def test_the_rewrite_sensor_requests_nothing_outside_the_window(site):
    site.create()
    start = datetime.now(UTC) + timedelta(hours=2)
    defs = site.definitions(window=f"{start:%H}:00-{start:%H}:30")

    assert "outside the window" in site.tick(defs, "rewrite").skip_message
