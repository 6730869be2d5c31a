"""Choose which files of one partition to rewrite, and pack them into groups.

The size band and the thresholds are Iceberg Java's. One rule is added: a large file is not
rewritten to absorb a few small ones.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compaction_assets.model import InputFile

# Over 1,000 equal appends, compacted after every 10, this writes each byte 4.4 times where a
# plain size band writes it 18 times. At 1.0, two files of nearly equal size would never merge.
_OUTWEIGHS = 1.25


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    target_bytes: int
    max_group_bytes: int
    min_input_files: int
    rewrite_all: bool
    delete_file_threshold: int = 20
    arrangement: str = ""
    badly_clustered: frozenset[str] = frozenset()
    max_cut_bytes: float = math.inf
    """Cutting up a larger file at this target would make a flood of files."""

    def is_small(self, file: InputFile) -> bool:
        # Not the target: compressed sizes vary, and a near miss is not worth a rewrite.
        return file.size_bytes < 0.75 * self.target_bytes

    def is_oversized(self, file: InputFile) -> bool:
        is_large = file.size_bytes > 1.8 * self.target_bytes and file.rows > 1
        return is_large and file.size_bytes <= self.max_cut_bytes

    def is_burdened(self, file: InputFile) -> bool:
        is_hollow = file.deleted_rows > 0 and 10 * file.deleted_rows >= 3 * file.rows
        return is_hollow or file.delete_files >= self.delete_file_threshold

    def needs_rewriting_alone(self, file: InputFile) -> bool:
        overlaps = file.location in self.badly_clustered
        return self.is_oversized(file) or self.is_burdened(file) or overlaps

    def is_candidate(self, file: InputFile) -> bool:
        return self.rewrite_all or self.is_small(file) or self.needs_rewriting_alone(file)


def choose_groups(candidates: Sequence[InputFile], rules: Rules) -> list[list[InputFile]]:
    """The groups worth rewriting. Each lists its files in the order they were given in."""
    groups = pack_smallest_first(candidates, rules.max_group_bytes)
    if not rules.rewrite_all:
        groups = [_without_heavyweights(group, rules) for group in groups]
        groups = [group for group in groups if _is_worthwhile(group, rules)]
    age = {file.location: position for position, file in enumerate(candidates)}
    return [sorted(group, key=lambda file: age[file.location]) for group in groups]


def why_no_group(candidates: Sequence[InputFile], rules: Rules) -> str:
    count = len(candidates)
    if count == 0:
        return "files are well sized"
    if count == 1:
        return "only 1 small file"
    if count < rules.min_input_files:
        return f"only {count} small files; min_input_files is {rules.min_input_files}"
    if sum(file.size_bytes for file in candidates) > rules.max_group_bytes:
        return f"too few of its {count} small files fit under max_group_size"
    return (
        f"its largest small files outweigh the rest, and fewer than {rules.min_input_files} remain"
    )


def pack_smallest_first(
    files: Sequence[InputFile], max_bytes: int, max_columns: float = math.inf
) -> list[list[InputFile]]:
    groups: list[list[InputFile]] = []
    room = -1
    columns: set[str] = set()
    for file in sorted(files, key=lambda file: file.size_bytes):
        if file.size_bytes > room or len(columns) + len(file.columns - columns) > max_columns:
            groups.append([])
            room, columns = max_bytes, set()
        groups[-1].append(file)
        room -= file.size_bytes
        columns |= file.columns
    return groups


def _without_heavyweights(ascending: list[InputFile], rules: Rules) -> list[InputFile]:
    needed = [file for file in ascending if rules.needs_rewriting_alone(file)]
    optional = [file for file in ascending if not rules.needs_rewriting_alone(file)]
    total = sum(file.size_bytes for file in ascending)
    while optional and optional[-1].size_bytes > _OUTWEIGHS * (total - optional[-1].size_bytes):
        total -= optional.pop().size_bytes
    return optional + needed


def _is_worthwhile(group: list[InputFile], rules: Rules) -> bool:
    enough_files = len(group) >= rules.min_input_files
    enough_bytes = sum(file.size_bytes for file in group) > rules.target_bytes
    return (len(group) > 1 and (enough_files or enough_bytes)) or any(
        map(rules.needs_rewriting_alone, group)
    )
