from dataclasses import replace
from random import Random

import pytest

from compaction_assets.iceberg.deletes import equality_deletes
from compaction_assets.parquet.limits import Limits
from compaction_assets_tests.iceberg.deletes.tables import CITY, KEY, MergeOnRead


def churned(folder):
    """Keys come back after they were deleted, so a delete's age matters. Some are null."""
    table, random = MergeOnRead(folder), Random(0)
    keys = [None, *range(30)]
    for _ in range(4):
        table.append_rows(*({KEY: key} for key in random.sample(keys, 20)))
        table.delete_keys(*({KEY: key} for key in random.sample(keys, 6)))
        table.delete_keys(*({CITY: "Oslo", KEY: key} for key in random.sample(keys, 4)))
    return table


@pytest.mark.parametrize("room_bytes", [1, 2_000])
def test_several_passes_delete_the_same_rows_as_one(tmp_path, monkeypatch, room_bytes):
    once, often = churned(tmp_path / "once"), churned(tmp_path / "often")
    once.compact()
    within, index, passes = Limits.within, equality_deletes._KeyIndex, []
    tight = {"row_group_bytes": room_bytes, "segment_bytes": room_bytes}
    monkeypatch.setattr(Limits, "within", lambda *a, **k: replace(within(*a, **k), **tight))
    monkeypatch.setattr(equality_deletes, "_KeyIndex", lambda keys: passes.append(1) or index(keys))

    often.compact()

    assert len(passes) > 2
    assert often.ids() == once.ids()
    assert 0 < len(once.ids()) < 80
