import asyncio
import inspect
import re

import dagster as dg
import pytest
from dagster._core.code_pointer import CodePointer
from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext
from dagster._core.definitions.reconstruct import (
    initialize_repository_def_from_pointer,
    reconstruct_repository_def_from_pointer,
)

from compaction_assets import CompactionComponent, CompactionError, Policy, compaction_definitions
from compaction_assets.lake.config import LakeConfig
from compaction_assets.lake.settings import describe_lake
from compaction_assets_tests.orchestration.project import tables_of
from compaction_assets_tests.orchestration.site import SCHEMA, TABLE

NAMES = ["db.events", "db.clicks", "db.tmp_1", "db.eu.orders", "db2.events", "other.eu.orders"]


def create_empty(site, *names):
    for name in names:
        parts = tuple(name.split(".")) if isinstance(name, str) else name
        site.catalog.create_namespace_if_not_exists(parts[:-1])
        site.catalog.create_table(parts, SCHEMA)


def cause_of(raised) -> str:
    error = raised.value
    while not isinstance(error, CompactionError):
        error = error.__cause__
    return str(error)


def test_function_and_component_take_the_same_settings():
    arguments = inspect.signature(compaction_definitions).parameters

    assert arguments.keys() - {"get_asset_spec"} == LakeConfig.model_fields.keys()
    for name in ("catalog", "start_sensors", "max_runs_in_flight"):
        assert arguments[name].default == LakeConfig.model_fields[name].default


def test_table_found_by_a_pattern_is_compacted(site, project):
    ids = site.create()
    defs = project.load(**site.arguments(tables=["db.*"]))

    assert site.follow(defs, "rewrite").success
    assert site.follow(defs, "commit").success

    assert (site.files_by_day(), site.ids()) == ({1: 1, 2: 1, 3: 1}, ids)
    assert site.records() == []


@pytest.mark.parametrize(
    ("tables", "exclude", "expected"),
    [
        (["db.*"], None, {"db.events", "db.clicks", "db.tmp_1"}),
        (["db.*"], "db.TMP_*", {"db.events", "db.clicks"}),
        (["db.*", "db.tmp_1"], ["db.tmp_*", "db.clicks"], {"db.events", "db.tmp_1"}),
        (["*.events"], None, {"db.events", "db2.events"}),
        (["*.*.*"], ["other.*.*"], {"db.eu.orders"}),
        (["db*.e*s", "db.e*"], None, {"db.events", "db2.events"}),
        (["db.nothing*"], None, set()),
    ],
)
def test_patterns_and_exclusions(site, tables, exclude, expected):
    create_empty(site, *NAMES)

    assert tables_of(site.definitions(tables=tables, exclude=exclude)) == expected


def test_exclusion_that_matches_nothing_is_pointed_out(site, caplog):
    create_empty(site, TABLE)

    site.definitions(tables=["db.*"], exclude=["db.evnts", "db.tmp_*"])

    assert "db.evnts matches no table" in caplog.text
    assert "db.tmp_* matches no table" in caplog.text


def test_star_in_backticks_and_odd_names_stay_text():
    found = [("db", "a.b"), ("db", "x*"), ("db", "x1"), ("db", "(x)"), ("db", "a`b")]

    lake = describe_lake(LakeConfig(tables=["db.*"], exclude=["db.`x*`", "db.(*"]), found)

    assert {table.name: table.identifier for table in lake.tables.values()} == {
        "db.`a.b`": ("db", "a.b"),
        "db.x1": ("db", "x1"),
        "db.`a``b`": ("db", "a`b"),
    }


def test_later_patterns_and_then_the_name_override_the_defaults():
    tables = [
        {"db.events": {"min_input_files": 9, "maintenance": {"remove_orphans": True}}},
        {"db.*": {"min_input_files": 2, "quiet_period": "1h", "maintenance": False}},
        {"*.e*": {"quiet_period": "2h"}},
    ]
    attributes = LakeConfig(tables=tables, policy={"branch": "b"}, maintenance={"expire": True})

    lake = describe_lake(attributes, [("db", "events"), ("db", "clicks")])

    events, clicks = lake.table("db.events"), lake.table("db.clicks")
    assert events.policy.options == Policy(branch="b", min_input_files=9, quiet_period="2h")
    assert clicks.policy.options == Policy(branch="b", min_input_files=2, quiet_period="1h")
    assert events.policy.sources == {
        "branch": "the lake's policy",
        "min_input_files": "tables: db.events",
        "quiet_period": "tables: *.e*",
    }
    # The pattern turned expiry off, and the table asks only for orphan removal.
    assert (events.maintenance.resolved().expire, events.maintenance.resolved().remove_orphans) == (
        False,
        True,
    )
    assert clicks.maintenance.resolved() is None


def test_catalog_is_asked_once_and_then_only_on_a_refresh(site, project):
    create_empty(site, TABLE)
    arguments = site.arguments(tables=["db.*"])
    assert tables_of(project.load(**arguments)) == {TABLE}
    create_empty(site, "db.clicks")
    unreachable = arguments | {"catalog_properties": {"uri": "sqlite:////no/such/folder/c.db"}}

    assert tables_of(project.load(**unreachable)) == {TABLE}

    asyncio.run(CompactionComponent(**arguments).refresh_state(project.folder))
    assert tables_of(project.load(**unreachable)) == {TABLE, "db.clicks"}


def test_other_patterns_or_a_damaged_list_ask_again(site, project):
    create_empty(site, TABLE, "db2.events")
    project.load(**site.arguments(tables=["db.*"]))
    assert tables_of(project.load(**site.arguments(tables=["db2.*"]))) == {"db2.events"}

    first, second = project.folder.rglob("state")
    first.write_text('{"format_version": 1, "tab')
    second.write_text('{"format_version": 2, "tables": []}')

    assert tables_of(project.load(**site.arguments(tables=["db.*"]))) == {TABLE}
    assert tables_of(project.load(**site.arguments(tables=["db2.*"]))) == {"db2.events"}


