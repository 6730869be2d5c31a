import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from compaction_assets import api
from compaction_assets.directory.target import DirectoryTarget
from compaction_assets.policy import ONLY_FOR, Policy
from compaction_assets_tests.directory.archive import MONTH_AND_TABLE, Archive

TABLE_WORDS = re.compile(r"\btable|snapshot|manifest|catalog|commit\b", re.IGNORECASE)


@pytest.fixture
def archive(tmp_path):
    made = Archive(tmp_path / "events")
    made.add_many(3, "day=1")
    made.add_many(1, "day=2")
    return made


@pytest.fixture
def run(cli, archive):
    return lambda *flags: cli("compact-directory", archive.path, *flags)


def before_the_swap(monkeypatch, action):
    publish = DirectoryTarget.publish
    monkeypatch.setattr(DirectoryTarget, "publish", lambda *given: (action(), publish(*given))[1])


def test_run_says_what_it_merged_and_the_next_is_idle(run, archive):
    first = run()
    before = archive.state()
    second = run()

    assert (first.code, first.err) == (0, "")
    assert "rewrote 3 files into 1, 6 rows" in first.out
    assert "day=2: only 1 file" in first.out
    assert archive.names() == ["day=1/day_1.parquet", "day=2/in-003.parquet"]
    assert archive.ids() == archive.written
    assert (second.code, archive.state()) == (0, before)
    assert "nothing to compact" in second.out


def test_dry_run_shows_the_plan_and_writes_nothing(run, archive):
    before = archive.state()

    shown, document = run("--dry-run"), run("--dry-run", "--json").json

    assert "would rewrite 3 files" in shown.out
    assert document["kind"] == "directory"
    assert [len(part["groups"]) for part in document["partitions"]] == [1, 0]
    assert archive.state() == before


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_empty_folder_is_not_taken_for_a_compacted_one(cli, tmp_path, flags):
    outcome = cli("compact-directory", Archive(tmp_path / "empty").path, *flags)

    assert outcome.code == 0
    assert "found no Parquet files" in outcome.out


def test_json_gives_the_totals(run, archive):
    report = run("--json").json

    assert (report["files_before"], report["files_after"]) == (4, 2)
    assert report["bytes_after"] == sum(f.stat().st_size for f in archive.path.rglob("*.parquet"))
    assert report["snapshot_ids"] == []


def test_flags_name_the_groups_and_order_their_rows(run, archive):
    ids = archive.add("20260501_1200_t.parquet", "20260502_1200_t.parquet")

    run("--name-pattern", MONTH_AND_TABLE, "--strategy=sort", "--sort-by=id desc")

    assert archive.ids_in("202605_t.parquet") == ids[::-1]
    assert len(archive.names()) == 5


@pytest.mark.parametrize("flag", ["--help", "--dry-run", "--partial-progress"])
def test_nothing_is_said_of_tables(run, archive, flag):
    said = run(flag).out.replace(str(archive.path), "")

    assert "partition" in said.lower()
    assert not TABLE_WORDS.search(said)


def test_help_lists_the_options_that_apply(run):
    flags = set(re.findall(r"^  --([a-z-]+)", run("--help").out, re.MULTILINE))

    options = {name.replace("_", "-") for name in Policy.model_fields.keys() - ONLY_FOR["table"]}
    assert flags == {*options, "dry-run", "json"}


@pytest.mark.parametrize(
    ("path", "flags", "code", "naming"),
    [
        ("{}/nowhere", [], 1, "nowhere does not exist"),
        ("{}/day=2/in-003.parquet", [], 1, "is not a folder"),
        ("{}/*.parquet", [], 1, "does not exist"),
        ("", [], 2, "path is empty"),
        ("gs://bucket/events", [], 1, "Use local disk or S3"),
        ("{}", ["--where", "day = 1"], 2, "--where"),
        ("{}", ["--name-pattern", "*.parquet"], 2, "--name-pattern cannot be '*.parquet'"),
        ("{}", ["--name-pattern", r".*\.parquet"], 2, "put parentheses"),
        ("{}", ["--max-columns", "0"], 2, "--max-columns"),
        ("{}", ["--max-group-size", "1,5GB"], 2, "--max-group-size"),
        ("{}", ["--memory-budget", "10MB"], 2, "--memory-budget"),
        ("{}", ["--strategy", "sort"], 2, "--sort-by"),
    ],
)
def test_bad_argument_is_named_and_nothing_is_written(cli, archive, path, flags, code, naming):
    before = archive.state()

    outcome = cli("compact-directory", path.format(archive.path), *flags)

    assert (outcome.code, outcome.out) == (code, "")
    (message,) = outcome.err.splitlines()
    assert naming in message
    assert "Unexpected" not in message
    assert archive.state() == before


@pytest.mark.parametrize("inside", [".", "imported"])
def test_iceberg_table_is_refused(cli, shop, inside):
    before = shop.state()

    outcome = cli("compact-directory", shop.folder / inside)

    assert outcome.code == 1
    assert "belongs to an Iceberg table" in outcome.err
    assert shop.state() == before


def test_cut_off_file_is_named_and_the_rest_are_merged(run, archive):
    cut = archive.path / "day=1" / "in-001.parquet"
    cut.write_bytes(cut.read_bytes()[:100])

    outcome = run()

    assert outcome.code == 0
    assert outcome.err.startswith(f"Warning: {cut} was skipped")
    assert cut.stat().st_size == 100
    assert archive.ids_in("day=1/day_1.parquet") == [0, 1, 4, 5]


def test_refused_group_fails_the_run_but_not_the_other_groups(run, archive):
    archive.add("day=3/a.parquet", x=1)
    archive.add("day=3/b.parquet", x="one")

    dry, outcome = run("--dry-run"), run()

    assert (dry.code, outcome.code) == (1, 1)
    assert re.search(r"'x' is .* in a\.parquet and string in b\.parquet", outcome.err)
    assert archive.names()[0] == "day=1/day_1.parquet"
    assert archive.names()[2:] == ["day=3/a.parquet", "day=3/b.parquet"]


def test_file_that_changes_meanwhile_is_a_conflict(run, archive, monkeypatch):
    originals = archive.names()
    before_the_swap(monkeypatch, lambda: os.utime(archive.path / originals[0], (1, 1)))

    outcome = run()

    assert outcome.code == 3
    assert "nothing was committed" in outcome.out
    assert "in-000.parquet was changed" in outcome.out
    assert archive.names() == originals


def test_interrupt_asks_for_another_run(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(api, "run_to_end", interrupt)

    outcome = run()

    assert outcome.code == 130
    assert "if a swap was under way" in outcome.err


def test_program_needs_neither_dagster_nor_a_catalog(archive):
    program = Path(sys.executable).with_name("compaction-assets")
    command = [sys.executable, "-X", "importtime", program, "compact-directory", "."]

    imports = subprocess.run(
        command, cwd=archive.path, check=True, capture_output=True, text=True
    ).stderr

    assert archive.names()[0] == "day=1/day_1.parquet"
    assert "pyarrow" in imports
    assert not re.search(r"\| +(dagster|boto3|sqlalchemy)$", imports, re.MULTILINE)
