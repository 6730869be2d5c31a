import pytest

from benchmarks.contenders.runners.job import TABLE
from benchmarks.suites.memory_rows import contents_of
from benchmarks.suites.memory_run import in_fresh_process
from compaction_assets_tests.kit.clients import open_catalog


class Site:
    """One table from the memory benchmark's recipes."""

    def __init__(self, folder):
        self._folder = folder
        self.catalog = open_catalog(folder / "catalog.db", folder)
        self.catalog.create_namespace("db")

    def load(self):
        return self.catalog.load_table(TABLE)

    def compact_within(self, budget, **options):
        before = contents_of(self.load())
        usage = in_fresh_process(
            "compact", self._folder / "catalog.db", self._folder, memory_budget=budget, **options
        )
        after = contents_of(self.load())
        assert after.has_rows_of(before)
        assert after.files < before.files
        assert usage.peak_bytes <= usage.budget_bytes
        return usage


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    yield made
    made.catalog.close()
