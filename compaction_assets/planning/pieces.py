"""Cut a very large file group into pieces, so that several workers can share it."""

import math
from collections.abc import Iterator, Sequence

from compaction_assets.model import InputFile
from compaction_assets.planning.rules import Rules

# In outputs. Each piece may end in one that is too small, and is lost whole with its worker.
_SMALLEST_PIECE, _LARGEST_PIECE = 4, 16


def cut(files: Sequence[InputFile], workers: int, rules: Rules) -> Iterator[Sequence[InputFile]]:
    """Pieces of about equal bytes, with the files in their order."""
    total = sum(file.size_bytes for file in files)
    outputs = total / rules.target_bytes
    wanted = workers * math.ceil(outputs / _LARGEST_PIECE / workers)
    count = max(1, min(wanted, int(outputs / _SMALLEST_PIECE))) if workers > 1 else 1
    start = done = made = 0
    for end, file in enumerate(files[:-1], 1):
        done += file.size_bytes
        if made + 1 < count and done * count >= total * (made + 1):
            yield files[start:end]
            start, made = end, done * count // total
    yield files[start:]
