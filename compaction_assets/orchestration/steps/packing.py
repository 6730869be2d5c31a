"""Share groups out among a few large steps, since starting a step costs up to seconds.

There are never more steps than may run at once, so that limit and the memory budget hold under
any executor.
"""

from compaction_assets.engine.machine import this_machine
from compaction_assets.model import FileGroup
from compaction_assets.parquet.limits import Limits
from compaction_assets.planning.memory import share_budget
from compaction_assets.planning.plan import Plan
from compaction_assets.policy import Policy

# Rough figures, which need only tell a moment's work from a minute's.
_BYTES_PER_SECOND = 100e6
_SECONDS_PER_FILE = 0.002
_SECONDS_WORTH_A_STEP = 5


def pack(plan: Plan, policy: Policy) -> tuple[list[list[FileGroup]], Limits]:
    """Steps of about equal work, each with its groups in plan order, and what each may use."""
    groups = plan.groups
    most = len(groups)
    if policy.max_concurrent_groups is None:
        most = int(sum(map(_seconds, groups)) / _SECONDS_WORTH_A_STEP)
    memory = share_budget(
        policy,
        this_machine(),
        groups,
        files=sum(len(group.locations) for group in groups),
        columns=plan.columns,
        steps=max(most, 1),
    )
    count = min(memory.groups_at_once, len(groups))
    steps: list[list[FileGroup]] = [[] for _ in range(count)]
    loads = [0.0] * count
    for group in sorted(groups, key=_seconds, reverse=True):
        lightest = loads.index(min(loads))
        steps[lightest].append(group)
        loads[lightest] += _seconds(group)
    return [sorted(step, key=lambda group: group.index) for step in steps], memory.limits


def _seconds(group: FileGroup) -> float:
    return group.size_bytes / _BYTES_PER_SECOND + len(group.locations) * _SECONDS_PER_FILE
