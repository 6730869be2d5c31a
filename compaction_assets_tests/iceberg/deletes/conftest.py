import pytest

from compaction_assets_tests.iceberg.deletes.tables import MergeOnRead


@pytest.fixture
def table(tmp_path):
    return MergeOnRead(tmp_path)


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def either(tmp_path, request):
    """A table of each format version that has deletes."""
    return MergeOnRead(tmp_path, request.param)


@pytest.fixture
def v3(tmp_path):
    return MergeOnRead(tmp_path, 3)
