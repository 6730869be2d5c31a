"""Share the memory budget out among the groups that are rewritten at once.

budget = process + files * per file + groups at once * (columns * per column + work)

Where each group has a process to itself, the first term counts once for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.parquet.limits import MIB, Limits
from compaction_assets.policy import Policy
from compaction_assets.target import FileGroup

_PROCESS_BYTES = 200 * MIB
_STEP_PROCESS_BYTES = 280 * MIB
_BYTES_PER_FILE = 1536
_BYTES_PER_COLUMN = 16 * 2**10

_LEAST_WORK_BYTES = 96 * MIB
_SECOND_GROUP_WORK_BYTES = 128 * MIB
_FULL_ROW_GROUP_WORK_BYTES = 320 * MIB


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    cores: int
    default_budget_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryPlan:
    budget_bytes: int
    groups_at_once: int
    expected_peak_bytes: int
    limits: Limits
    """For each group."""


def share_budget(
    policy: Policy,
    machine: Machine,
    groups: Sequence[FileGroup],
    *,
    files: int,
    columns: int,
    steps: int | None = None,
) -> MemoryPlan:
    """`steps` is the most processes to spread the groups over. Without it, they share this one."""
    budget = policy.memory_budget or machine.default_budget_bytes
    shared = files * _BYTES_PER_FILE + (0 if steps else _PROCESS_BYTES)
    each = columns * _BYTES_PER_COLUMN + (_STEP_PROCESS_BYTES if steps else 0)

    def fitting(work_bytes: int) -> int:
        return (budget - shared) // (each + work_bytes)

    if fitting(_LEAST_WORK_BYTES) < 1:
        least = -(-(shared + each + _LEAST_WORK_BYTES) // MIB)
        raise InvalidPolicyError(
            f"memory_budget cannot be {budget / MIB:,.0f}MiB: {files:,} files of {columns:,} "
            f"columns need at least {least}MiB. Nothing was written."
        )
    if policy.max_concurrent_groups is None:
        # Past two, more groups at once are not worth smaller row groups.
        most = max(fitting(_FULL_ROW_GROUP_WORK_BYTES), min(fitting(_SECOND_GROUP_WORK_BYTES), 2))
        most = min(most, machine.cores)
    else:
        most = min(fitting(_LEAST_WORK_BYTES), policy.max_concurrent_groups)
    at_once = max(1, min(most, len(groups), steps or most))
    other = shared + at_once * each
    work = (budget - other) // at_once
    limits = Limits.within(
        work, cores=machine.cores // at_once, other_bytes=other, groups_at_once=at_once
    )
    largest = sorted((group.size_bytes for group in groups), reverse=True)[:at_once]
    # Small groups cannot fill their share, unless their rows expand a lot.
    used = sum(min(work, _LEAST_WORK_BYTES + 2 * size) for size in largest)
    return MemoryPlan(
        budget_bytes=budget, groups_at_once=at_once, expected_peak_bytes=other + used, limits=limits
    )
