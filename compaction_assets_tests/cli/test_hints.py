"""Slips of people who have read no doc, and what they are told."""

import pytest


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
