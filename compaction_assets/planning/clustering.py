"""Which well-sized files are worth rewriting for the order of their rows."""

from collections.abc import Sequence

from compaction_assets.planning.runs import overlapping_deeper_than
from compaction_assets.planning.settling import mark_of
from compaction_assets.policy import Policy
from compaction_assets.target import InputFile


def badly_clustered(well_sized: Sequence[InputFile], policy: Policy) -> frozenset[str]:
    """Small files do not count, or a trickle of random keys would rewrite everything each time."""
    if policy.strategy == "sort":
        ranges = [file.key_range for file in well_sized]
        deep = overlapping_deeper_than(policy.max_overlap_depth, ranges)
        return frozenset(well_sized[index].location for index in deep)
    # Metrics cannot show a z-order. The outputs of one run count as one layer.
    layers = {mark_of(file) or file.location for file in well_sized}
    is_deep = policy.strategy == "zorder" and len(layers) > policy.max_overlap_depth
    return frozenset(file.location for file in well_sized if is_deep)
