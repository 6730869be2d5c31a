"""Pick the partitions that are due for a rewrite."""

from compaction_assets.planning.plan import PartitionPlan, Plan
from compaction_assets.staging.recovery import Survey


def due(plan: Plan, found: Survey) -> list[PartitionPlan]:
    """The fragmented partitions that nobody is rewriting, the worst first."""
    busy = {key for rewrite in found.running for key in rewrite.partitions}
    return [
        part
        for part in sorted(plan.partitions, key=_files_to_rewrite, reverse=True)
        if part.is_taken and part.key not in busy
    ]


def _files_to_rewrite(part: PartitionPlan) -> int:
    return part.files_to_move + sum(len(g.locations) for g in part.groups if not g.moved_from)
