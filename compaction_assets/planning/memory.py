"""Share the memory budget out among the groups that are rewritten at once.

budget = process + files * per file + groups at once * (columns * per column + work)

Where each group has a process to itself, the first term counts once for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.model import FileGroup
from compaction_assets.parquet.limits import MIB, THREAD_WORK_BYTES, Limits
from compaction_assets.policy.resolution import ResolvedPolicy
from compaction_assets.report import format_size
from compaction_assets.storage import is_local

PROCESS_BYTES = 200 * MIB
_STEP_PROCESS_BYTES = 280 * MIB
_BYTES_PER_FILE = 1024
_BYTES_PER_COLUMN = 16 * 2**10

_REMOTE_GROUPS_PER_CORE = 4

_LEAST_WORK_BYTES = 96 * MIB
_SECOND_GROUP_WORK_BYTES = 128 * MIB
_FULL_ROW_GROUP_WORK_BYTES = 320 * MIB

# Loading the compiled loops, and the process that compiles them.
_LOOPS_BYTES, _COMPILER_BYTES = 44 * MIB, 400 * MIB
_LEAST_TRANSCODING_WORK_BYTES = 120 * MIB
# With less, each column's dictionary and its share of a batch leave only tiny row groups.
_TRANSCODING_BYTES_PER_COLUMN = 64 * 2**10
_TRANSCODING_THREAD_BYTES, _TRANSCODING_SHARE = 96 * MIB, 0.15
# A file costs pyarrow about as much as this many bytes do.
_BYTES_LIKE_A_FILE = 100_000
WORTH_LOADING_BYTES, WORTH_COMPILING_BYTES = 8 * MIB, 128 * MIB
_GROUPS_PER_LOADING = 20

# For the expected peak only. The allowances above include a margin, which is seldom used.
_SMALL_GROUP_WORK_BYTES, _USUAL_WORK_BYTES = 32 * MIB, 260 * MIB
_SHARE_USED = 0.85


@dataclass(frozen=True, slots=True, kw_only=True)
class MemoryPlan:
    budget_bytes: int
    groups_at_once: int
    expected_peak_bytes: int
    limits: Limits
    """For each group."""
    may_take_more: bool = False
    """Whether the peak cannot be known: text and lists may decode to far more than their size."""


def share_budget(
    policy: ResolvedPolicy,
    cores: int,
    groups: Sequence[FileGroup],
    *,
    files: int,
    columns: int,
    is_step: bool = False,
    may_expand: bool = False,
) -> MemoryPlan:
    """The groups share this process. In a step of Dagster's, they take turns."""
    budget = policy.memory_budget
    shared = files * _BYTES_PER_FILE + (0 if is_step else PROCESS_BYTES)
    column_bytes = columns * _BYTES_PER_COLUMN
    each = column_bytes + (_STEP_PROCESS_BYTES if is_step else 0)

    def fitting(work_bytes: int) -> int:
        return (budget - shared) // (each + work_bytes)

    if not groups:
        # An idle run needs no room, so it gets the shares of the least budget that would do.
        budget = max(budget, shared + each + _LEAST_WORK_BYTES)
    if fitting(_LEAST_WORK_BYTES) < 1:
        least = -(-(shared + each + _LEAST_WORK_BYTES) // MIB)
        raise InvalidPolicyError(
            f"memory_budget cannot be {format_size(budget)}: {files:,} files of {columns:,} "
            f"columns need at least {least}MiB. Write MiB: MB is less, and no unit means bytes."
        )
    wanted, is_asked = policy.max_concurrent_groups, "max_concurrent_groups" in policy.sources
    if groups and not (is_asked or is_local(groups[0].locations[0])):
        # On an object store a group spends most of its time waiting.
        wanted *= _REMOTE_GROUPS_PER_CORE
    wanted = 1 if is_step else max(1, min(wanted, len(groups)))
    most = fitting(_LEAST_WORK_BYTES)
    if not is_asked:
        # Past two, more groups at once are not worth smaller row groups.
        largest_group = max((group.size_bytes for group in groups), default=0)
        ample = min(_FULL_ROW_GROUP_WORK_BYTES, _SECOND_GROUP_WORK_BYTES + 4 * largest_group)
        most = max(fitting(ample), min(fitting(_SECOND_GROUP_WORK_BYTES), 2))
    at_once = max(1, min(most, wanted))
    other = shared + at_once * each
    rewrites = (group for group in groups if group.tier == "rewrite" and not group.moved_from)
    job_bytes = sum(g.size_bytes + _BYTES_LIKE_A_FILE * len(g.locations) for g in rewrites)
    transcodes = policy.copy_pages and policy.strategy == "binpack"
    # Each column of each group has a cost of its own, which two or three tiny files never repay.
    least_bytes = WORTH_LOADING_BYTES * max(1, len(groups) / _GROUPS_PER_LOADING)
    transcodes = transcodes and job_bytes >= least_bytes
    if transcodes:
        # Counted even if they do not fit, since a refusal names a budget in which they would.
        shared, each = (shared, each + _LOOPS_BYTES) if is_step else (shared + _LOOPS_BYTES, each)
        least_work = max(_LEAST_TRANSCODING_WORK_BYTES, columns * _TRANSCODING_BYTES_PER_COLUMN)
        transcodes = fitting(least_work) >= at_once
        other = shared + at_once * each if transcodes else other
    work = (budget - other) // at_once
    # Each further thread has another input open, with all of its columns.
    threads = (work + column_bytes) // (THREAD_WORK_BYTES + column_bytes)
    limits = Limits.within(
        work,
        cores=min(cores // at_once, threads),
        shared_bytes=shared,
        overhead_bytes=each,
        most_groups=wanted,
        process_bytes=other - shared + work if is_step else budget,
    )
    if transcodes:
        own_work = work * at_once
        limits = replace(
            limits,
            transcoding_threads=max(1, min(cores, own_work // _TRANSCODING_THREAD_BYTES)),
            transcoding_bytes=int(_TRANSCODING_SHARE * own_work),
            may_compile=own_work >= _COMPILER_BYTES and job_bytes >= WORTH_COMPILING_BYTES,
        )
    largest = sorted((group.size_bytes for group in groups), reverse=True)[:at_once]
    # Small groups cannot fill their share, unless their rows expand a lot.
    most_used = min(work, limits.threads * _USUAL_WORK_BYTES)
    used = sum(min(most_used, _SMALL_GROUP_WORK_BYTES + 2 * size) for size in largest)
    expected = int(_SHARE_USED * (other + used))
    return MemoryPlan(
        budget_bytes=policy.memory_budget,
        groups_at_once=at_once,
        expected_peak_bytes=expected,
        limits=limits,
        may_take_more=may_expand and bool(groups) and 2 * expected < policy.memory_budget,
    )


def most_steps(policy: ResolvedPolicy, files: int, columns: int) -> int:
    """How many processes the budget can be shared among."""
    is_asked = "max_concurrent_groups" in policy.sources
    work = _LEAST_WORK_BYTES if is_asked else _SECOND_GROUP_WORK_BYTES
    each = _STEP_PROCESS_BYTES + columns * _BYTES_PER_COLUMN + work
    return max(1, (policy.memory_budget - files * _BYTES_PER_FILE) // each)


def limits_of_step(
    policy: ResolvedPolicy,
    cores: int,
    groups: Sequence[FileGroup],
    files: int,
    columns: int,
    steps: int,
    most_bytes: int | None = None,
    workers: int = 1,
) -> Limits:
    """For a process that takes its groups one by one, with one of `steps` shares of the budget.

    A larger budget could be shared among up to `workers`, which a refusal must allow for.
    """
    shared = files * _BYTES_PER_FILE
    own = min((policy.memory_budget - shared) // steps, most_bytes or policy.memory_budget)
    alone = policy.model_copy(update={"memory_budget": shared + own})
    planned = share_budget(alone, cores, groups, files=files, columns=columns, is_step=True)
    return replace(planned.limits, most_groups=max(steps, workers))
