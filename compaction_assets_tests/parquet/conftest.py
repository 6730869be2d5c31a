import pytest

from compaction_assets.parquet import page_copy
from compaction_assets.parquet.reader import SourceReader


@pytest.fixture
def small_pages_are_copied(monkeypatch):
    """So that files of a few rows take the path of large ones."""
    monkeypatch.setattr(page_copy, "LEAST_PAGE_BYTES", 1)
    monkeypatch.setattr(SourceReader, "is_tiny", lambda _: False)
