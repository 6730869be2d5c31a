"""Spend `max_files_per_run` and `max_bytes_per_run` on the file groups that gain the most."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compaction_assets.model import Choice, InputFile
from compaction_assets.planning.priority import Priority
from compaction_assets.planning.rules import Rules
from compaction_assets.policy import Policy

DEFERRED = "max_files_per_run or max_bytes_per_run leaves"
TOO_SMALL = (
    "No file group fits max_files_per_run and max_bytes_per_run, so no later run will do the work "
    "either. Raise them."
)


@dataclass(slots=True)
class Allowance:
    """What is left to spend."""

    files: float
    size_bytes: float

    @classmethod
    def of(cls, policy: Policy) -> "Allowance | None":
        files, size_bytes = policy.max_files_per_run, policy.max_bytes_per_run
        return cls(files or math.inf, size_bytes or math.inf) if files or size_bytes else None

    def spend(self, files: int, size_bytes: int) -> None:
        self.files -= files
        self.size_bytes -= size_bytes


def within(
    allowance: Allowance, choices: Sequence[Choice], rules: Rules, policy: Policy
) -> list[Choice]:
    """A group that does not fit gives its smallest files, or a large partition would starve."""
    wanted = {
        (at, number): files
        for at, choice in enumerate(choices)
        for number, files in enumerate([choice.moved, *choice.groups])
        if files
    }
    taken: dict[tuple[int, int], Sequence[InputFile]] = {}
    for place, files in sorted(wanted.items(), key=lambda item: -_score(item[1], rules)):
        fitting, is_moved = _smallest_that_fit(files, allowance), not place[1]
        gains = len(fitting) > 1 or is_moved or any(map(rules.needs_rewriting_alone, fitting))
        # Deduplication needs all the files of a partition.
        if len(fitting) == len(files) or (gains and not policy.deduplicate_by):
            taken[place] = fitting
            allowance.spend(len(fitting), sum(file.size_bytes for file in fitting))
    left: Counter[int] = Counter()
    for place, files in wanted.items():
        left[place[0]] += len(files) - len(taken.get(place, ()))
    if not left.total():
        return list(choices)
    # A delete file that applies to several partitions leaves only with the last of them.
    uses = Counter(path for choice in choices if choice.light for path in choice.light.locations)

    def cut(at: int, choice: Choice) -> Choice:
        is_shared = choice.light and any(uses[path] > 1 for path in choice.light.locations)
        if not (left[at] or is_shared):
            return choice
        groups = (taken.get((at, number + 1)) for number in range(len(choice.groups)))
        what = f"{left[at]:,} of its files" if left[at] else "its deletes"
        return replace(
            choice,
            reason=f"{choice.reason}; {DEFERRED} {what} to a later run",
            groups=[group for group in groups if group],
            moved=taken.get((at, 0), ()),
            light=None,
            is_deferred=True,
        )

    return [cut(at, choice) for at, choice in enumerate(choices)]


def _score(files: Sequence[InputFile], rules: Rules) -> float:
    size_bytes = sum(file.size_bytes for file in files)
    return Priority.of_group(len(files), size_bytes, rules.target_bytes).score


def _smallest_that_fit(files: Sequence[InputFile], allowance: Allowance) -> list[InputFile]:
    """In the order that they were given in."""
    fitting, size_bytes = set[str](), 0
    for file in sorted(files, key=lambda file: file.size_bytes):
        size_bytes += file.size_bytes
        if len(fitting) >= allowance.files or size_bytes > allowance.size_bytes:
            break
        fitting.add(file.location)
    return [file for file in files if file.location in fitting]
