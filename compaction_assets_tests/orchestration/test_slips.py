"""A slip in YAML or run config is refused, and `false` beats anything inherited."""

import re
from datetime import timedelta

import dagster as dg
import pytest

from compaction_assets import InvalidPolicyError
from compaction_assets.lake.config import LakeConfig
from compaction_assets.lake.settings import describe_lake
from compaction_assets_tests.orchestration.project import Project
from compaction_assets_tests.orchestration.test_definitions import from_yaml
from compaction_assets_tests.orchestration.test_maintenance import (
    EXPIRE_ALL,
    compacted,
    materialize,
)

FOUND = [("db", "a"), ("db", "audit")]
AGES = {"expire_older_than": "30d", "orphans_older_than": "9d"}
OWN = "maintenance: {expire_older_than: 30d, expire: true}\ntables:\n  db.a:\n    maintenance: "


def lake_of(**attributes):
    return describe_lake(LakeConfig(**attributes), FOUND)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tables: [db.*]\nexclude: db.tmp_*, db.audit", "[db.tmp_*, db.audit]"),
        ("tables: [db.*]\nexclude: [db.tmp_* db.audit]", "[db.tmp_*, db.audit]"),
        ("tables: [db.*]\nexclude:\n- db.audit,", "[db.audit]"),
        ("tables: db.a; db.b", "[db.a, db.b]"),
        ("tables: [db.*]\nexclude:", "exclude has no value"),
        ("tables: [db.a]\ncatalog:", "catalog must be a name"),
        ("directories: {a: {path: /a, name_pattern: }}", "name_pattern has no value"),
        ("directories: {a: ' '}", "must be a path"),
        (OWN, "maintenance must hold options"),
        (OWN + "{expire_older_than: }", "expire_older_than has no value"),
        (OWN + "{expire: no, expire_older_than: 1d}", "Remove one of them"),
        (OWN + "{expire: }", "expire cannot be None"),
        (OWN + "{checkpoint_keys: }", "checkpoint_keys cannot be None"),
    ],
)
def test_slip_in_the_yaml_is_named(tmp_path, text, message):
    with pytest.raises(InvalidPolicyError, match=re.escape(message)):
        from_yaml(tmp_path, text)


@pytest.mark.parametrize(
    ("line", "message"), [("catalog:", "must be a name"), ("tables: [db.b]", "given twice")]
)
def test_slip_in_a_component_is_named(tmp_path, line, message):
    text = f"type: compaction_assets.CompactionComponent\nattributes:\n  tables: [db.a]\n  {line}\n"

    with pytest.raises(Exception, match=r"defs\.yaml") as raised:
        Project(tmp_path).load_text(text)

    assert message in str(raised.value.__cause__)


@pytest.mark.parametrize("off", [False, "false", "no"])
def test_false_beats_an_inherited_age(off):
    tables = {
        "db.a": {"maintenance": {"expire": off}},
        "db.audit": {"maintenance": {"expire": off, "remove_orphans": off}},
    }

    lake = lake_of(tables=tables, maintenance=AGES)

    own = lake.table("db.a").maintenance.resolved()
    assert (own.expires, own.orphan_age) == (False, timedelta(days=9))
    assert lake.table("db.audit").maintenance.resolved() is None


def test_only_the_step_that_is_named_comes_back_on_and_with_its_inherited_age():
    tables = {"db.*": {"maintenance": False}, "db.a": {"maintenance": {"expire": True}}}

    own = lake_of(tables=tables, maintenance=AGES).table("db.a").maintenance.resolved()

    assert (own.expire_older_than, own.orphan_age) == (timedelta(days=30), None)


@pytest.mark.parametrize("off", [False, "false", []])
def test_false_beats_inherited_deduplication(off):
    policy = {"deduplicate_by": "id, day", "latest_by": "version"}

    lake = lake_of(tables={"db.*": None, "db.a": {"deduplicate_by": off}}, policy=policy)

    assert lake.table("db.a").policy.options.deduplicate_by == ()
    assert lake.table("db.audit").policy.options.deduplicate_by == ("id", "day")


def test_exclusion_that_matches_nothing_warns(caplog):
    lake_of(tables=["db.*"], exclude=["db.tpm_*", "db.aud*"])

    assert [record.args for record in caplog.records] == [("db.tpm_*",)]


def test_options_under_a_name_in_the_wrong_case_are_not_passed_over():
    with pytest.raises(InvalidPolicyError, match=r"the catalog spells 'db\.audit'"):
        lake_of(tables={"db.*": None, "db.Audit": {"maintenance": False}}, maintenance=AGES)


def test_run_config_turns_expiry_off_and_a_dry_run_states_the_cutoff(site):
    _, inputs = compacted(site)
    defs = site.definitions(maintenance=EXPIRE_ALL)

    assert materialize(site, defs, maintenance={"expire": False}).success
    dry = materialize(site, defs, dry_run=True, maintenance={"checkpoint_keys": ["offset"]})
    for unclear in (None, "no"):
        with pytest.raises(dg.DagsterInvalidConfigError):
            materialize(site, defs, dry_run=unclear)

    assert all(path.exists() for path in inputs)
    [event] = dry.get_asset_observation_events()
    shown = event.event_specific_data.asset_observation.metadata
    assert shown["snapshots_to_expire"].value > 0
    assert shown["expiry_cutoff"].value in shown["summary"].value


def test_options_under_a_pattern_in_the_wrong_case_are_not_passed_over():
    with pytest.raises(InvalidPolicyError, match=r"the catalog spells 'db\.audit'"):
        lake_of(tables={"db.*": None, "db.AU*": {"maintenance": False}}, maintenance=AGES)


def test_pattern_with_options_that_plainly_misses_only_warns(caplog):
    lake_of(tables={"db.*": None, "db.x*": {"maintenance": False}}, maintenance=AGES)

    assert [record.args for record in caplog.records] == [("db.x*",)]


def test_over_indented_exclusion_is_named(tmp_path):
    with pytest.raises(InvalidPolicyError, match=r"Indent each .* \[db\.m, db\.x\]"):
        from_yaml(tmp_path, "tables: [db.*]\nexclude:\n  - db.m\n    - db.x")
