import pytest

from compaction_assets.model import InputFile
from compaction_assets.planning.fingerprints import fingerprint_for
from compaction_assets.planning.layers import to_merge
from compaction_assets.planning.rules import Rules

RULES = Rules(
    target_bytes=100, max_group_bytes=10**9, min_input_files=5, rewrite_all=False, arrangement="k"
)


def layer(name, files, key_range=None):
    own = InputFile(location=name, size_bytes=0, rows=0)
    fingerprint = fingerprint_for([own], RULES)
    return [
        InputFile(
            location=f"{name}/{n}",
            size_bytes=100,
            rows=1,
            fingerprint=fingerprint,
            key_range=key_range,
        )
        for n in range(files)
    ]


@pytest.mark.parametrize("key_range", [None, ((0,), (9,))], ids=["zorder", "sort"])
def test_growing_table_stays_shallow_and_is_seldom_rewritten(key_range):
    files, written = [], 0
    for number in range(300):
        merged = to_merge(files, layer("new", 1, key_range), RULES, 4)
        files = [file for file in files if file.location not in merged]
        files += layer(str(number), len(merged) + 1, key_range)
        written += len(merged) + 1
        assert len({file.fingerprint for file in files}) <= 4

    assert len(files) == 300
    assert written / 300 < 8


def test_new_rows_elsewhere_leave_a_full_pile_alone():
    pile = [file for name in "abcd" for file in layer(name, 1, ((0,), (9,)))]

    assert not to_merge(pile, layer("later", 1, ((10,), (19,))), RULES, 4)
    assert to_merge(pile, layer("among", 1, ((5,), (19,))), RULES, 4)
