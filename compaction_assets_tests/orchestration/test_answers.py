"""The UI says why a partition is as it is, and what to do about it."""

import dagster as dg
import pytest

from compaction_assets import compact
from compaction_assets_tests.directory.archive import Archive
from compaction_assets_tests.orchestration.site import (
    COMPACTED,
    REWRITTEN,
    TABLE,
    checks_in,
    error_of,
)
from compaction_assets_tests.orchestration.test_maintenance import EXPIRE_ALL, MAINTAINED
from compaction_assets_tests.orchestration.test_maintenance import materialize as maintain

FOLDER = [dg.AssetKey(["logs", role]) for role in ("rewritten", "compacted")]


def config(**policies) -> dict:
    return {"ops": {f"db__events__{op}": {"config": {"policy": p}} for op, p in policies.items()}}


def backfill(site, defs, commit=None, **plan):
    ops = {"plan": {"table": TABLE, **plan}, "commit": {"table": TABLE, **(commit or {})}}
    request = dg.RunRequest(run_config={"ops": {op: {"config": c} for op, c in ops.items()}})
    return site.launch(defs, "backfill", request)


def test_compacted_alone_asks_for_rewritten_and_warns_of_an_option_that_it_ignores(site):
    site.create()
    ignored = config(compacted={"target_file_size": "1GB", "branch": "main"})

    result = site.materialize(site.definitions(), "day=1", assets=[COMPACTED], config=ignored)

    assert result.success
    assert site.outputs() == []
    assert "it needs `rewritten` too" in site.shown(COMPACTED)["day=1"]["summary"]
    assert "A commit has no use for target_file_size. Give that to" in site.said(result)


def test_both_assets_say_why_a_partition_was_skipped(site):
    site.create()

    result = site.materialize(site.definitions(policy={"quiet_period": "1h"}), "day=1")

    assert result.success
    for asset in (REWRITTEN, COMPACTED):
        assert site.shown(asset)["day=1"]["summary"].endswith("written to within quiet_period")


@pytest.mark.parametrize("first", ["day=1", "day=2"])
def test_refusal_is_on_both_assets_and_fails_the_run_but_not_the_sound_partition(site, first):
    archive = Archive(site.folder / "logs")
    for name, x in (("day=1/a", 1), ("day=1/b", 2), ("day=2/a", 1), ("day=2/b", "one")):
        archive.add(f"{name}.parquet", x=x)
    defs = site.definitions(tables=[], directories={"logs": archive.path})

    result = site.materialize(defs, first, "day=2", assets=FOLDER)

    assert "The partition day=2 of" in error_of(result)
    for asset in FOLDER:
        (seen,) = site.instance.fetch_observations(asset, limit=9).records
        assert "refused: the column 'x' is" in seen.asset_observation.metadata["summary"].value
    assert site.shown(FOLDER[1]).keys() == {first} - {"day=2"}
    assert len(archive.names()) == (3 if first == "day=1" else 4)


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"compacted": {"target_file_size": "big"}}, "target_file_size cannot be 'big'"),
        ({"compacted": {"max_columns": 5}}, "applies only to a directory"),
        ({"compacted": {"branch": "audit"}}, "branch differs between the rewrite and its commit"),
    ],
)
def test_bad_config_of_the_commit_stops_the_run_before_any_work(site, policies, message):
    site.create()
    defs = site.definitions()

    assert message in error_of(site.materialize(defs, "day=1", config=config(**policies)))
    assert message in error_of(backfill(site, defs, {"policy": policies["compacted"]}))
    assert site.outputs() == site.records() == []


def test_bad_config_of_maintenance_stops_the_run_before_any_work(site):
    site.create()
    defs = site.definitions(maintenance={"expire": True})
    bad = {"db__events__maintained": {"config": {"maintenance": {"expire_older_than": "soon"}}}}

    result = site.materialize(defs, "day=1", None, (REWRITTEN, COMPACTED, MAINTAINED), {"ops": bad})

    assert "expire_older_than cannot be 'soon'" in error_of(result)
    assert site.outputs() == []


def test_commit_of_another_table_than_the_plans_is_refused(site):
    site.create(), site.create("db.other")
    defs = site.definitions(tables=[TABLE, "db.other"])

    assert "Give both the same" in error_of(backfill(site, defs, {"table": "db.other"}))
    assert site.outputs() == []


def test_commit_takes_the_staging_location_from_the_plan(site):
    ids, elsewhere = site.create(), {"staging_location": str(site.folder / "staging")}

    assert backfill(site, site.definitions(), policy=elsewhere).success

    assert (site.files_by_day(), site.ids()) == ({1: 1, 2: 1, 3: 1}, ids)


@pytest.mark.parametrize(("typed", "nearest"), [("2", "day=2."), ("Day=3", "day=3, ")])
def test_unknown_partition_is_an_error_with_the_nearest_keys(site, typed, nearest):
    site.create()

    error = error_of(backfill(site, site.definitions(), partitions=["day=1", typed]))

    assert f"has no partition {typed!r}. The nearest keys are: {nearest}" in error
    assert site.outputs() == site.records() == []


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({}, "Materialize `rewritten` and `compacted` for them"),
        ({"cron_schedule": "0 3 * * *"}, "The schedule will do that"),
        ({"start_sensors": True}, "The sensors will do that."),
    ],
)
def test_file_sizes_speaks_for_the_whole_table(site, settings, remedy):
    site.create(days=(1, 2, 2))
    defs = site.definitions(**settings)

    passed, summary = checks_in(site.materialize(defs, "day=1"))["file_sizes"]

    assert not passed
    assert summary.startswith(f"Still to compact: day=2 (10 files). {remedy}")
    assert checks_in(site.materialize(defs, "day=2"))["file_sizes"][0]


def test_idle_runs_keep_the_last_real_work_in_the_headline(site):
    site.create(days=(1, 2))
    defs = site.definitions()

    for key in ("day=1", "day=2", "day=1", "day=1"):
        assert site.materialize(defs, key).success

    shown = site.shown(COMPACTED)["day=1"]
    idle, _, last = shown["summary"].partition(". Last compacted ")
    assert "left alone" in idle
    assert "UTC: 5 files" in last
    assert "UTC: 5 files" in shown["table_last_compacted"]
    assert shown["table_files_saved"] == 8


def test_dry_run_of_maintenance_reports_what_the_real_run_then_does(site):
    site.create(days=[1])
    for _ in range(3):
        site.append()
    compact(site.catalog.load_table(TABLE))
    defs = site.definitions(maintenance=EXPIRE_ALL | {"remove_orphans": True})

    (event,) = maintain(site, defs, dry_run=True).get_asset_observation_events()
    maintain(site, defs)
    real = site.shown(MAINTAINED)[None]
    maintain(site, defs)

    dry = {
        name: each.value
        for name, each in event.asset_observation_data.asset_observation.metadata.items()
    }
    assert "would expire 4 snapshots" in dry["summary"]
    assert dry["snapshot_ids"] == real["snapshot_ids"]
    assert (dry["files_to_free"], dry["bytes_to_free"]) == (
        real["files_freed"],
        real["bytes_freed"],
    )
    assert dry["orphans_to_remove"] == real["orphans_removed"]
    idle = site.shown(MAINTAINED)[None]
    assert idle["summary"].endswith(real["summary"])
    assert idle["bytes_freed_in_all"] == real["bytes_freed"] > 0
