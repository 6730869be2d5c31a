import pytest

from compaction_assets_tests.directory.archive import Archive


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path / "events")
