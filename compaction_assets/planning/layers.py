"""Keep a sorted partition within `max_overlap_depth`, as an LSM tree does: merge the small layers.

A layer is what one run put in order. Small files are none, or a trickle of random keys would have
something rewritten each time.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from compaction_assets.engine.runs import runs_of, sections
from compaction_assets.model import InputFile
from compaction_assets.planning.fingerprints import layer_of
from compaction_assets.planning.rules import Rules


def to_merge(
    well_sized: Sequence[InputFile], incoming: Sequence[InputFile], rules: Rules, most_depth: int
) -> frozenset[str]:
    """The well-sized files to sort along with `incoming`, which are rewritten in any case."""
    new_bytes = sum(file.size_bytes for file in incoming)
    ranges = [file.key_range for file in incoming if file.key_range]
    reach = None
    if ranges and len(ranges) == len(incoming):
        reach = min(lower for lower, _ in ranges), max(upper for _, upper in ranges)
    is_new_layer = new_bytes >= 0.75 * rules.target_bytes

    def is_too_deep(files: Sequence[InputFile]) -> bool:
        # Metrics cannot show a z-order, a bucket or the end of a long key. Sorting one run's
        # outputs again would not change that.
        def depth(some: Sequence[InputFile]) -> int:
            layers = {layer_of(file, rules) for file in some}
            return min(len(layers), len(runs_of([file.key_range for file in some])))

        covered = [
            file
            for file in files
            if not (reach and (own := file.key_range) and (own[1] < reach[0] or reach[1] < own[0]))
        ]
        return max(depth(files), depth(covered) + is_new_layer) > most_depth

    found = sections([file.key_range for file in well_sized])
    # A file with no range may overlap anything, so it deepens every section.
    unknown = [well_sized[n] for n in set(range(len(well_sized))).difference(*found)]
    piles = ([*(well_sized[n] for n in section), *unknown] for section in found)
    return frozenset(
        file.location
        for pile in ([well_sized] if is_too_deep(unknown) else filter(is_too_deep, piles))
        for file in _smallest_layers(pile, new_bytes, rules, most_depth)
    )


def _smallest_layers(
    pile: Sequence[InputFile], new_bytes: int, rules: Rules, most_depth: int
) -> list[InputFile]:
    by_layer = defaultdict(list)
    for file in pile:
        by_layer[layer_of(file, rules)].append(file)
    layers = sorted(
        ((sum(file.size_bytes for file in files), name) for name, files in by_layer.items()),
        reverse=True,
    )
    merged, size_bytes = list[InputFile](), new_bytes
    while layers:
        level = most_depth - len(layers)
        if level > 0 and _fill(size_bytes, level, rules) < _fill(layers[-1][0], level + 1, rules):
            break
        layer_bytes, name = layers.pop()
        merged, size_bytes = merged + by_layer[name], size_bytes + layer_bytes
    return merged


def _fill(size_bytes: int, level: int, rules: Rules) -> float:
    """The n for which the layer has about C(n, level) files.

    For a fixed depth, rows are rewritten least if no level fills further than the one below it.
    """
    files = size_bytes / rules.target_bytes
    return float(math.exp(math.lgamma(level + 1) / level) * files ** (1 / level) + (level - 1) / 2)
