"""Share groups out among a few large steps, since starting a step costs up to seconds.

There are never more steps than may run at once, so that limit and the memory budget hold under
any executor.
"""

from collections.abc import Sequence
from operator import attrgetter

from compaction_assets.engine.machine import cores
from compaction_assets.model import FileGroup
from compaction_assets.parquet.limits import Limits
from compaction_assets.planning.memory import share_budget
from compaction_assets.planning.plan import Plan
from compaction_assets.policy.resolution import ResolvedPolicy

# Rough figures, which need only tell a moment's work from a minute's.
_BYTES_PER_SECOND = 100e6
_SECONDS_PER_FILE = 0.002
_SECONDS_WORTH_A_STEP = 5


Step = dict[int, list[FileGroup]]
"""Its groups in plan order, by the number of their commit batch."""


def pack(
    plan: Plan, batches: Sequence[Sequence[FileGroup]], policy: ResolvedPolicy
) -> tuple[list[Step], Limits]:
    """Steps of about equal work, and what each may use. Batches stay whole if there are enough."""
    groups = plan.groups
    most = len(groups)
    if "max_concurrent_groups" not in policy.sources:
        most = int(_seconds(groups) / _SECONDS_WORTH_A_STEP)
    files = sum(len(group.locations) for group in groups)
    memory = share_budget(
        policy, cores(), groups, files=files, columns=plan.columns, steps=max(most, 1)
    )
    count = min(memory.groups_at_once, len(groups))
    units = list(enumerate(batches))
    if len(units) < count:
        units = [(number, [group]) for number, batch in units for group in batch]
    steps: list[Step] = [{} for _ in range(count)]
    loads = [0.0] * count
    for number, unit in sorted(units, key=lambda pair: -_seconds(pair[1])):
        lightest = loads.index(min(loads))
        steps[lightest].setdefault(number, []).extend(unit)
        loads[lightest] += _seconds(unit)
    in_order = attrgetter("index")
    return [
        {n: sorted(step[n], key=in_order) for n in sorted(step)} for step in steps
    ], memory.limits


def _seconds(groups: Sequence[FileGroup]) -> float:
    return sum(
        g.size_bytes / _BYTES_PER_SECOND + len(g.locations) * _SECONDS_PER_FILE for g in groups
    )
