"""Keep a target such as `256`, which is bytes but was meant as megabytes, from shredding a table.

A tiny target is still honoured on the little data that it can be meant for.
"""

# Above the numbers that people type for megabytes.
_DOUBTFUL_BELOW_BYTES = 10_000
# A Parquet file's footer alone takes about this much.
_UNREACHABLE_BELOW_BYTES = 1_000
_MOST_PIECES = 200
_USUAL_TARGET_BYTES = 512 * 2**20


def would_flood(size_bytes: int, target_bytes: int) -> bool:
    """Whether cutting so many bytes at this target makes files that nobody can have wanted."""
    if target_bytes < _UNREACHABLE_BELOW_BYTES:
        return True
    return target_bytes < _DOUBTFUL_BELOW_BYTES and size_bytes > _MOST_PIECES * target_bytes


def cut_at(size_bytes: int, target_bytes: int) -> int:
    return _USUAL_TARGET_BYTES if would_flood(size_bytes, target_bytes) else target_bytes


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
        f"{limit}. For megabytes, give target_file_size as {target_bytes}MB."
    ]
