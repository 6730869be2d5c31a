"""Keep a target such as `256`, which is bytes but was meant as megabytes, from shredding a table.

A tiny target is still honoured on the little data that it can be meant for.
"""

import math

# Above the numbers that people type for megabytes.
_DOUBTFUL_BELOW_BYTES = 10_000
# A Parquet file's footer alone takes about this much.
_UNREACHABLE_BELOW_BYTES = 1_000
_MOST_PIECES = 200
_USUAL_TARGET_BYTES = 512 * 2**20


def max_cut_bytes(target_bytes: int) -> float:
    """The most that is cut at this target. More would make files that nobody can have wanted."""
    if target_bytes < _UNREACHABLE_BELOW_BYTES:
        return 0
    return _MOST_PIECES * target_bytes if target_bytes < _DOUBTFUL_BELOW_BYTES else math.inf


def cut_at(size_bytes: int, target_bytes: int) -> int:
    return target_bytes if size_bytes <= max_cut_bytes(target_bytes) else _USUAL_TARGET_BYTES


def warnings(target_bytes: int) -> list[str]:
    if target_bytes >= _DOUBTFUL_BELOW_BYTES:
        return []
    limit = (
        "No file is cut that small"
        if target_bytes < _UNREACHABLE_BELOW_BYTES
        else f"Nothing is cut into more than about {_MOST_PIECES} such files"
    )
    return [
        f"The target file size is only {target_bytes:,} bytes: a number with no unit means bytes. "
        f"{limit}. For megabytes, write {target_bytes}MB."
    ]
