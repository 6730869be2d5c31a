from dataclasses import fields

import pytest

from compaction_assets import prepare
from compaction_assets.report import Report


def test_plan_gives_reasons_and_changes_nothing(cli, shop):
    before = shop.state()

    outcome = cli("plan", "db.orders")

    assert outcome.code == 0
    assert "would rewrite 11 files" in outcome.out
    assert "city=Pune: only 2 small files" in outcome.out
    assert shop.state() == before


def test_plan_opens_with_a_staged_rewrite_if_that_is_all(cli, shop):
    prepare(shop.table)

    assert cli("plan", "db.orders").out.startswith("db.orders: a staged rewrite awaits its commit")


def test_plan_as_json_lists_each_groups_files_and_nothing_opaque(cli, shop):
    (lima,) = cli("plan", "db.orders", "--json", "--where", "city = 'Lima'").json["partitions"]

    (group,) = lima["groups"]
    assert sorted(group["locations"]) == sorted(map(str, shop.inputs[:6]))
    assert not {"notes", "mark"} & set(group)


def test_compact_shows_before_and_after_and_a_second_run_is_idle(cli, shop):
    first = cli("compact", "db.orders")
    after_first = shop.state()
    second = cli("compact", "db.orders")

    assert (first.code, first.err) == (0, "")
    (total,) = (line.split() for line in first.out.splitlines() if "Total" in line)
    assert total[1:3] == ["13", "4"]
    assert str(shop.table.current_snapshot().snapshot_id) in first.out
    assert shop.ids() == list(range(130))
    assert second.code == 0
    assert "nothing to compact" in second.out
    assert shop.state() == after_first


def test_compact_as_json_has_every_field_and_the_totals(cli, shop):
    report = cli("compact", "db.orders", "--json", "--min-input-files", "2").json

    assert set(report) >= {field.name for field in fields(Report)}
    assert (report["files_before"], report["files_after"]) == (13, 3)
    assert [part["files_after"] for part in report["partitions"]] == [1, 1, 1]
    assert report["work"]["rows_written"] == 130
    assert report["snapshot_ids"] == [shop.table.current_snapshot().snapshot_id]
    assert len(shop.live_files()) == 3


@pytest.fixture
def rival_delete(shop, monkeypatch):
    """Another writer deletes Lima just before our first commit."""
    commit_table = shop.catalog.commit_table

    def lose_the_race(*arguments):
        monkeypatch.setattr(shop.catalog, "commit_table", commit_table)
        shop.table.delete("city = 'Lima'")
        return commit_table(*arguments)

    monkeypatch.setattr(shop.catalog, "commit_table", lose_the_race)


@pytest.mark.usefixtures("rival_delete")
def test_conflict_exits_3(cli, shop):
    outcome = cli("compact", "db.orders", "--json")

    assert (outcome.code, outcome.json["error"]["kind"]) == (3, "conflict")
    assert shop.ids() == list(range(60, 130))


@pytest.mark.usefixtures("rival_delete")
def test_conflict_under_partial_progress_exits_3_and_reports_what_landed(cli, shop):
    outcome = cli("compact", "db.orders", "--partial-progress")

    assert outcome.code == 3
    assert "rewrote 5 files into 1" in outcome.out
    assert "conflict:\n  city=Lima: " in outcome.out
    assert shop.ids() == list(range(60, 130))


def test_unanswered_commit_exits_4(cli, shop, monkeypatch):
    def no_answer(*_):
        raise ConnectionError("connection reset")

    shop.table.transaction().set_properties(
        {"commit.status-check.num-retries": "0"}
    ).commit_transaction()
    monkeypatch.setattr(shop.catalog, "commit_table", no_answer)

    outcome = cli("compact", "db.orders", "--json")

    assert (outcome.code, outcome.json["error"]["kind"]) == (4, "outcome_unknown")


def test_a_dry_run_of_compact_shows_the_plan_and_changes_nothing(shop, cli):
    before = shop.state()

    outcome = cli("compact", "db.orders", "--dry-run")

    assert (outcome.code, outcome.out) == (0, cli("plan", "db.orders").out)
    assert "would rewrite 11 files" in outcome.out
    assert shop.state() == before
