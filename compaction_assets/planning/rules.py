"""The tests on a file, and the packing, that both planners share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.model import Choice, InputFile
from compaction_assets.planning import tiny_targets
from compaction_assets.policy.resolution import ResolvedPolicy
from compaction_assets.report import format_size

AWAITING_COMMIT = "its files are rewritten, and await their commit"
UNCHANGED = "unchanged since it was compacted"


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    target_bytes: int
    max_group_bytes: int
    min_input_files: int
    rewrite_all: bool
    delete_file_threshold: int = 20
    delete_ratio_threshold: float = 0.3
    min_file_bytes: int | None = None
    max_file_bytes: int | None = None
    arrangement: str = ""
    badly_clustered: frozenset[str] = frozenset()

    @classmethod
    def of(cls, policy: ResolvedPolicy, arrangement: str = "") -> "Rules":
        """`arrangement` differs whenever the order of rows does. Empty if they keep theirs."""
        target, least, most = policy.target_file_size, policy.min_file_size, policy.max_file_size
        for name, side, is_wrong in (
            ("min_file_size", "below", least and least >= target),
            ("max_file_size", "above", most and most <= target),
        ):
            if is_wrong:
                raise InvalidPolicyError(
                    f"{name} cannot be {format_size(getattr(policy, name))}: it must be {side} the "
                    f"target size of {format_size(target)}, or outputs would be rewritten again. "
                    "Change target_file_size too."
                )
        return cls(
            min_file_bytes=least,
            max_file_bytes=most,
            target_bytes=policy.target_file_size,
            max_group_bytes=policy.max_group_size,
            min_input_files=policy.min_input_files,
            rewrite_all=policy.rewrite_all,
            delete_file_threshold=policy.delete_file_threshold,
            delete_ratio_threshold=policy.delete_ratio_threshold,
            arrangement=arrangement,
        )

    def is_small(self, file: InputFile) -> bool:
        # Not the target: compressed sizes vary, and a near miss is not worth a rewrite.
        return file.size_bytes < (self.min_file_bytes or 0.75 * self.target_bytes)

    def is_oversized(self, file: InputFile) -> bool:
        is_large = (
            file.size_bytes > (self.max_file_bytes or 1.8 * self.target_bytes) and file.rows > 1
        )
        return is_large and file.size_bytes <= tiny_targets.max_cut_bytes(self.target_bytes)

    def has_many_deletes(self, file: InputFile) -> bool:
        is_hollow = file.deleted_rows / max(file.rows, 1) >= self.delete_ratio_threshold
        return is_hollow or file.needs_purge or file.delete_files >= self.delete_file_threshold

    def needs_rewriting_alone(self, file: InputFile) -> bool:
        overlaps = file.location in self.badly_clustered
        return self.is_oversized(file) or self.has_many_deletes(file) or overlaps or file.is_foreign

    def is_candidate(self, file: InputFile) -> bool:
        return self.rewrite_all or self.is_small(file) or self.needs_rewriting_alone(file)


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


def once_quiet(
    choice: Choice, files: Sequence[InputFile], policy: ResolvedPolicy, now: float
) -> Choice:
    """The choice, unless a file was written within `quiet_period` and `max_wait` is not over."""
    if not policy.quiet_period:
        return choice
    last_write = max((file.written_at for file in files), default=0)
    ends_at = last_write + policy.quiet_period.total_seconds()
    if policy.max_wait is not None:
        chosen = [*chain.from_iterable(choice.groups), *choice.moved]
        since = [file.waiting_since for file in chosen]
        if choice.light or not chosen or any(f.deleted_rows or f.delete_files for f in chosen):
            since += (file.deleted_since for file in files)
        ends_at = min(ends_at, min(since, default=math.inf) + policy.max_wait.total_seconds())
    return Choice("written to within quiet_period", quiet_at=ends_at) if ends_at > now else choice
