"""`run`, and patterns in `compact` and `maintain`."""

import os
import subprocess
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
import yaml
from pyiceberg.catalog.sql import SqlCatalog

from compaction_assets import Policy, prepare
from compaction_assets.lake.window import Window
from compaction_assets.pipeline.driver import Compaction
from compaction_assets_tests.directory.archive import Archive
from compaction_assets_tests.kit import ROOT
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.lake.conftest import by_table, statuses, with_history


def test_the_worst_go_first_and_the_second_run_is_idle(lake, cli, config, tmp_path):
    tables = [lake.fragmented(name=f"t{files}", files=files) for files in (6, 12, 1)]
    archive = Archive(tmp_path / "logs")
    archive.add_many(8)
    ids, flag = [lake.ids(each) for each in tables], config(directories={"logs": str(archive.path)})

    outcome = cli("run", flag, "--json")

    assert list(statuses(outcome).items()) == [
        *((name, "done") for name in ("db.t12", "logs", "db.t6")),
        ("db.t1", "idle"),
    ]
    assert (outcome.code, outcome.json["totals"]["files_removed"]) == (0, 26)
    assert "[1/4] db.t12: 12 files into 1" in outcome.err
    assert ([lake.ids(each) for each in tables], archive.ids()) == (ids, archive.written)
    with lake.unchanged(tables[0]):
        assert cli("run", flag).out.startswith("4 tables: 4 idle")


def test_a_dry_run_says_what_a_real_one_does_and_changes_nothing(lake, cli, config):
    table = with_history(lake, 6)
    flag = config(maintenance={"expire_older_than": "0s"}, history_table="ops.runs")

    with lake.unchanged(table):
        outcome = cli("run", flag, "--dry-run")

    assert "db.events: 6 files into 1" in outcome.out
    assert "5 snapshots expired" in outcome.out
    assert "may also expire the present snapshot" in outcome.err
    assert lake.catalog.list_namespaces() == [("db",)]


@pytest.mark.parametrize("fault", ["metadata gone", "metadata damaged", "file cut", "property"])
def test_a_broken_table_stops_no_other(lake, cli, config, fault):
    properties = {"compaction.target_file_size": "big"} if fault == "property" else {}
    broken = lake.fragmented(name="broken", files=9, properties=properties)
    sound = lake.fragmented()
    (orphan := local(sound.location()) / "data" / "orphan.parquet").write_bytes(b"x")
    os.utime(orphan, (1e9, 1e9))
    if fault == "metadata gone":
        local(broken.metadata_location).unlink()
    elif fault != "property":
        path = broken.metadata_location if "meta" in fault else lake.locations(broken)[0]
        local(path).write_bytes(b"{cut")

    outcome = cli("run", config(maintenance={"remove_orphans": True}), "--json")

    assert (outcome.code, statuses(outcome)) == (1, {"db.broken": "failed", "db.events": "done"})
    assert (len(lake.files(sound)), orphan.exists()) == (1, fault == "metadata damaged")
    assert ("no orphan was removed" in outcome.err) == orphan.exists()


def test_a_missing_table_or_namespace_fails_alone(lake, cli, config):
    lake.fragmented()

    outcome = cli("run", config(tables=["db.gone", "nowhere.*", "db.events"]))

    assert outcome.code == 1
    assert outcome.out.startswith("3 tables: 1 done, 2 failed")
    assert "nowhere.*: The catalog 'lake' has no namespace" in outcome.out


def test_orphan_removal_loads_other_tables_once_and_still_spares_theirs(
    lake, cli, config, monkeypatch
):
    tables = [lake.fragmented(name=f"t{number}", files=1) for number in range(12)]
    theirs = local(tables[0].location()) / "guest"
    lake.create(name="guest", properties={"write.data.path": str(theirs)})
    orphans = [local(each.location()) / "data" / "orphan.parquet" for each in tables]
    theirs.mkdir()
    for path in (*orphans, theirs / "their.parquet"):
        path.write_bytes(b"x")
        os.utime(path, (1e9, 1e9))
    loads, load = Counter(), SqlCatalog.load_table
    monkeypatch.setattr(
        SqlCatalog, "load_table", lambda self, name: loads.update([name]) or load(self, name)
    )

    assert cli("run", config(maintenance={"remove_orphans": True}, exclude=["db.guest"])).code == 0

    assert loads["db", "guest"] == 1
    assert max(loads.values()) < 8
    assert [path for path in orphans if path.exists()] == []
    assert (theirs / "their.parquet").exists()


@pytest.mark.slow
def test_two_at_once_do_no_harm(lake, config):
    tables = [lake.fragmented(["Oslo", "Rome"], name=f"t{number}") for number in range(10)]
    ids = [lake.ids(each) for each in tables]
    flag = config(maintenance={"expire_older_than": "1h"}, history_table="ops.runs")
    command = [sys.executable, "-c", "from compaction_assets.cli import main; main()", "run", flag]

    runs = [subprocess.Popen(command, cwd=ROOT) for _ in range(2)]

    assert [run.wait(120) for run in runs] == [0, 0]
    assert [lake.ids(each) for each in tables] == ids
    assert {len(lake.files(each)) for each in tables} == {2}
    assert len(lake.catalog.load_table("ops.runs").scan().to_arrow()) == 20


