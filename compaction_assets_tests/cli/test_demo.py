import os
import socket

import psutil
from pyiceberg.catalog import load_catalog

from compaction_assets.cli import demo, demo_lake


def test_rebuilding_replaces_a_former_demo_with_a_fragmented_table(tmp_path):
    (tmp_path / ".compaction-demo").write_text("")
    (tmp_path / "catalog.db").write_text("from the last time")
    (tmp_path / "dagster").mkdir()

    demo.rebuild(tmp_path)

    with load_catalog(demo_lake.CATALOG_NAME, **demo_lake.catalog_properties(tmp_path)) as catalog:
        table = catalog.load_table(demo_lake.TABLES[0])
    tasks = list(table.scan().plan_files())
    rows = sum(task.file.record_count for task in tasks)
    assert demo.describe_size(table) == f"{rows:,} rows in {len(tasks)} files"
    assert len(tasks) > 300
    assert 1 < len({task.file.partition[0] for task in tasks}) < 10


def test_folder_that_the_demo_did_not_make_is_left_alone(cli, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")

    outcome = cli("demo", "--folder", tmp_path, "--no-browser")

    assert outcome.code == 1
    assert f"{tmp_path} holds files that the demo did not make" in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_folder_of_a_running_demo_is_left_alone(cli, tmp_path):
    (tmp_path / ".compaction-demo").write_text(demo._signature(psutil.Process(os.getppid())))
    (tmp_path / "catalog.db").touch()

    outcome = cli("demo", "--folder", tmp_path, "--no-browser")

    assert outcome.code == 1
    assert f"as process {os.getppid()}" in outcome.err
    assert (tmp_path / "catalog.db").exists()


def test_taken_port_is_named_before_anything_is_built(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        outcome = cli("demo", "--folder", tmp_path, "--port", port, "--no-browser")

    assert outcome.code == 1
    assert f"port {port}" in outcome.err
    assert not list(tmp_path.iterdir())


def test_lake_folder_is_absolute_and_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COMPACTION_DEMO_FOLDER", raising=False)
    assert demo_lake.lake_folder() == tmp_path / ".demo"

    monkeypatch.setenv("COMPACTION_DEMO_FOLDER", "elsewhere")
    assert demo_lake.lake_folder() == tmp_path / "elsewhere"
