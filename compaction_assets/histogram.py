"""How many files there are of each size. Staged records hold these, so the bounds never change."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import zip_longest

BOUNDS = tuple(4**power for power in range(8, 16))
"""From 64 KiB to 1 GiB. One more bucket holds the files above the last."""

Histogram = tuple[int, ...]
"""Empty where the sizes are not known."""


def of(sizes: Iterable[int]) -> Histogram:
    counts = [0] * (len(BOUNDS) + 1)
    for size in sizes:
        counts[bisect_right(BOUNDS, size)] += 1
    return tuple(counts)


def plus(first: Histogram, second: Histogram) -> Histogram:
    return tuple(a + b for a, b in zip_longest(first, second, fillvalue=0))


def minus(first: Histogram, second: Histogram) -> Histogram:
    return plus(first, tuple(-count for count in second))
