"""Random histories never change a row."""

import pytest
from msgspec.structs import replace

from compaction_assets.iceberg import lineage
from compaction_assets.iceberg.commits import dangling_deletes, validation
from compaction_assets.staging import intents
from compaction_assets_tests.stateful.history import run_history
from compaction_assets_tests.stateful.model import BrokenTableError
from compaction_assets_tests.stateful.seeds import seeds


@pytest.mark.parametrize("seed", seeds(100))
def test_every_retained_snapshot_keeps_its_rows(seed):
    run_history(seed)


def test_a_seed_always_tells_the_same_story():
    assert run_history(7) == run_history(7)


def overlook_removed_inputs(group, head):
    """Without the first rule, a commit takes out whichever inputs are left and adds its outputs."""
    left = tuple(entry for entry in group.payload.inputs if entry.location in head.data_files)
    if not left:
        return "nothing is left to replace"
    object.__setattr__(group, "payload", replace(group.payload, inputs=left))
    return None


@pytest.mark.parametrize(
    ("module", "check", "disabled", "known_seeds", "damage"),
    [
        (validation, "inputs_changed", overlook_removed_inputs, [1], "The rows changed"),
        (validation, "deletes_undone", lambda *_: None, [159], "The rows changed"),
        (validation, "late_position_deletes", lambda *_: None, [3], "The rows changed"),
        (validation, "late_equality_deletes", lambda *_: None, [12], "The rows changed"),
        (dangling_deletes, "is_older", lambda *_: False, [3], "The rows changed"),
        (lineage, "mapping_for", lambda _, plain: plain.map_columns, [3], "The lineage changed"),
        (intents, "_has_tombstone", lambda *_: False, [65], "lacks a file"),
        (intents, "_intents", lambda *_: set(), [3], "lacks a file"),
    ],
    ids=[
        "rule 1",
        "rule 2",
        "rule 3",
        "rule 4",
        "live deletes",
        "lineage",
        "committer's look",
        "discarder's look",
    ],
)
def test_histories_notice_a_disabled_check(
    monkeypatch, module, check, disabled, known_seeds, damage
):
    monkeypatch.setattr(module, check, disabled)

    # A change to the product's calls changes each seed's story, so the search goes on if it must.
    with pytest.raises(BrokenTableError, match=damage):
        list(map(run_history, [*known_seeds, *range(500)]))
