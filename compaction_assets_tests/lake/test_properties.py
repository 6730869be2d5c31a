"""A table's owner sets options as `compaction.<option>`, and can only make erasing milder."""

import os

import pytest

from compaction_assets import (
    CompactionError,
    InvalidPolicyError,
    Policy,
    compact,
    maintain,
    plan,
    prepare,
)
from compaction_assets.iceberg.maintenance.manifests import ManifestRewrite
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.lake.conftest import by_table, set_properties, statuses, with_history


def test_the_run_and_the_tables_name_come_first_then_the_property_then_the_lake(lake, cli, config):
    names = ("min_input_files", "max_overlap_depth", "max_commits")
    lake.fragmented(properties={f"compaction.{name}": "7" for name in names})
    tables = [{"db.*": {"max_commits": 3, "verify": "content"}}, {"db.events": {names[1]: 8}}]
    flag = config(tables=tables, policy=dict.fromkeys(names, 2) | {"quiet_period": "10m"})

    outcome = cli("plan", "db.events", flag, "--min-input-files=9")

    assert sorted(outcome.out.partition("Options:\n")[2].splitlines()) == [
        "  max_commits: 7, from a table property",
        "  max_overlap_depth: 8, from tables: db.events",
        "  min_input_files: 9, from this run",
        "  quiet_period: 10m, from the lake's policy",
        "  verify: content, from tables: db.*",
    ]


@pytest.mark.parametrize("key", ["min_input_files", "min-input-files", "Min_Input_Files "])
def test_a_property_counts_as_people_spell_it(lake, key):
    table = lake.fragmented(files=2, properties={f"compaction.{key}": " 2 "})

    assert (compact(table).files_before, len(lake.files(table))) == (2, 1)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("enabeld", "false", "Did you mean 'compaction.enabled'"),
        ("enabled", "flase", "give true or false"),
        ("expire_older_than", "1M", "minutes or months"),
        ("target.file.size", "1GB", "Did you mean 'compaction.target_file_size'"),
        ("rewrite_all", "true", "meant for a single run"),
        ("staging_location", "/elsewhere", "cannot be used"),
        ("keep_originals", "1d", "only to a directory"),
    ],
)
def test_a_bad_property_stops_all_work_on_its_table(lake, name, text, cause):
    table = with_history(lake, 5, properties={f"compaction.{name}": text})

    with lake.unchanged(table):
        with pytest.raises(InvalidPolicyError, match=cause):
            compact(table)
        with pytest.raises(InvalidPolicyError, match=cause):
            maintain(table, expire_older_than="0s")


def test_another_tools_property_only_warns(lake):
    table = lake.fragmented(properties={"compaction.max.file-num": "50"})

    assert "another tool's" in compact(table).warnings[0]

    assert len(lake.files(table)) == 1


def test_a_pause_stops_rewriting_committing_and_maintenance(lake, cli, config):
    table = with_history(lake, 5)
    staged = prepare(table)
    set_properties(lake, table, enabled="False")
    flag = config(policy={"enabled": True}, maintenance={"expire_older_than": "0s"})

    with lake.unchanged(table):
        assert statuses(cli("run", flag, "--json")) == {"db.events": "paused"}
        assert "paused by the table property" in compact(table).partitions[0].skipped
        assert "paused" in maintain(table, expire_older_than="0s").skipped
        with pytest.raises(CompactionError, match="paused meanwhile"):
            staged.commit()

    assert compact(table, Policy(enabled=True)).files_after == 1


@pytest.mark.parametrize(
    ("steps", "own", "left"),
    [
        ({"expire_older_than": "0s"}, {}, 1),
        ({"expire_older_than": "0s"}, {"expire": "false"}, 4),
        ({"expire_older_than": "0s"}, {"expire_older_than": "30d"}, 4),
        ({"expire_older_than": "0s"}, {"retain_last": "3"}, 3),
        ({"expire_older_than": "0s", "retain_last": 3}, {"retain_last": "1"}, 3),
        ({"expire_older_than": "30d"}, {"expire_older_than": "0s"}, 4),
        ({"expire": True}, {"expire_older_than": "0s"}, 4),
        ({"rewrite_manifests": False}, {"expire": "true", "expire_older_than": "0s"}, 4),
        ({}, {"expire_older_than": "0s"}, 4),
    ],
)
def test_a_property_only_makes_expiry_milder(lake, cli, config, steps, own, left):
    table = with_history(lake)
    set_properties(lake, table, **own)

    assert cli("run", config(maintenance=steps)).code == 0

    assert len(lake.load(table).snapshots()) == left


