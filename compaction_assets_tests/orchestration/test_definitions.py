import re

import dagster as dg
import pytest

from compaction_assets import InvalidPolicyError, Policy, compaction_definitions
from compaction_assets.lake.config import LakeConfig
from compaction_assets.lake.settings import describe_lake
from compaction_assets.orchestration.factory import definitions_from_file
from compaction_assets.orchestration.names import as_markdown


def from_yaml(tmp_path, text: str) -> dg.Definitions:
    path = tmp_path / "compaction.yaml"
    path.write_text(text)
    return definitions_from_file(path)


def running(defs: dg.Definitions) -> set[str]:
    return {
        each.name.partition("__")[0]
        for each in [*defs.sensors, *defs.schedules]
        if each.default_status.value == "RUNNING"
    }


@pytest.mark.filterwarnings("error")
def test_two_catalogs_merge_with_a_users_definitions_and_neither_is_called():
    @dg.asset
    def orders(): ...

    defs = dg.Definitions.merge(
        dg.Definitions(assets=[orders], executor=dg.in_process_executor),
        compaction_definitions(catalog="no-such", tables=["db.events"]),
        compaction_definitions(catalog="no_such", tables=["db.events"], key_prefix="eu"),
    )

    dg.Definitions.validate_loadable(defs)
    assert {key.to_user_string() for key in defs.resolve_all_asset_keys()} == {
        "compaction/no-such/health",
        "eu/compaction/no_such/health",
        "orders",
        "db/events/rewritten",
        "db/events/compacted",
        "eu/db/events/rewritten",
        "eu/db/events/compacted",
    }


def test_awkward_names_do_not_collide():
    tables = ["db.a-b", "db.a_b", "db.a b", "db.`a.b`", "db.a.b", "db.a__b", "db__a.b", "db_.a"]
    tables += ["db._a", "db.a/b", "db.注文", "db.顧客", "db.são", "db.sao", "class.input", "1.2"]

    defs = compaction_definitions(tables=tables)

    dg.Definitions.validate_loadable(defs)
    specs = defs.resolve_all_asset_specs()
    assert len({spec.key for spec in specs}) == 2 * len(tables) + 1
    assert len({spec.partitions_def.name for spec in specs if spec.partitions_def}) == len(tables)
    assert dg.AssetKey(["db", "a-b", "compacted"]) in {spec.key for spec in specs}


def test_only_what_changes_no_table_starts_unasked():
    harmless = {"health_sensor", "recovery_sensor", "partition_sensor", "sweep_sensor"}
    asked = compaction_definitions(tables=["a.b"], start_sensors=True, cron_schedule="0 * * * *")

    assert running(compaction_definitions(tables=["a.b"])) == harmless
    assert running(asked) == harmless | {"rewrite_sensor", "commit_sensor", "backfill_schedule"}


def test_table_overrides_only_the_options_that_it_names():
    tables = {"db.a": Policy(min_input_files=5), "db.b": {"quiet_period": None}}

    policy = Policy(min_input_files=2, quiet_period="1h")

    lake = describe_lake(LakeConfig(tables=tables, policy=policy))

    assert lake.table("db.a").policy.options == Policy(min_input_files=5, quiet_period="1h")
    assert lake.table("db.b").policy.options == Policy(min_input_files=2, quiet_period=None)


def test_run_config_takes_every_policy_option():
    job = compaction_definitions(tables=["a.b"]).resolve_job_def("rewrite__default__compaction")
    policy = Policy().model_dump(mode="json")

    config = dg.validate_run_config(
        job, {"ops": {"plan": {"config": {"table": "a.b", "policy": policy}}}}
    )

    assert config["ops"]["plan"]["config"]["policy"].keys() == Policy.model_fields.keys()


def test_name_cannot_break_out_of_its_code_span():
    assert as_markdown("db.`[x](y)`\n# z") == "``db.`[x](y)` # z``"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("table: [db.a]", "no key 'table'. Did you mean 'tables'?"),
        ("catalog: prod", "tables must list at least one name"),
        ("tables: db.a", "tables must list at least one name"),
        ("tables: [events]", "tables cannot hold 'events'"),
        ("tables: [db.a, db.a]", "names 'db.a' twice"),
        ("tables: [db.a]\ntables: [db.b]", "'tables' is given twice, again on line 2"),
        ("tables: {db.a: {quiet: 1h}}", "tables: db.a: There is no option 'quiet'"),
        ("tables: [db.a]\npolicy: {target_file_size: big}", "policy: target_file_size cannot be"),
        ("tables: [db.a]\ncron_schedule: often", "cron_schedule cannot be 'often'"),
        ("tables: [db.a]\nstart_sensors: maybe", "start_sensors cannot be 'maybe'"),
        ("tables: [db.a]\ncatalog_properties: {s3: {key: hunter2}}", "s3 must be text"),
        ("tables: [db.a]\ncatalog_properties:\n  token: 'hunter2", "Correct the YAML on line 3"),
        ("catalog:\u00a0prod\ntables: [db.a]", "no-break space"),
        ("", "must hold keys and values"),
    ],
)
def test_mistake_in_the_yaml_is_named(tmp_path, text, message):
    with pytest.raises(InvalidPolicyError, match=re.escape(message)) as raised:
        from_yaml(tmp_path, text)

    assert "compaction.yaml" in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_yaml_keeps_names_as_they_were_typed(tmp_path):
    defs = from_yaml(tmp_path, "catalog: no\ntables: [2024.10]\nstart_sensors: no")

    assert dg.AssetKey(["2024", "10", "compacted"]) in defs.resolve_all_asset_keys()
    assert defs.resolve_job_def("commit__no__compaction")
    assert "rewrite_sensor" not in running(defs)
