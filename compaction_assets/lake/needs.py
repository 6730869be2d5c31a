"""What each table of a run needs, in which order, and how much of the run's limits it gets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compaction_assets.lake.results import TableRun
from compaction_assets.model import FileGroup
from compaction_assets.planning.allowance import Allowance
from compaction_assets.planning.plan import Plan
from compaction_assets.planning.priority import Priority


@dataclass(frozen=True, slots=True)
class Need:
    """All that is kept of a plan. The table is planned again when its turn comes."""

    so_far: TableRun
    is_due: bool = False
    is_maintained: bool = False
    excess_files: int = 0
    groups: Sequence[Priority] = ()
    """Those that rewrite data files."""


def excess_files(plan: Plan) -> int:
    """The data and delete files that a compaction would take away. It says which is worst."""
    data = Priority.of(group for group in plan.groups if group.tier == "rewrite").files_removed
    return data + sum(part.delete_files for part in plan.partitions if part.is_taken)


def worst_first(needs: Sequence[Need]) -> list[Need]:
    return sorted(needs, key=lambda need: (not need.is_due, -need.excess_files))


def priorities(groups: Iterable[FileGroup]) -> list[Priority]:
    """Of the groups that rewrite data files, which are all that the limits count."""
    return [Priority.of([group]) for group in groups if group.tier == "rewrite"]


def as_limits(share: tuple[int, int]) -> dict[str, Any]:
    return {"max_files_per_run": max(share[0], 2), "max_bytes_per_run": share[1]}


def share_out(
    allowance: Allowance, wanted: Mapping[str, Sequence[Priority]]
) -> dict[str, tuple[int, int]]:
    """The files and bytes that each table may rewrite, so that the lake's best groups go first."""
    shares, allowance = dict[str, tuple[int, int]](), replace(allowance)
    groups = ((table, group) for table, own in wanted.items() for group in own)
    for table, group in sorted(groups, key=lambda item: -item[1].score):
        files, size_bytes = group.files_to_rewrite, max(group.bytes_to_rewrite, 1)
        if files > allowance.files or size_bytes > allowance.size_bytes:
            # Its smallest files are taken, which weigh no more than their share.
            fitting = int(min(allowance.files, files * allowance.size_bytes / size_bytes))
            if fitting < 2:
                continue
            files, size_bytes = fitting, -(-size_bytes * fitting // files)
        allowance.spend(files, size_bytes)
        had_files, had_bytes = shares.get(table, (0, 0))
        shares[table] = had_files + files, had_bytes + size_bytes
    return shares
