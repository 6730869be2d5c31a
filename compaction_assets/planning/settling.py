"""Make the second run idle, whatever sizes the outputs came out at.

Outputs can be candidates again: groups under a tight `max_group_size` shrink, or a few huge rows
overshoot the band. So each output's name ends in a mark, a digest of the sizing rules and of the
candidates that its plan left alone. A later plan that finds just those outputs and those other
candidates knows that nothing has happened since.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from compaction_assets.planning.selection import Rules
from compaction_assets.target import InputFile

_MARK = re.compile(r"-(c[0-9a-f]{12})\.parquet$")


def mark_for(left_alone: Iterable[InputFile], rules: Rules) -> str:
    return _mark(sum(_digest(file.location) for file in left_alone), rules)


def mark_of(file: InputFile) -> str | None:
    return found[1] if (found := _MARK.search(file.location)) else None


def has_settled(candidates: Sequence[InputFile], rules: Rules) -> bool:
    by_mark: dict[str, int] = defaultdict(int)
    for file in candidates:
        if found := mark_of(file):
            by_mark[found] += _digest(file.location)
    if not by_mark:
        return False
    total = sum(_digest(file.location) for file in candidates)
    return any(_mark(total - own, rules) == mark for mark, own in by_mark.items())


def _mark(digest_of_files: int, rules: Rules) -> str:
    sizing = f"{rules.target_bytes} {rules.max_group_bytes} {rules.min_input_files}"
    sizing += rules.arrangement
    return f"c{_digest(f'{sizing} {digest_of_files}'):012x}"


def _digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=6).digest())
