"""Chain files whose key ranges do not overlap into sorted runs, so a merge opens few at once.

The fewest runs that will do is the deepest overlap. Ranges that touch overlap.
"""

import heapq
from collections.abc import Sequence

from compaction_assets.engine.ordering import Position

KeyRange = tuple[Position, Position]


def sections(ranges: Sequence[KeyRange | None]) -> list[list[int]]:
    """Indexes of the known ranges, by lower end. No range overlaps one of another section."""
    known = [(r, index) for index, r in enumerate(ranges) if r and r[0] <= r[1]]
    found: list[list[int]] = []
    reach: Position = ()
    for (lower, upper), index in sorted(known):
        if not found or lower > reach:
            found.append([])
        found[-1].append(index)
        reach = max(reach, upper)
    return found


def runs_of(ranges: Sequence[KeyRange | None]) -> list[list[int]]:
    """Every index, in runs. A missing or inverted range may overlap anything, and stands alone."""
    runs: list[list[int]] = []
    ends: list[tuple[Position, int]] = []
    chained = [index for section in sections(ranges) for index in section]
    for index in chained:
        lower, upper = ranges[index] or ((), ())
        if ends and ends[0][0] < lower:
            run = heapq.heappop(ends)[1]
        else:
            run = len(runs)
            runs.append([])
        runs[run].append(index)
        heapq.heappush(ends, (upper, run))
    return runs + [[index] for index in sorted(set(range(len(ranges))).difference(chained))]