@pytest.mark.parametrize(
    ("steps", "own", "stays"),
    [
        ({"orphans_older_than": "1d"}, {}, False),
        ({"orphans_older_than": "1d"}, {"remove_orphans": "false"}, True),
        ({"orphans_older_than": "1d"}, {"orphans_older_than": "9d"}, True),
        ({"remove_orphans": True}, {"orphans_older_than": "1d"}, True),
        ({"expire": True}, {"remove_orphans": "true", "orphans_older_than": "1d"}, True),
    ],
)
def test_a_property_only_makes_orphan_removal_milder(lake, cli, config, steps, own, stays):
    table = with_history(lake, 1)
    set_properties(lake, table, **own)
    (orphan := local(table.location()) / "data" / "orphan.parquet").write_bytes(b"x")
    os.utime(orphan, (orphan.stat().st_mtime - 2 * 86_400,) * 2)

    assert cli("run", config(maintenance=steps)).code == 0

    assert orphan.exists() == stays


@pytest.mark.parametrize(
    ("policy", "own", "rows"),
    [
        ({"deduplicate_by": "city", "latest_by": "id"}, {}, 1),
        ({"deduplicate_by": "city", "latest_by": "id"}, {"deduplicate_by": "false"}, 15),
        ({"deduplicate_by": "id", "latest_by": "id"}, {"deduplicate_by": "city"}, 15),
        ({}, {"deduplicate_by": "city", "latest_by": "id"}, 15),
        ({"deduplicate_by": "city", "latest_by": "id", "enabled": False}, {"enabled": "true"}, 15),
    ],
)
def test_a_property_can_only_turn_deduplication_off(lake, cli, config, policy, own, rows):
    table = lake.fragmented()
    set_properties(lake, table, **own)

    assert cli("run", config(policy=policy)).code == 0

    assert (len(lake.files(table)), len(lake.ids(table))) == (1, rows)


def test_a_table_that_opts_in_is_compacted_but_nothing_of_it_is_erased(lake, cli, config):
    table = with_history(lake, 5, properties={"compaction.enabled": "true"})

    cli("run", config(policy={"enabled": False}, maintenance={"expire_older_than": "0s"}))

    assert (len(lake.files(table)), len(lake.load(table).snapshots())) == (1, 6)


def test_what_is_passed_over_is_said_and_harmless_steps_are_free(lake, cli, config):
    table = with_history(lake, 2)
    set_properties(lake, table, expire="true", rewrite_manifests="true")

    [result] = by_table(cli("run", config(), "--json")).values()

    assert result["steps"] == ["rewrite_manifests"]
    assert "compaction.expire was passed over" in result["warnings"][0]


def test_a_plan_names_icebergs_own_property_too(lake):
    table = lake.fragmented(properties={"write.target-file-size-bytes": "99999"})

    setting = plan(table).options["target_file_size"]

    assert (setting.value, "write.target-file-size-bytes" in setting.source) == (99_999, True)


DEDUPLICATION = {"deduplicate_by": "city", "latest_by": "id"}


def test_a_filter_in_a_property_cannot_widen_deduplication(lake, cli, config):
    table = lake.fragmented(["Oslo", "Rome"], properties={"compaction.where": "city is not null"})

    cli("run", config(policy=DEDUPLICATION | {"where": "city = 'Oslo'"}))

    assert len(lake.ids(table)) == 1 + 15


@pytest.mark.parametrize("is_staged", [False, True])
@pytest.mark.parametrize("own", [{"deduplicate_by": "false"}, {"enabled": "true"}])
def test_deduplication_that_a_property_rules_out_never_lands(lake, cli, config, own, is_staged):
    table = lake.fragmented()
    if is_staged:
        prepare(table, Policy(**DEDUPLICATION))
    set_properties(lake, table, **own)
    settings = {"policy": DEDUPLICATION}
    if "enabled" in own:
        settings = {"policy": {"enabled": False}, "tables": {"db.events": DEDUPLICATION}}

    assert cli("run", config(**settings)).code == 0

    assert (len(lake.files(table)), len(lake.ids(table))) == (1, 15)


@pytest.mark.parametrize("own", [{"enabled": "false"}, {"retain_last": "9"}])
def test_maintenance_under_way_erases_no_more_once_the_properties_change(lake, monkeypatch, own):
    table, merge = with_history(lake), ManifestRewrite.run
    (orphan := local(table.location()) / "data" / "orphan.parquet").write_bytes(b"x")
    os.utime(orphan, (1e9, 1e9))
    monkeypatch.setattr(
        ManifestRewrite, "run", lambda step: set_properties(lake, table, **own) or merge(step)
    )

    report = maintain(table, rewrite_manifests=True, expire_older_than="0s", remove_orphans=True)

    assert (len(lake.load(table).snapshots()), orphan.exists()) == (5, True)
    assert "changed meanwhile" in report.warnings[0]
