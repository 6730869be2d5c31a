"""The manual's examples that need a server. Only their addresses are changed."""

import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.rest import RestCatalog

from compaction_assets_tests.kit.clients import s3_filesystem
from compaction_assets_tests.kit.servers.ports import free_port
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties
from compaction_assets_tests.manual.pages import example
from compaction_assets_tests.orchestration.site import wait_until
from compaction_assets_tests.servers.installed import Shell, catalog_variables
from compaction_assets_tests.servers.shop import ShopTable

pytestmark = pytest.mark.servers

PROGRAMS = Path(sys.executable).parent


def test_directory_on_s3(s3_port, monkeypatch):
    properties, folder = s3_properties(s3_port), f"{BUCKET}/manual/archive"
    s3 = s3_filesystem(properties)
    for number in range(3):
        pq.write_table(pa.table({"id": [number]}), f"{folder}/{number}.parquet", filesystem=s3)
    monkeypatch.setenv("AWS_ENDPOINT_URL", properties["s3.endpoint"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", properties["s3.access-key-id"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", properties["s3.secret-access-key"])

    exec(
        example("docs/guides/connect-catalogs-and-s3.md", "python", "Directory(").replace(
            "bucket/archive", folder
        )
    )

    merged = pq.read_table(f"{folder}/archive.parquet", filesystem=s3)
    assert merged["id"].to_pylist() == [0, 1, 2]


def test_catalog_named_in_a_file(rest_uri, s3_port, tmp_path):
    storage = s3_properties(s3_port)
    ShopTable(RestCatalog("default", uri=rest_uri, **storage), "named")
    settings = example("docs/guides/connect-catalogs-and-s3.md", "yaml", "type: rest")
    (tmp_path / ".pyiceberg.yaml").write_text(settings.replace("http://localhost:8181", rest_uri))
    variables = {"PYICEBERG_HOME": str(tmp_path), **catalog_variables("default", storage)}

    plan = Shell(tmp_path, PROGRAMS, variables).run("compaction-assets plan shop.named --json")

    assert any(part["groups"] for part in json.loads(plan)["partitions"])


def test_code_location_from_a_file(s3_port, tmp_path):
    properties = {
        "uri": f"sqlite:///{tmp_path}/catalog.db",
        "warehouse": f"s3://{BUCKET}/manual",
        **s3_properties(s3_port),
    }
    table = ShopTable(load_catalog("prod", **properties), "events")
    (tmp_path / "compaction.yaml").write_text(
        example("docs/guides/run-in-dagster.md", "yaml", "catalog:")
    )
    port = free_port()
    command = example("docs/guides/run-in-dagster.md", "sh", "dagster dev").strip()
    shell = Shell(tmp_path, PROGRAMS, catalog_variables("prod", properties))

    with shell.start(f"env {command} --port {port}"):
        wait_until(table.is_compacted)

    assert table.has_its_rows()
