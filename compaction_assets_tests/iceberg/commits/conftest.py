import pytest

from compaction_assets_tests.iceberg.commits.race import Race


@pytest.fixture
def race(lake):
    return Race(lake)
