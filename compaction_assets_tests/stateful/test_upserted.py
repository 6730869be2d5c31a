"""Random histories with the light tier in them."""

import pytest
from pyiceberg.table.snapshots import Operation

from compaction_assets.iceberg.commits import conversion, light_snapshot
from compaction_assets.iceberg.commits.conversion import Conversion
from compaction_assets_tests.stateful.history import run_history
from compaction_assets_tests.stateful.model import BrokenTableError
from compaction_assets_tests.stateful.seeds import seeds
from compaction_assets_tests.stateful.upserted import UpsertedHistory


@pytest.mark.parametrize("seed", seeds(40))
def test_every_retained_snapshot_keeps_its_rows(seed):
    run_history(seed, UpsertedHistory)


def as_planned(self, io, found, reread):
    return {file.location: conversion._as_planned(found.get(file.location)) for file in self.files}


def all_that_were_read(conversions, listed):
    return {delete for each in conversions for delete in each.equalities}


def all_shared(self):
    return [delete for delete in self.positions if not delete.referenced_location]


def under_the_old_number(self, *given, keeps_number, real=Conversion.rewritten_deletes):
    return real(self, *given, keeps_number=True)


RULES = {
    "undone equality deletes": (Conversion, "equality_undone", lambda _: None, 66),
    "positions at the head": (Conversion, "positions_at_head", as_planned, 53),
    "files that were not read": (light_snapshot, "equalities_replaced", all_that_were_read, 10),
    "other files in shared positions": (Conversion, "shared_positions_replaced", all_shared, 590),
    "the label": (light_snapshot, "_CONVERTING", Operation.REPLACE, 24),
    "the sequence number": (Conversion, "rewritten_deletes", under_the_old_number, 2),
}


@pytest.mark.parametrize("rule", RULES)
def test_histories_notice_a_disabled_rule(monkeypatch, rule):
    *patch, known_seed = RULES[rule]
    monkeypatch.setattr(*patch)

    def search():
        for seed in [known_seed, *range(3000)]:
            run_history(seed, UpsertedHistory)

    with pytest.raises(BrokenTableError, match="The rows changed"):
        search()
