"""Share groups out among a few large steps, since starting a step costs up to seconds.

There are never more steps than may run at once, so the limit holds under any executor.
"""

from collections.abc import Sequence

from compaction_assets.pipeline.rewriting import concurrency
from compaction_assets.policy import Policy
from compaction_assets.target import FileGroup

# Rough figures, which need only tell a moment's work from a minute's.
_BYTES_PER_SECOND = 30e6
_SECONDS_PER_FILE = 0.01
_SECONDS_WORTH_A_STEP = 5


def pack(groups: Sequence[FileGroup], policy: Policy) -> list[list[FileGroup]]:
    """Steps of about equal work, each with its groups in plan order."""
    count = min(len(groups), concurrency(policy))
    if policy.max_concurrent_groups is None:
        count = min(count, max(1, int(sum(map(_seconds, groups)) / _SECONDS_WORTH_A_STEP)))
    steps: list[list[FileGroup]] = [[] for _ in range(count)]
    loads = [0.0] * count
    for group in sorted(groups, key=_seconds, reverse=True):
        lightest = loads.index(min(loads))
        steps[lightest].append(group)
        loads[lightest] += _seconds(group)
    return [sorted(step, key=lambda group: group.index) for step in steps]


def _seconds(group: FileGroup) -> float:
    return group.size_bytes / _BYTES_PER_SECOND + len(group.locations) * _SECONDS_PER_FILE