def test_a_rewrite_that_an_earlier_run_staged_is_committed(lake, cli, config):
    prepare(table := lake.fragmented(), Policy())

    assert statuses(cli("run", config(), "--json")) == {"db.events": "done"}

    assert len(lake.files(table)) == 1


def test_no_table_gets_more_memory_than_the_lake(lake, cli, config):
    lake.fragmented(name="named")
    lake.fragmented(name="owned", properties={"compaction.memory_budget": "9GiB"})
    tables = ["db.*", {"db.named": {"memory_budget": "8GiB"}}]
    budgets, plan = set(), Compaction.commit_batches

    def noting(self, planned):
        budgets.add(planned.memory.budget_bytes)
        return plan(self, planned)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Compaction, "commit_batches", noting)
        assert cli("run", config(tables=tables, policy={"memory_budget": "600MiB"})).code == 0

    assert budgets == {600 * 2**20}


def test_the_limits_of_a_run_go_to_the_best_groups_of_all_tables(lake, cli, config):
    heavy = lake.fragmented(name="heavy", files=20, rows=2000)
    light = lake.fragmented(["Oslo", "Rome"], name="light", files=6)
    ids, flag = lake.ids(heavy), config(policy={"max_files_per_run": 15})

    first = by_table(cli("run", flag, "--json"))

    assert [(t["status"], t["files_removed"]) for t in first.values()] == [
        ("deferred", 3),
        ("done", 12),
    ]
    later = [cli("run", flag, "--json").json["totals"]["files_removed"] for _ in range(3)]
    assert (later[0], later[-1]) == (15, 0)
    assert (lake.ids(heavy), len(lake.files(light))) == (ids, 2)


@pytest.mark.parametrize("partial_progress", [True, False])
def test_after_the_window_no_group_starts_and_finished_ones_are_committed(
    lake, cli, config, monkeypatch, partial_progress
):
    first = lake.fragmented(["Lima", "Oslo", "Rome"], name="first")
    second, ids = lake.fragmented(name="second"), lake.ids(first)
    now, rewrite = datetime.now(UTC), Compaction.rewrite
    window = f"{now - timedelta(hours=1):%H:%M}-{now + timedelta(hours=1):%H:%M}"
    policy = {"max_concurrent_groups": 1, "partial_progress": partial_progress}
    flag = config(window=window, policy=policy)

    with time_machine.travel(now) as clock:

        def slowly(*arguments):
            clock.shift(timedelta(minutes=40))
            return rewrite(*arguments)

        monkeypatch.setattr(Compaction, "rewrite", slowly)
        outcome, closed = cli("run", flag, "--json"), cli("run", flag)

    assert (outcome.code, set(statuses(outcome).values())) == (0, {"deferred"})
    assert (len(lake.files(first)), len(lake.files(second)), lake.ids(first)) == (7, 5, ids)
    assert list(local(first.location()).glob("_compaction/*")) == []
    assert (closed.code, "outside the window" in closed.out) == (0, True)


@pytest.mark.parametrize(
    ("hours", "now", "closes"),
    [
        ("22:00-06:00", "2026-01-10T23:30+01:00", "2026-01-11T06:00+01:00"),
        ("22:00-06:00", "2026-01-11T05:59+01:00", "2026-01-11T06:00+01:00"),
        ("22:00-06:00", "2026-01-11T06:00+01:00", None),
        ("1:00 \u2013 5:00", "2026-03-29T01:30+01:00", "2026-03-29T05:00+02:00"),
        ("01:00-05:00", "2026-07-01T00:30+02:00", None),
        ("20:00-24:00", "2026-07-01T23:59+02:00", "2026-07-02T00:00+02:00"),
    ],
)
def test_a_window_follows_the_wall_clock(hours, now, closes):
    moment = datetime.fromisoformat(now).timestamp()

    end = Window(hours, "Europe/Oslo").closes_at(moment)

    assert end == datetime.fromisoformat(closes).timestamp() if closes else end <= moment


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"window": "1-5"}, "as in 22:00-06:00"),
        ({"window": "03:00-03:00"}, "two different times"),
        ({"timezone": "Oslo"}, "such as Europe/Oslo"),
        ({"timezone": "../etc"}, "such as Europe/Oslo"),
        ({"history_table": "runs"}, "namespace.table"),
        ({"history_table": "db.*"}, "namespace.table"),
        ({"max_files_per_run": 9}, "belongs under policy"),
        ({"policy": {"expire_older_than": "7d"}}, "belongs under maintenance"),
        ({"tables": {"db.*": {"expire_older_than": "7d"}}}, "belongs under maintenance"),
        ({"policy": {"min_interval": "1M"}}, "min_interval cannot be '1M'"),
    ],
)
def test_a_slip_in_the_settings_stops_the_run_before_any_work(lake, cli, config, settings, remedy):
    with lake.unchanged(lake.fragmented()):
        outcome = cli("run", config(**settings))

    assert (outcome.code, remedy in outcome.err, "lake.yaml" in outcome.err) == (2, True, True)