def test_secret_from_the_environment_stays_text_and_out_of_the_state(site, project, monkeypatch):
    create_empty(site, TABLE)
    monkeypatch.setenv("LAKE_SECRET", "1_000_000")
    monkeypatch.setenv("NAMESPACE", "db")
    properties = {"token": "{{ env.LAKE_SECRET }}", "echo": False}
    arguments = site.arguments(properties, tables=["{{ env.NAMESPACE }}.*"])

    assert tables_of(project.load(**arguments)) == {TABLE}

    assert b"000" not in next(project.folder.rglob("state")).read_bytes()
    catalog = describe_lake(LakeConfig(**site.arguments(properties))).connector()()
    assert (catalog.properties["token"], catalog.properties["echo"]) == ("1_000_000", "false")


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"excludes": ["db.a"]}, "no key 'excludes'. Did you mean 'exclude'?"),
        ({"policy": {"target_size": "1GB"}}, "policy: There is no option 'target_size'. Did you"),
        ({"tables": {"db.a": {"maintainance": False}}}, "db.a: There is no option 'maintainance'"),
        ({"maintenance": {"expires": True}}, "maintenance: There is no option 'expires'. Did you"),
        ({"assets": {"group": "x"}}, "assets: There is no key 'group'. Did you mean 'group_name'?"),
        ({"assets": {"group_name": "my lake"}}, "assets: group_name cannot be 'my lake'"),
        ({"assets": {"key": "{name}"}}, "assets: key cannot be '{name}'"),
        ({"assets": {"deps": {"table": None}}}, "give an asset key in quotes"),
        ({"tables": ["db.a", "db2.a"], "assets": {"key": "{table}"}}, "the same key, a"),
        ({"exclude": ["db.a"]}, "exclude cannot hold 'db.a'"),
        ({"max_runs_in_flight": 0}, "max_runs_in_flight cannot be 0"),
        ({"executor": {"type": "no_such.executor"}}, "No module named 'no_such'"),
        ({"executor": "dagster.job"}, "it is not an executor"),
        ({"catalog": "{{ env.NOT_SET }}"}, "catalog needs the environment variable NOT_SET"),
        ({"catalog_properties": {"token": 123456}}, "token must be text. Put quotes"),
        ({"tables": ["nowhere.*"]}, "has no namespace 'nowhere'"),
    ],
)
def test_mistake_is_named(site, project, attributes, message):
    with pytest.raises(Exception, match=r"defs\.yaml") as raised:
        project.load(**site.arguments() | attributes)

    assert re.search(re.escape(message), cause_of(raised))


def test_assets_can_be_renamed_regrouped_and_follow_a_users_own(site, project):
    ids = site.create(days=[1])
    order = []

    @dg.asset(key=["db", "events"])
    def events() -> None:
        order.append(site.outputs())

    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(["x"]))
    def partitioned() -> None: ...

    own = {"deps": ["{namespace}/{table}", "partitioned"], "group_name": "{namespace}_lake"}
    settings = {"tables": [{TABLE: {"assets": own}}], "assets": {"key": "ice/{table}"}}
    ours = project.load(**site.arguments(maintenance={"expire": True}, **settings))
    defs = dg.Definitions.merge(ours, dg.Definitions(assets=[events, partitioned]))
    keys = [dg.AssetKey(["ice", "events", last]) for last in ("rewritten", "compacted")]

    assert site.materialize(defs, "day=1", assets=[events.key, *keys]).success

    specs = {spec.key: spec for spec in defs.resolve_all_asset_specs()}
    assert {dep.asset_key for dep in specs[keys[0]].deps} == {events.key, partitioned.key}
    assert {s.group_name for key, s in specs.items() if key.path[0] == "ice"} == {"db_lake"}
    assert order == [[]]
    assert site.shown(keys[1])["day=1"]["files_after"] == 1
    assert site.ids() == ids


@pytest.mark.parametrize(
    "executor", [dg.in_process_executor, {"type": "dagster.in_process_executor"}]
)
def test_any_executor_goes_on_the_jobs_that_rewrite(executor):
    defs = compaction_definitions(tables=[TABLE], executor=executor)

    for role in ("rewrite", "backfill"):
        job = defs.resolve_job_def(f"{role}__default__compaction")
        assert job.executor_def.name == "in_process"
    assert defs.executor is None


def test_run_inherits_the_list_that_its_code_server_made(site, monkeypatch):
    create_empty(site, TABLE)
    code = site.folder / f"location_{site.folder.name}.py"
    arguments = site.arguments(tables=["db.*"])
    code.write_text(
        "import dagster as dg, compaction_assets as ca\n"
        f"defs = dg.definitions(lambda: ca.compaction_definitions(**{arguments}))"
    )
    monkeypatch.setattr(DefinitionsLoadContext, "_instance", None)
    pointer = CodePointer.from_python_file(str(code), "defs", None)
    noted = initialize_repository_def_from_pointer(pointer).repository_load_data
    create_empty(site, "db.clicks")

    in_a_run = reconstruct_repository_def_from_pointer(pointer, noted)

    assert {k.path[1] for k in in_a_run.asset_graph.get_all_asset_keys() if k.path[0] == "db"} == {
        "events"
    }
    restarted = initialize_repository_def_from_pointer(pointer)
    assert {k.path[1] for k in restarted.asset_graph.get_all_asset_keys() if k.path[0] == "db"} == {
        "events",
        "clicks",
    }
