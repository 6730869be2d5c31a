"""A sound file is compacted, whatever size its manifest gives. One that is cut off is not."""

import os

import pytest

from compaction_assets import CompactionError, Policy, compact
from compaction_assets.parquet.read import input_file
from compaction_assets_tests.iceberg.deletes.tables import KEY, MergeOnRead
from compaction_assets_tests.kit.lake import local


@pytest.fixture(params=["small", "large"], autouse=True)
def _either_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(input_file.storage, "read_whole", lambda *_, **__: None)


def table_with_error(lake, error):
    table = lake.create()
    files = [lake.write(table, [{"id": id, "city": "Oslo"}]) for id in range(5)]
    files[2][5] += error
    lake.commit(table, files)
    return table, files[2].file_path


@pytest.mark.parametrize("error", [1000, 500_000, -10])
def test_a_wrong_size_is_a_warning(lake, error):
    table, location = table_with_error(lake, error)
    size = local(location).stat().st_size

    (warning,) = compact(table, Policy(rewrite_all=True)).warnings

    assert f"{location}, which has {size:,} bytes and not {size + error:,}" in warning
    assert (len(lake.files(table)), lake.ids(table)) == (1, list(range(5)))


@pytest.mark.parametrize("version", [2, 3])
def test_a_delete_file_of_a_wrong_size_is_applied(tmp_path, monkeypatch, version):
    table, size_of = MergeOnRead(tmp_path, version), os.path.getsize
    table.append(files=2)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "getsize", lambda path: size_of(path) + 1000)
        table.delete(1)
        table.delete_keys({KEY: 6})

    compact(table.load(), Policy(rewrite_all=True))

    assert (table.ids(), table.delete_files()) == ([0, 2, 3, 4, 5, 7], [])


def test_a_file_that_is_cut_off_is_still_refused(lake):
    table, location = table_with_error(lake, 0)
    local(location).write_bytes(local(location).read_bytes()[:-20])

    with lake.unchanged(table), pytest.raises(CompactionError, match="cut off"):
        compact(table)
