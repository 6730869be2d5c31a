"""Slips of people who have read no doc, and what they are told."""

import pytest

from compaction_assets import Policy, plan
from compaction_assets.cli.terminal import print_result
from compaction_assets_tests.iceberg.deletes.tables import KEY, MergeOnRead


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["plan", "db.orders", "--dry-run"], "The command plan changes nothing"),
        (["compact", "db"], "write 'db.*'"),
        (["maintain", "db.orders", "--expire", "7d"], "An age goes with --expire-older-than."),
        (["compact", "db.orders", "--memory-budget", "512"], "--memory-budget cannot be 512 B"),
        (["compact", "db.orders", "--min-input-files", "0.5"], "give a whole number"),
        (["compact", "db.orders", "--branch", "mian"], "has no branch 'mian'. Its branches"),
        (["plan", "db.orders", "--strategy", "sort", "--sort-by", "id down"], "only asc or desc"),
    ],
)
def test_slip_is_explained_and_changes_nothing(cli, shop, words, hint):
    before = shop.state()

    outcome = cli(*words)

    assert outcome.code != 0
    assert hint in outcome.err
    assert shop.state() == before


def test_file_with_a_few_deleted_rows_names_the_threshold(tmp_path):
    table = MergeOnRead(tmp_path)
    table.append(rows=20)
    table.append(rows=20, city="Rome")
    table.delete(1, 2, 3, file_scoped=True)

    assert [part.reason for part in plan(table.load()).partitions] == [
        "only 1 small file, and deleted rows are under delete_ratio_threshold",
        "only 1 small file",
    ]
    assert plan(table.load(), Policy(delete_ratio_threshold=0.1)).groups


def test_deletes_for_the_whole_table_make_no_empty_row(tmp_path, capsys):
    table = MergeOnRead(tmp_path)
    table.append(files=5)
    table.delete_keys({KEY: 1}, city=None)

    print_result(plan(table.load()))
    print_result(table.compact())

    shown = capsys.readouterr().out
    assert (shown.count("city=Oslo  "), "unchanged)" in shown) == (2, False), shown