def test_the_components_own_file_serves(lake, cli, tmp_path, monkeypatch):
    table = lake.fragmented()
    monkeypatch.setenv("NAMESPACE", "db")
    monkeypatch.setenv("URI", lake.properties["uri"])
    attributes = {
        "catalog": "lake",
        "catalog_properties": {"uri": "{{ env.URI }}"},
        "tables": ["{{ env.NAMESPACE }}.*"],
        "start_sensors": True,
    }
    component = {"type": "compaction_assets.CompactionComponent", "attributes": attributes}
    (path := tmp_path / "defs.yaml").write_text(yaml.safe_dump_all([{"type": "other"}, component]))

    assert cli("run", "--config", path).code == 0

    assert len(lake.files(table)) == 1


def test_compact_and_maintain_take_a_pattern(lake, cli, catalog_flag):
    chosen, other = with_history(lake, 5, name="a1"), with_history(lake, 5, name="b1")

    assert cli("compact", "db.a*", catalog_flag).code == 0
    assert len(lake.load(chosen).snapshots()) == 6
    assert cli("maintain", "db.a*", catalog_flag, "--expire-older-than=0s").code == 0

    assert [len(lake.load(each).snapshots()) for each in (chosen, other)] == [1, 5]
    assert [len(lake.files(each)) for each in (chosen, other)] == [1, 5]


@pytest.mark.parametrize("name", ["db", "db.", "*", "db.x*", "db.*,db.events"])
@pytest.mark.parametrize("words", [["compact"], ["maintain", "--expire-older-than=0s"]])
def test_a_forgotten_table_name_takes_nothing(lake, cli, catalog_flag, name, words):
    with lake.unchanged(with_history(lake, 5)):
        assert cli(*words, name, catalog_flag).code in (1, 2)


def test_history_has_a_row_for_each_table_of_each_run(lake, cli, config):
    lake.fragmented()
    flag, started = config(tables=["db.*", "db.gone"], history_table="ops.runs"), time.time()

    for _ in range(2):
        cli("run", flag)

    rows = lake.catalog.load_table("ops.runs").scan().to_arrow().sort_by("started_at").to_pylist()
    assert [(row["table_name"], row["status"], row["files_removed"]) for row in rows] == [
        ("db.events", "done", 5),
        ("db.gone", "failed", 0),
        ("db.gone", "failed", 0),
        ("db.events", "idle", 0),
    ]
    assert "has no table" in rows[1]["error"]
    assert rows[0]["started_at"].timestamp() >= started


def test_a_history_table_that_holds_other_data_is_left_alone_and_no_work_is_lost(lake, cli, config):
    table, other = lake.fragmented(), lake.fragmented(name="orders", files=1)
    before = lake.load(other).metadata_location

    outcome = cli("run", config(history_table="db.orders"))

    assert (outcome.code, len(lake.files(table))) == (0, 1)
    assert "db.orders holds other data" in outcome.err
    assert lake.load(other).metadata_location == before


def test_a_table_that_fails_passes_its_share_of_the_limit_on(lake, cli, config):
    local(lake.locations(lake.fragmented(name="cut", files=7))[0]).write_bytes(b"cut")
    sound = lake.fragmented(rows=500)

    outcome = cli("run", config(policy={"max_files_per_run": 7}), "--json")

    assert statuses(outcome) == {"db.cut": "failed", "db.events": "done"}
    assert len(lake.files(sound)) == 1


def test_a_limit_that_nothing_fits_says_so(lake, cli, config):
    lake.fragmented()

    assert "no later run" in cli("run", config(policy={"max_bytes_per_run": "1KiB"})).err


def test_a_protected_table_that_was_renamed_is_not_erased_under_a_pattern(lake, cli, config):
    lake.catalog.rename_table(with_history(lake, 5, name="audit").name(), "db.audit_v2")
    tables = ["db.*", {"db.audit": {"maintenance": False}}]

    outcome = cli("run", config(tables=tables, maintenance={"expire_older_than": "0s"}))

    assert (outcome.code, "while db.audit is missing" in outcome.err) == (1, True)
    assert len(lake.catalog.load_table("db.audit_v2").snapshots()) == 6


def test_an_empty_variable_opens_no_other_catalog(lake, cli, config, catalog_flag, monkeypatch):
    monkeypatch.setenv("LAKE_URI", "")

    with lake.unchanged(lake.fragmented()):
        outcome = cli("run", config(catalog_properties={"uri": "{{ env.LAKE_URI }}"}))

    assert (outcome.code, "not set: LAKE_URI" in outcome.err) == (1, True)


@pytest.mark.parametrize("secret", ["*hunter22", "!hunter22"])
def test_a_secret_without_quotes_is_not_shown(cli, tmp_path, secret):
    (path := tmp_path / "lake.yaml").write_text(f"catalog_properties:\n  token: {secret}\n")

    outcome = cli("run", "--config", path)

    assert ("hunter" in outcome.err, "Put quotes" in outcome.err) == (False, True)
