import dagster as dg
import pytest
import yaml

from compaction_assets import InvalidPolicyError, compact, compaction_definitions
from compaction_assets.orchestration.factory import definitions_from_file
from compaction_assets_tests.orchestration.site import COMPACTED, TABLE

MAINTAINED = dg.AssetKey(["db", "events", "maintained"])
SCHEDULE = "maintenance_schedule__test__compaction"
EXPIRE_ALL = {"expire_older_than": "0s"}


def compacted(site, name=TABLE):
    """Returns the table's ids, and the files that only its old snapshot holds."""
    ids, inputs = site.create(name, days=(1,)), site.live_files(name)
    compact(site.catalog.load_table(name))
    return ids, inputs


def materialize(site, defs, **config):
    return defs.resolve_implicit_global_asset_job_def().execute_in_process(
        {"ops": {"db__events__maintained": {"config": config}}},
        instance=site.instance,
        asset_selection=[MAINTAINED],
    )


def test_asset_frees_space_unless_it_is_a_dry_run(site):
    ids, inputs = compacted(site)
    defs = site.definitions(maintenance={"expire": True})
    assert defs.resolve_asset_graph().get(MAINTAINED).parent_keys == {COMPACTED}

    dry = materialize(site, defs, dry_run=True, maintenance=EXPIRE_ALL)
    assert len(dry.get_asset_observation_events()) == 1
    assert not site.shown(MAINTAINED)
    assert all(path.exists() for path in inputs)

    real = materialize(site, defs, maintenance=EXPIRE_ALL)
    assert len(real.get_asset_materialization_events()) == 1
    assert site.shown(MAINTAINED)[None]["files_freed"] >= len(inputs)
    assert not any(path.exists() for path in inputs)
    assert site.ids() == ids


def test_schedule_from_yaml_maintains_each_table_by_its_own_options(shared_site):
    site = shared_site
    own = {
        "db.off": {"maintenance": False},
        "db.slow": {"maintenance": {"expire_older_than": "7d"}},
    }
    tables = {TABLE: None, **own}
    inputs = {name: compacted(site, name)[1][0] for name in tables}
    path = site.folder / "compaction.yaml"
    settings = {"maintenance": EXPIRE_ALL, "maintenance_schedule": "0 4 * * *"}
    path.write_text(yaml.safe_dump(site.arguments(tables=tables, **settings)))
    defs = definitions_from_file(path)
    schedule = defs.resolve_schedule_def(SCHEDULE)

    with dg.build_schedule_context(site.instance, repository_def=defs.get_repository_def()) as tick:
        requests = schedule.evaluate_tick(tick).run_requests

    assert (schedule.cron_schedule, schedule.default_status.value) == ("0 4 * * *", "RUNNING")
    assert [site.launch(defs, "maintain", request).success for request in requests] == [True] * 2
    assert {name for name, path in inputs.items() if path.exists()} == own.keys()
    assert dg.AssetKey(["db", "off", "maintained"]) not in defs.resolve_all_asset_keys()
    assert site.shown(MAINTAINED)


def test_nothing_is_maintained_unasked(site):
    unscheduled = site.definitions(maintenance=EXPIRE_ALL).resolve_schedule_def(SCHEDULE)

    assert unscheduled.default_status.value == "STOPPED"
    assert MAINTAINED not in site.definitions().resolve_all_asset_keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"maintenance": {"expires": True}}, "Did you mean 'expire'"),
        ({"maintenance": True}, "must hold options"),
        ({"maintenance": {"orphans_older_than": "1h"}}, "allow_recent_orphans"),
        ({"maintenance_schedule": "0 4 * * *"}, "needs maintenance"),
        ({"maintenance": EXPIRE_ALL, "maintenance_schedule": "nightly"}, "maintenance_schedule"),
    ],
)
def test_bad_settings_are_named_when_the_definitions_load(arguments, message):
    with pytest.raises(InvalidPolicyError, match=message):
        compaction_definitions(tables=[TABLE], **arguments)
