"""Check that a table which Java made is refused, and left exactly as it was."""

from pathlib import Path

import pytest
from pyiceberg.catalog import Catalog

from compaction_assets import Policy, UnsupportedTableError, compact
from compaction_assets.iceberg.catalog.catalogs import load_table
from compaction_assets_tests.java.judge import Judge


def assert_refused(java: Judge, catalog: Catalog, name: str, *, naming: str) -> None:
    assert naming not in name
    folder = Path(java.table(name).location())
    files = set(folder.rglob("*"))

    with pytest.raises(UnsupportedTableError, match=naming):
        compact(load_table(catalog, name), Policy(rewrite_all=True))

    assert set(folder.rglob("*")) == files
