"""Make the second run idle, whatever sizes the outputs came out at.

Outputs can be candidates again: groups under a tight `max_group_size` shrink, or a few huge rows
overshoot the band. So each output's name or footer has a mark, a digest of the sizing rules and of
the candidates that its plan left alone. A later plan that finds just those outputs and those other
candidates knows that nothing has happened since. Where rows are arranged, the mark also says how.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from compaction_assets.model import InputFile
from compaction_assets.planning.selection import Rules

_MARK = re.compile(r"-(c[0-9a-f]{12}(?:a[0-9a-f]{12})?)\.parquet$")


def mark_for(left_alone: Iterable[InputFile], rules: Rules) -> str:
    return _mark(sum(_digest(file.location) for file in left_alone), rules)


def layer_of(file: InputFile, rules: Rules) -> str:
    """Shared by the files that one run put in this order. Any other file is a layer of its own."""
    mark = _mark_of(file)
    return mark if mark and mark.endswith(_arrangement_mark(rules)) else file.location


def is_arranged(file: InputFile, rules: Rules) -> bool:
    return layer_of(file, rules) != file.location


def has_settled(candidates: Sequence[InputFile], rules: Rules) -> bool:
    by_mark: dict[str, int] = defaultdict(int)
    for file in candidates:
        if found := _mark_of(file):
            by_mark[found] += _digest(file.location)
    if not by_mark:
        return False
    total = sum(_digest(file.location) for file in candidates)
    return any(_mark(total - own, rules) == mark for mark, own in by_mark.items())


def _mark(digest_of_files: int, rules: Rules) -> str:
    sizing = f"{rules.target_bytes} {rules.max_group_bytes} {rules.min_input_files}"
    return f"c{_digest(f'{sizing} {digest_of_files}'):012x}{_arrangement_mark(rules)}"


def _arrangement_mark(rules: Rules) -> str:
    return f"a{_digest(rules.arrangement):012x}" if rules.arrangement else ""


def _mark_of(file: InputFile) -> str | None:
    return file.mark or (found[1] if (found := _MARK.search(file.location)) else None)


def _digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=6).digest())
