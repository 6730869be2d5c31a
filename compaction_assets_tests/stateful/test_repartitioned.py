"""Random histories with repartitioning in them."""

import pytest

from compaction_assets.iceberg.commits import commit, validation
from compaction_assets_tests.stateful.history import run_history
from compaction_assets_tests.stateful.model import BrokenTableError
from compaction_assets_tests.stateful.repartitioned import RepartitionedHistory
from compaction_assets_tests.stateful.seeds import seeds


@pytest.mark.parametrize("seed", seeds(30))
def test_every_retained_snapshot_keeps_its_rows(seed):
    run_history(seed, RepartitionedHistory)


def test_histories_notice_late_equality_deletes_going_unchecked(monkeypatch):
    monkeypatch.setattr(validation, "deletes_after_moving", lambda *_: None)
    monkeypatch.setattr(commit, "newest_delete_in_old_spec", lambda *_: None)

    def search():
        for seed in [287, *range(3000)]:
            run_history(seed, RepartitionedHistory)

    with pytest.raises(BrokenTableError, match="The rows changed"):
        search()
