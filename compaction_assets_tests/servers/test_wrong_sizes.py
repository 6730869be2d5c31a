"""On S3, a read past a file's true end fails in other ways than on disk."""

import os

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from compaction_assets import Policy, compact
from compaction_assets.parquet.limits import Limits
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties
from compaction_assets_tests.servers.s3_tables import S3Table

pytestmark = pytest.mark.servers


@pytest.mark.parametrize("error", [1000, 500_000])
@pytest.mark.parametrize("is_large", [False, True])
def test_an_overstated_size_is_a_warning(
    s3_port, mirror, file_io, tmp_path, monkeypatch, is_large, error
):
    places = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": f"s3://{BUCKET}/sizes"}
    catalog = SqlCatalog("lake", **places, **s3_properties(s3_port), **file_io)
    size_of = os.path.getsize
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "getsize", lambda at: size_of(at) + error * ("parquet" in str(at)))
        table = S3Table(catalog, mirror).grow()
    if is_large:
        monkeypatch.setattr(Limits, "whole_file_bytes", 0)

    (warning,) = compact(catalog.load_table(table.name), Policy(rewrite_all=True)).warnings

    assert "wrong sizes" in warning
    assert (len(table.live_files), table.strays()) == (1, set())
