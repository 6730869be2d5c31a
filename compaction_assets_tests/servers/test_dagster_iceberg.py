"""The guide's recipe, with the real package. It needs no server, but it does need a download."""

import shlex
import sys

import dagster as dg
import pytest
from pyiceberg.catalog import _ENV_CONFIG

from compaction_assets_tests.kit import CACHE
from compaction_assets_tests.kit.environments import run_installer
from compaction_assets_tests.manual.pages import example
from compaction_assets_tests.orchestration.conftest import site  # noqa: F401
from compaction_assets_tests.orchestration.site import COMPACTED, REWRITTEN
from compaction_assets_tests.servers.installed import catalog_variables

pytestmark = pytest.mark.servers

PAGE = "docs/guides/compact-dagster-iceberg-tables.md"


@pytest.fixture(scope="module")
def packages():
    folder = CACHE / "peers" / "dagster-iceberg"
    for line in example(PAGE, "sh", "pip install").splitlines():
        command = *shlex.split(line), "--upgrade", "--target", folder
        run_installer("dagster-iceberg", sys.executable, "-m", *command)
    return folder


@pytest.mark.parametrize("has_namespace", [True, False])
def test_partitioned_upstream_is_linked_and_compacted(site, packages, monkeypatch, has_namespace):  # noqa: F811
    monkeypatch.syspath_prepend(packages)
    for name, value in catalog_variables("test", site.properties).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(_ENV_CONFIG, "config", type(_ENV_CONFIG)().config)
    site.catalog.create_namespace("db")
    recipe = example(PAGE, "python", "namespace=").replace("prod", "test").replace("shop", "db")
    if not has_namespace:
        recipe = recipe.replace(', namespace="db"', "").replace("{table}", "{namespace}/{table}")
        recipe = recipe.replace("@dg.asset(", '@dg.asset(key_prefix="db",')
    exec(recipe, scope := {})
    defs, upstream = scope["defs"], scope["events"].key
    dg.Definitions.validate_loadable(defs)
    job = defs.resolve_implicit_global_asset_job_def()
    for region in ["eu", "us"] * 5:
        job.execute_in_process(
            instance=site.instance, partition_key=region, asset_selection=[upstream]
        )
    rows = site.catalog.load_table("db.events").scan().to_arrow().sort_by("run")

    site.tick(defs, "partition")
    europe, _ = site.instance.get_dynamic_partitions("compaction__test__db__events")
    assert site.materialize(defs, europe).success
    assert len(site.live_files()) == 6
    assert site.follow(defs, "rewrite").success
    assert site.follow(defs, "commit").success

    assert defs.resolve_asset_graph().get(REWRITTEN).parent_keys == {upstream}
    assert len(site.live_files()) == 2
    assert [*site.shown(COMPACTED)] == ["part_region=eu", "part_region=us"]
    after = site.catalog.load_table("db.events").scan().to_arrow().sort_by("run")
    assert (len(rows), after.to_pylist()) == (10, rows.to_pylist())
