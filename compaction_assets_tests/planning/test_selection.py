from itertools import count

import pytest

from compaction_assets.model import InputFile
from compaction_assets.planning.rules import Rules
from compaction_assets.planning.size_band import choose_groups

_numbers = count()


def file(size):
    return InputFile(location=f"{next(_numbers)}.parquet", size_bytes=size, rows=10)


def chosen(files, target=100, cap=10**9, least=5, everything=False):
    rules = Rules(
        target_bytes=target, max_group_bytes=cap, min_input_files=least, rewrite_all=everything
    )
    return choose_groups(list(filter(rules.is_candidate, files)), rules)


@pytest.mark.parametrize(
    ("sizes", "options", "expected"),
    [
        ([10] * 4, {}, []),
        ([10] * 5, {}, [[10] * 5]),
        ([60, 60], {}, [[60, 60]]),
        ([75, 180] * 3, {}, []),
        ([181], {}, [[181]]),
        ([70, 1, 1, 1, 1, 1], {}, [[1] * 5]),
        ([70, 1, 1, 1, 1], {}, []),
        ([9, 1, 8, 1, 2], {"cap": 17, "least": 2, "target": 50}, [[1, 1, 2]]),
        ([3, 5, 2, 5, 3], {"cap": 10, "least": 2}, [[3, 2, 3], [5, 5]]),
        ([100, 300], {"cap": 200, "everything": True}, [[100], [300]]),
    ],
)
def test_groups_follow_the_size_band_and_the_thresholds(sizes, options, expected):
    # In megabytes, since no file is cut to a target of a few bytes.
    sized = {
        name: value * 10**6
        for name, value in ({"target": 100} | options).items()
        if name in ("target", "cap")
    }

    groups = chosen([file(size * 10**6) for size in sizes], **options | sized)

    assert [[member.size_bytes // 10**6 for member in group] for group in groups] == expected


@pytest.mark.parametrize("target", [50, 200, 512, 1_000, 100_000])
def test_continuous_compaction_writes_each_byte_under_six_times(target):
    files, written = [], 0
    for append in range(1, 1001):
        files.append(file(1))
        for group in chosen(files, target) if append % 10 == 0 else ():
            size = sum(member.size_bytes for member in group)
            written += size
            files = [kept for kept in files if kept not in group]
            files += [file(part) for part in [target] * (size // target) + [size % target] if part]

    assert 1 <= written / 1000 < 6
    assert len(files) <= 1000 / target + 15
