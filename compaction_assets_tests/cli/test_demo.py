import os
import socket
import subprocess
import sys
import threading
import time
from datetime import timedelta

import psutil
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import load_catalog

from compaction_assets import CompactionError, Directory, Policy, compact, maintain
from compaction_assets.demo import demo_lake, folder, writer
from compaction_assets.demo.demo_lake import CUSTOMERS, DIRECTORY, EVENTS, ORDERS
from compaction_assets.demo.narration import Narrator
from compaction_assets.orchestration import compaction_definitions
from compaction_assets_tests.manual.pages import example

pytestmark = pytest.mark.slow


@pytest.fixture
def catalog(tmp_path):
    """Of a demo that was built over a former one."""
    (tmp_path / ".compaction-demo").write_text("")
    (tmp_path / "catalog.db").write_text("from the last time")
    (tmp_path / "dagster").mkdir()
    folder.rebuild(tmp_path)
    with load_catalog(demo_lake.CATALOG_NAME, **demo_lake.catalog_properties(tmp_path)) as opened:
        yield opened


def in_order(rows):
    return rows.sort_by([(name, "ascending") for name in rows.column_names]).combine_chunks()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_every_part_of_the_lake_compacts_to_the_same_rows_and_is_told_once(catalog, tmp_path):
    narrator, logs = Narrator(catalog, tmp_path), tmp_path / DIRECTORY
    introduction = narrator.introduction()
    assert narrator.news() == []

    for name, options in demo_lake.settings(tmp_path)["tables"].items():
        table = catalog.load_table(name)
        rows, files = table.scan().to_arrow(), len(table.scan().plan_files())
        compact(table, Policy(**options or {}))
        scan = table.refresh().scan()
        left = len(scan.plan_files())

        assert in_order(scan.to_arrow().cast(rows.schema)).equals(in_order(rows))
        assert left * 20 < files
        assert f"{len(rows):,} rows in {files} files" in introduction
        (line,) = narrator.news()
        assert line.startswith(name)
        assert f"→ {left}; the table has {len(rows):,} rows in {left} file" in line

    rows = pq.read_table(logs, partitioning=None)
    compact(Directory(logs))
    assert in_order(pq.read_table(logs, partitioning=None)).equals(in_order(rows))
    assert narrator.news() + narrator.news() + narrator.news() == [f"{DIRECTORY}     72 files → 3"]

    tasks = catalog.load_table(ORDERS).scan().plan_files()
    pieces = [pq.read_table(task.file.file_path)["customer_id"].to_pylist() for task in tasks]
    ids = [id for piece in sorted(pieces) for id in piece]
    assert len(pieces) > 1
    assert ids == sorted(ids)

    maintain(catalog.load_table(EVENTS), expire_older_than="0s")
    assert narrator.news() == [f"{EVENTS}     snapshots expired: 7"]


def test_delete_files_leave_the_latest_row_of_each_customer(catalog):
    scan = catalog.load_table(CUSTOMERS).scan()
    tasks = scan.plan_files()
    stored = pq.read_table([task.file.file_path for task in tasks], partitioning=None)
    latest = stored.group_by("customer_id").aggregate([("updated_at", "max")])
    found = scan.select("customer_id", "updated_at").to_arrow()

    assert len(found) < 0.9 * len(stored)
    assert in_order(found).columns == in_order(latest).columns


def test_writer_appends_quietly_outlasts_a_lost_table_and_stops(catalog, monkeypatch, capsys):
    monkeypatch.setattr(writer, "FLUSH_INTERVAL", timedelta(milliseconds=10))
    commits = len(catalog.load_table(EVENTS).snapshots())
    catalog.rename_table(EVENTS, "shop.away")
    others = set(threading.enumerate())
    said = []

    with writer.live_writer(catalog):
        (thread,) = set(threading.enumerate()) - others
        wait_until(lambda: said.append(capsys.readouterr().err) or any(said))
        time.sleep(0.1)
        catalog.rename_table("shop.away", EVENTS)
        wait_until(lambda: len(catalog.load_table(EVENTS).snapshots()) >= commits + 3)

    assert not thread.is_alive()
    assert "".join([*said, capsys.readouterr().err]).count("The writer cannot append") == 1


def test_definitions_have_assets_for_every_part_and_run_by_themselves(tmp_path):
    defs = compaction_definitions(**demo_lake.settings(tmp_path))

    keys = {key.to_user_string() for key in defs.resolve_all_asset_keys()}
    assert keys == {"access_logs/rewritten", "access_logs/compacted", "compaction/demo/health"} | {
        f"shop/{table}/{asset}"
        for table in ("events", "customers", "orders")
        for asset in ("rewritten", "compacted", "maintained")
    }
    started = [
        each.name.partition("__")[0]
        for each in (*defs.sensors, *defs.schedules)
        if each.default_status.value == "RUNNING"
    ]
    assert {"rewrite_sensor", "commit_sensor", "maintenance_schedule"} <= set(started)


def test_example_in_the_manual_reaches_the_demos_table(tmp_path):
    folder.rebuild(tmp_path / ".demo")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    said = subprocess.check_output(
        example("docs/guides/try-the-demo.md", "sh", "plan"),
        shell=True,
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        text=True,
    )

    assert "336 files" in said


def test_demo_stops_once_its_folder_has_passed_a_gigabyte(tmp_path):
    (tmp_path / "dagster").mkdir()
    (history := tmp_path / "dagster" / "runs.db").touch()
    os.truncate(history, 2**30)
    folder.refuse_to_outgrow(tmp_path)

    (tmp_path / "dagster.log").write_text("more")
    with pytest.raises(CompactionError, match=r"has grown past 1\.0 GiB"):
        folder.refuse_to_outgrow(tmp_path)


def test_folder_that_the_demo_did_not_make_is_left_alone(cli, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")

    outcome = cli("demo", "--folder", tmp_path, "--no-browser")

    assert outcome.code == 1
    assert f"{tmp_path} holds files that the demo did not make" in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_folder_of_a_running_demo_is_left_alone(cli, tmp_path):
    (tmp_path / ".compaction-demo").write_text(folder._signature(psutil.Process(os.getppid())))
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
