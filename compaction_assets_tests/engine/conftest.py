from dataclasses import replace

import pytest

from compaction_assets.engine.sorter import Sorter
from compaction_assets.parquet.limits import Limits
from compaction_assets_tests.iceberg.deletes.conftest import either, table, v3

__all__ = ["either", "table", "v3"]


@pytest.fixture
def cramped(monkeypatch):
    """Sorting gets room for a few rows and two runs, so small tables spill and merge in passes."""
    within, runs_of = Limits.within, Sorter.runs_of

    def small_batches(*arguments, **options):
        return replace(within(*arguments, **options), batch_bytes=600)

    def short_runs(sorter, *arguments):
        sorter.limits, sorter.fan_in = replace(sorter.limits, work_bytes=60_000), 2
        return runs_of(sorter, *arguments)

    monkeypatch.setattr(Limits, "within", small_batches)
    monkeypatch.setattr(Sorter, "runs_of", short_runs)
