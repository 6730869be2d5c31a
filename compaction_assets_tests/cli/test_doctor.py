import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from compaction_assets.cli.commands import run
from compaction_assets_tests.lake.conftest import catalog_flag  # noqa: F401


@pytest.fixture
def doctor(lake, request, capsys):
    flag = request.getfixturevalue("catalog_flag")

    def checks(*arguments: str) -> tuple[int, dict[str, str]]:
        code = run(["doctor", flag, *arguments, "--json"])
        found = json.loads(capsys.readouterr().out)
        said = {c["name"]: f"{c['status']}: {c['detail']}" for c in found.get("checks", ())}
        return code, {
            name: text for name, text in said.items() if not text.startswith("ok")
        } or found

    return checks


@pytest.mark.parametrize("named", [(), ("db.events",)])
def test_sound_table_passes_and_is_left_as_it_was(lake, doctor, named):
    folder = Path(lake.fragmented().location().removeprefix("file://"))
    before = set(folder.rglob("*"))

    code, found = doctor(*named)

    assert (code, {check["status"] for check in found["checks"]}) == (0, {"ok"})
    assert set(folder.rglob("*")) == before


def test_wrong_clock_fails(lake, doctor, monkeypatch):
    lake.fragmented()
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 600)

    code, notes = doctor()

    assert (code, notes["clocks"][:44]) == (1, "failed: The store's is 600 s behind ours. Ag")


def test_slips_are_named(lake, doctor):
    lake.fragmented()

    assert "has no table 'db.evnets'" in doctor("db.evnets")[1]["load table"]
    assert "give one as namespace.table" in doctor("db.*")[1]["error"]["message"]
    code, notes = doctor("--staging-location=/proc/nowhere")
    assert (code, notes["staging"][:20]) == (1, "failed: Cannot write")


def test_catalog_that_cannot_be_opened_is_the_only_check(capsys):
    assert run(["doctor", "--catalog=nope"]) == 1

    headline, check = capsys.readouterr().out.splitlines()
    assert headline == "The catalog nope: a check failed."
    assert check.startswith("failed   catalog      Cannot open the catalog 'nope'")


def test_catalog_without_tables_fails(doctor):
    code, notes = doctor()

    assert (code, notes["load table"][:34]) == (1, "failed: The catalog shows no table")


@pytest.mark.parametrize(
    ("properties", "code", "said"),
    [
        ({"compaction.min_imput_files": "2"}, 1, "failed: "),
        ({"compaction.enabled": "false"}, 0, "limited: paused by"),
    ],
)
def test_properties_that_stop_a_compaction(lake, doctor, properties, code, said):
    lake.fragmented(properties=properties)

    found = doctor()

    assert (found[0], found[1]["options"][: len(said)]) == (code, said)


def test_database_that_takes_no_update(lake, monkeypatch, capsys):
    lake.fragmented()
    uri = lake.properties["uri"].replace(":///", ":///file:") + "?mode=ro&uri=true"
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", uri)

    assert run(["doctor", "--catalog=lake"]) == 1
    assert "Missing: UPDATE on iceberg_tables" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("listed", "said"),
    [
        ("tables: [db.events, db.gone]", "db.gone: The catalog 'lake' has no table"),
        ("directories: {logs: /no/such/folder}", "/no/such/folder"),
        ("tables: [db.x*]", "They match no table"),
    ],
)
def test_all_that_the_settings_name_is_opened(lake, doctor, tmp_path, listed, said):
    lake.fragmented()
    (file := tmp_path / "lake.yaml").write_text(f"catalog: lake\n{listed}")

    code, notes = doctor(f"--config={file}")

    assert (code, [*notes]) == (1, ["settings"])
    assert said in notes["settings"]


def test_catalog_settings_that_are_no_yaml(tmp_path):
    (tmp_path / ".pyiceberg.yaml").write_text("catalog:\n\tdefault: x\n")
    command = [Path(sys.executable).with_name("compaction-assets"), "doctor"]

    done = subprocess.run(
        command, env=os.environ | {"PYICEBERG_HOME": str(tmp_path)}, capture_output=True, text=True
    )

    assert (done.returncode, "Cannot read .pyiceberg.yaml" in done.stderr) == (2, True)


def test_partition_folder_that_is_read_only(lake, request):
    table = lake.fragmented(["Oslo"])
    (folder := Path(table.location().removeprefix("file://"), "data/city=Rome")).mkdir(0o555)
    as_a_user = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    command = [Path(sys.executable).with_name("compaction-assets"), "doctor"]

    done = subprocess.run(
        [*as_a_user, *command, request.getfixturevalue("catalog_flag"), "--json"],
        capture_output=True,
    )

    [check] = (each for each in json.loads(done.stdout)["checks"] if each["status"] != "ok")
    assert (done.returncode, check["name"]) == (1, "write")
    assert f"may not write in {folder}," in check["detail"]
