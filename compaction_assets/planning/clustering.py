"""Which well-sized files are worth rewriting for the order of their rows."""

from collections.abc import Sequence

from compaction_assets.engine.runs import runs_of, sections
from compaction_assets.model import InputFile
from compaction_assets.planning.fingerprints import layer_of
from compaction_assets.planning.rules import Rules
from compaction_assets.policy import Policy


def badly_clustered(
    well_sized: Sequence[InputFile], rules: Rules, policy: Policy
) -> frozenset[str]:
    """Small files do not count, or a trickle of random keys would rewrite everything each time."""

    def is_too_deep(files: Sequence[InputFile]) -> bool:
        # Metrics cannot show a z-order, a bucket or the end of a long key. Sorting one run's
        # outputs again would not change that.
        layers = {layer_of(file, rules) for file in files}
        runs = runs_of([file.key_range for file in files])
        return min(len(layers), len(runs)) > policy.max_overlap_depth

    found = sections([file.key_range for file in well_sized])
    # A file with no range may overlap anything, so it deepens every section.
    unknown = [well_sized[n] for n in set(range(len(well_sized))).difference(*found)]
    if is_too_deep(unknown):
        return frozenset(file.location for file in well_sized)
    piles = ([*(well_sized[n] for n in section), *unknown] for section in found)
    return frozenset(file.location for pile in piles if is_too_deep(pile) for file in pile)
