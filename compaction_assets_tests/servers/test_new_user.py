"""From Dagster's own scaffold to a compacted table, with nothing but what the docs say."""

import json
import sys

import pytest
from pyiceberg.catalog.rest import RestCatalog

from compaction_assets_tests.kit.servers.ports import free_port
from compaction_assets_tests.kit.servers.s3_server import s3_properties
from compaction_assets_tests.manual.pages import example
from compaction_assets_tests.orchestration.site import wait_until
from compaction_assets_tests.servers import installed
from compaction_assets_tests.servers.shop import ShopTable

pytestmark = pytest.mark.servers

PAGE = "docs/guides/run-in-dagster.md"
DEFS = "src/lakehouse/defs/compaction/defs.yaml"
YAML = example("README.md", "yaml", "CompactionComponent")


@pytest.fixture(scope="module")
def catalog(rest_uri, s3_port):
    return RestCatalog("prod", uri=rest_uri, **s3_properties(s3_port))


@pytest.fixture(scope="module")
def tables(catalog):
    return ShopTable(catalog, "events"), ShopTable(catalog, "tmp_load")


@pytest.fixture(scope="module")
def project(catalog, tables, tmp_path_factory):
    variables = {"UV_PYTHON": sys.executable, "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0"}
    shell = installed.Shell(tmp_path_factory.mktemp("user"), installed.uv().parent, variables)
    set_up = example(PAGE, "sh", "create-dagster")
    shell.run(set_up.replace("../compaction-assets", str(installed.wheel())))
    shell.folder /= "lakehouse"

    settings = example(PAGE, "dotenv", "__URI=").replace("https://catalog.example.com", catalog.uri)
    names = "s3.endpoint", "s3.access-key-id", "s3.secret-access-key"
    storage = installed.catalog_variables("prod", {key: catalog.properties[key] for key in names})
    (shell.folder / ".env").write_text(settings + "".join(f"{k}={v}\n" for k, v in storage.items()))
    shell.run(example(PAGE, "sh", "dg scaffold"))
    shell.run("uv run dg check yaml && uv run dg check defs")
    assert "shop.*" in (shell.folder / DEFS).read_text()
    (shell.folder / DEFS).write_text(YAML)
    return shell


def test_dg_finds_checks_and_lists_the_component(project):
    components = project.run("uv run dg list components --json")
    assert '"compaction_assets.CompactionComponent"' in components
    assert "validated successfully" in project.run("uv run dg check yaml")
    assert "loaded successfully" in project.run("uv run dg check defs")

    project.run("uv run dg list defs --json > defs.json")

    assets = json.loads((project.folder / "defs.json").read_text())["assets"]
    keys = {asset["asset_key"] for asset in assets}
    assert {"shop/events/rewritten", "shop/events/compacted"} <= keys
    assert not any("tmp_" in key for key in keys)


def test_misspelled_key_is_named_with_the_right_one(project):
    (project.folder / DEFS).write_text(YAML.replace("start_sensors", "start_sensor"))
    try:
        said = project.run("uv run dg check defs", succeeds=False)
    finally:
        (project.folder / DEFS).write_text(YAML)

    assert "'start_sensor'. Did you mean 'start_sensors'?" in said


def test_sensors_of_dg_dev_compact_the_table(project, tables):
    events, excluded = tables
    port = free_port()

    with project.start(f"uv run dg dev --host 127.0.0.1 --port {port}") as dev:
        wait_until(
            lambda: dev.poll() is not None or (events.is_compacted() and not events.strays()), 600
        )
        assert dev.poll() is None, (project.folder / "server.log").read_text()

    assert events.has_its_rows()
    assert excluded.is_untouched()
