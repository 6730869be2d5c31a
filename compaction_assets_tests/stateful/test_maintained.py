"""Random histories with maintenance in them."""

from dataclasses import replace

import pytest

from compaction_assets.iceberg.compat.updates import AssertSameRefs
from compaction_assets.iceberg.maintenance import expiry, orphans
from compaction_assets.pipeline import maintenance
from compaction_assets_tests.stateful.history import run_history
from compaction_assets_tests.stateful.maintained import MaintainedHistory
from compaction_assets_tests.stateful.model import BrokenTableError
from compaction_assets_tests.stateful.seeds import seeds


# In these two, orphans are removed while a commit carries deletes over.
@pytest.mark.parametrize("seed", seeds(50, 54, 217))
def test_every_retained_snapshot_stays_readable(seed):
    run_history(seed, MaintainedHistory)


def overlook_commits_under_way(store, read=maintenance._staging):
    return replace(read(store), committing_since=float("inf"))


@pytest.mark.parametrize(
    ("module", "check", "disabled", "known_seed", "damage"),
    [
        (orphans, "_is_protected", lambda file, _: file.location.endswith("avro"), 1, "lacks a"),
        (maintenance, "_staging", overlook_commits_under_way, 24, "lacks a file"),
        (orphans, "_COMMITS_WRITE", ".avro", 54, "-deletes"),
        (expiry, "_without", lambda kinds, _: kinds, 0, "lacks a file"),
        (AssertSameRefs, "validate", lambda *_: None, 160, "lost tag"),
    ],
    ids=[
        "staged outputs",
        "manifests being committed",
        "carried deletes",
        "shared files",
        "new tags",
    ],
)
def test_histories_notice_a_disabled_protection(
    monkeypatch, module, check, disabled, known_seed, damage
):
    monkeypatch.setattr(module, check, disabled)

    def search():
        for seed in [known_seed, *range(500)]:
            run_history(seed, MaintainedHistory)

    with pytest.raises(BrokenTableError, match=damage):
        search()
