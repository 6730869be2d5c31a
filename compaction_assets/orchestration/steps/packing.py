"""Share groups out among a few large steps, and give each step its part of the worker.

There are never more steps than may run at once, so that limit and the memory budget hold under
any executor.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import dagster as dg

from compaction_assets.engine import machine
from compaction_assets.model import FileGroup
from compaction_assets.orchestration.steps.step_values import Portion, Task
from compaction_assets.parquet.limits import Limits
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.planning import memory
from compaction_assets.planning.plan import Plan
from compaction_assets.policy.resolution import ResolvedPolicy

# Rough figures, which need only tell a moment's work from a minute's.
_BYTES_PER_SECOND = 100e6
_SECONDS_PER_FILE = 0.002
_SECONDS_WORTH_A_STEP = 2
# Nothing says how many workers there are. Steps beyond them wait in the executor's queue.
_MOST_REMOTE_STEPS = 32
_SECONDS_WORTH_A_REMOTE_STEP = 20
_LOCAL_EXECUTORS = ("compaction", "multiprocess", "multi_or_in_process_executor")

Item = TypeVar("Item")
Step = dict[int, list[FileGroup]]
"""Its groups in plan order, by the number of their commit batch."""


def shares_machine(context: dg.OpExecutionContext) -> bool:
    """Whether all steps of the run are on the machine that plans it."""
    name = context.job_def.executor_def.name
    return name in _LOCAL_EXECUTORS or "in_process" in name


def workers(policy: ResolvedPolicy, *, is_local: bool) -> int:
    is_asked = "max_concurrent_groups" in policy.sources
    return policy.max_concurrent_groups if is_asked or is_local else _MOST_REMOTE_STEPS


def most_steps(plan: Plan, policy: ResolvedPolicy, *, is_local: bool) -> int:
    """That a run with this table in it may have."""
    most = workers(policy, is_local=is_local)
    if not is_local and "memory_budget" not in policy.sources:
        return most
    return min(most, memory.most_steps(policy, files_in(plan.groups), plan.columns))


def refuse_small_budget(policy: ResolvedPolicy, plan: Plan, *, is_local: bool) -> None:
    """Before any work. Only a worker can tell whether its own memory will do."""
    if is_local or "memory_budget" in policy.sources:
        memory.limits_of_step(policy, 1, plan.groups, files_in(plan.groups), plan.columns, steps=1)


def steps_worth(seconds: float, *, is_local: bool) -> int:
    worth = _SECONDS_WORTH_A_STEP if is_local else _SECONDS_WORTH_A_REMOTE_STEP
    return max(1, int(seconds / worth))


def pack(compaction: Compaction, batches: Sequence[Sequence[FileGroup]], count: int) -> list[Step]:
    """Up to `count` steps of about equal work. What belongs together stays so, if it can."""
    whole = list(enumerate(batches))
    units = [(number, unit) for number, batch in whole for unit in compaction.units(batch)]
    single = [(number, [group]) for number, batch in whole for group in batch]
    chosen = next((each for each in (whole, units) if len(each) >= count), single)
    steps = []
    for own in spread(chosen, count, lambda pair: seconds_for(pair[1])):
        step: Step = {}
        for number, groups in sorted(own, key=lambda pair: (pair[0], pair[1][0].index)):
            step.setdefault(number, []).extend(groups)
        steps.append(step)
    return steps


def spread(items: Iterable[Item], count: int, weigh: Callable[[Item], float]) -> list[list[Item]]:
    """Into at most `count` lots of about equal weight, none of them empty."""
    lots: list[list[Item]] = [[] for _ in range(count)]
    loads = [0.0] * count
    for item in sorted(items, key=weigh, reverse=True):
        lightest = min(range(count), key=lambda lot: (loads[lot], len(lots[lot])))
        lots[lightest].append(item)
        loads[lightest] += weigh(item)
    return [lot for lot in lots if lot]


def limits_here(
    policy: ResolvedPolicy, task: Task, portion: Portion, groups: Sequence[FileGroup]
) -> Limits:
    """Worked out by the step itself, from the machine that it finds itself on."""
    is_shared = task.shares_machine or "memory_budget" in policy.sources
    steps = task.steps if is_shared else 1
    cores = max(1, machine.cores() // (task.steps if task.shares_machine else 1))
    most_bytes = None if task.shares_machine else machine.usable_bytes()
    sharing = workers(policy, is_local=task.shares_machine) if is_shared else 1
    return memory.limits_of_step(
        policy, cores, groups, portion.files, portion.columns, steps, most_bytes, sharing
    )


def seconds_for(groups: Iterable[FileGroup]) -> float:
    return sum(
        g.size_bytes / _BYTES_PER_SECOND + len(g.locations) * _SECONDS_PER_FILE for g in groups
    )


def files_in(groups: Iterable[FileGroup]) -> int:
    return sum(len(group.locations) for group in groups)
