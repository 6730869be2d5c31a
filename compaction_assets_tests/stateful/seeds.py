"""The seeds that the histories run. `HISTORY_SEEDS=500:600` picks others."""

import os

import pytest


def seeds(count, *telling):
    """`make test` runs the first third and the `telling` ones, and `make test-slow` the rest."""
    if chosen := os.environ.get("HISTORY_SEEDS"):
        return sorted({*range(*map(int, chosen.split(":"))), *telling})
    quick = {*range(count // 3), *telling}
    slow = (seed for seed in range(count) if seed not in quick)
    return [*sorted(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in slow)]
