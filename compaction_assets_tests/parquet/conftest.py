import pytest

from compaction_assets.parquet.read.reader import SourceReader
from compaction_assets.parquet.write import page_copy


@pytest.fixture
def small_pages_are_copied(monkeypatch):
    """So that files of a few rows take the path of large ones."""
    monkeypatch.setattr(page_copy, "LEAST_PAGE_BYTES", 1)
    monkeypatch.setattr(SourceReader, "is_tiny", lambda _: False)
