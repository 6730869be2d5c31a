"""`health`, in each of its forms."""

import shlex
import time
from html.parser import HTMLParser

import pytest
import time_machine
from prometheus_client.parser import text_string_to_metric_families

from compaction_assets import compact, health, maintain
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.lake.conftest import by_table, statuses, with_history

AWKWARD = '<b>"it\'s" $(x) {{1}} \\ [red]\x1b'


@pytest.fixture
def mixed(lake):
    lake.fragmented(name="bad", files=6)
    lake.fragmented(name="worse", files=9)
    lake.fragmented(name="sound", files=1)
    lake.fragmented(name="paused", properties={"compaction.enabled": "false"})
    local(lake.create(name="broken").metadata_location).unlink()


@pytest.mark.usefixtures("mixed")
def test_every_table_is_listed_worst_first_and_only_the_option_fails(lake, cli, catalog_flag):
    for path in lake.warehouse.rglob("*.parquet"):
        path.unlink()

    outcome = cli("health", catalog_flag, "--json")

    assert list(statuses(outcome).items()) == [
        ("db.broken", "unreadable"),
        ("db.worse", "unhealthy"),
        ("db.bad", "unhealthy"),
        ("db.paused", "paused"),
        ("db.sound", "healthy"),
    ]
    assert (outcome.code, by_table(outcome)["db.worse"]["small_files"]) == (0, 9)
    codes = {
        name: cli("health", name, catalog_flag, "--fail-on-unhealthy").code
        for name in ("db", "db.bad", "db.broken", "db.x*", "db.s*", "db.paused")
    }
    assert list(codes.values()) == [1, 1, 1, 1, 0, 0]
    assert "5 tables: 1 unreadable, 2 unhealthy" in cli("health", catalog_flag).out


def test_figures_agree_with_what_the_work_then_does(lake):
    with time_machine.travel(time.time() - 9 * 86_400):
        table = with_history(lake, 5)
        compact(table)
        maintain(table, compute_stats=True)
    rival = Rival(lake.catalog, table.name(), summaries=True)
    rival.delete_by_position(lambda row: row[1] < 2)
    with lake.load(table).update_spec() as spec:
        spec.add_identity("city")

    [found] = health(lake.catalog, "db.*").tables

    assert (found.files, found.delete_files, found.deleted_rows) == (1, 1, 2)
    assert (found.snapshots, found.manifests) == (7, len(rival.manifests()))
    assert (found.files_in_old_specs, found.stale_statistics) == (1, True)
    assert found.last_compacted_at == pytest.approx(time.time() - 9 * 86_400, abs=60)
    assert found.expirable_bytes == maintain(table, expire=True).bytes_freed > 0


@pytest.mark.parametrize("with_config", [False, True])
def test_the_commands_that_it_names_make_the_table_healthy(
    lake, cli, catalog_flag, config, with_config
):
    with time_machine.travel(time.time() - 9 * 86_400):
        table = lake.create(name="it's $HOME")
        rival = Rival(lake.catalog, table.name(), summaries=True)
        files = [[rival.write_data([{1: id, 2: "Oslo"}], 0, ())] for id in range(102)]
        rival.stream(files, snapshot_each=True)
    flag = config() if with_config else catalog_flag

    [found] = cli("health", flag, "--json").json["tables"]

    assert [each["kind"] for each in found["findings"]] == ["files", "manifests", "snapshots"]
    for each in found["findings"]:
        assert cli(*shlex.split(each["command"])[1:]).code == 0
    assert cli("health", flag, "--fail-on-unhealthy").code == 0


def test_no_expiry_is_suggested_where_it_was_turned_off(lake, cli, config):
    with time_machine.travel(time.time() - 9 * 86_400):
        with_history(lake, name="owned", properties={"compaction.expire": "false"})
        with_history(lake, name="shared", properties={"gc.enabled": "false"})
        with_history(lake, name="audit")

    outcome = cli("health", config(tables=["db.*", {"db.audit": {"maintenance": False}}]), "--json")

    assert [each["findings"] for each in outcome.json["tables"]] == [[]] * 3


def test_history_shows_trends_and_the_tables_that_keep_failing(lake, cli, config):
    lake.fragmented()
    cut = local(lake.locations(lake.fragmented(name="cut"))[0])
    whole, flag = cut.read_bytes(), config(history_table="ops.runs")
    cut.write_bytes(whole[:50])
    for _ in range(2):
        cli("run", flag)

    outcome = cli("health", flag, "--json")

    assert statuses(outcome) == {"db.cut": "failing", "db.events": "healthy"}
    assert cut.name in by_table(outcome)["db.cut"]["findings"][0]["text"]
    sums = [sum(day[key] for day in outcome.json["trend"]) for key in ("files_saved", "failures")]
    assert sums == [4, 2]
    assert "Fewer files" in cli("health", flag).out
    cut.write_bytes(whole)
    cli("run", flag)
    assert cli("health", flag, "--fail-on-unhealthy").code == 0


def test_names_stay_text_in_every_form(lake, cli, catalog_flag, tmp_path):
    lake.catalog.rename_table(lake.fragmented().name(), ("db", AWKWARD))
    name, page = f"db.{AWKWARD}", tmp_path / "health.html"
    shown = name.replace("\x1b", "\\x1b")

    metrics = cli("health", catalog_flag, "--prometheus", "--html", page).out

    samples = {s.name: s for f in text_string_to_metric_families(metrics) for s in f.samples}
    small = samples["compaction_table_small_files"]
    assert (small.labels, small.value) == ({"catalog": "lake", "table": name}, 5)
    assert samples["compaction_table_healthy"].value == 0
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(page.read_text())
    assert (shown in texts, "b" in tags) == (True, False)
    assert "://" not in page.read_text()
    out = cli("health", catalog_flag).out
    assert (shown in out, "\x1b" in out) == (True, False)
    assert list(by_table(cli("health", catalog_flag, "--json"))) == [name]


def test_a_page_never_overwrites_a_file_that_is_no_page(lake, cli, config):
    flag = config()

    assert cli("health", flag, "--html", flag.partition("=")[2]).code == 2
