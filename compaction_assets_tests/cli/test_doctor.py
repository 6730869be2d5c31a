import json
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

    code, notes = doctor(*named)

    assert (code, [*notes]) == (0, ["commit"])
    assert "It needs UPDATE on iceberg_tables" in notes["commit"]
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
