from itertools import islice

import pytest
from pyiceberg.io.fsspec import FsspecFileIO

from compaction_assets import CompactionError, compact, storage
from compaction_assets.storage import faults
from compaction_assets_tests.kit.lake import local


def test_error_that_is_its_own_cause_has_an_end(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        FsspecFileIO({}).new_input(f"{tmp_path}/absent").open()

    assert list(islice(faults.causes(raised.value), 3)) == [raised.value]
    with pytest.raises(storage.MissingFileError):
        storage.read_bytes(FsspecFileIO({}), f"{tmp_path}/absent")


@pytest.mark.parametrize("file_io", ["pyarrow.PyArrowFileIO", "fsspec.FsspecFileIO"])
def test_missing_input_is_named(lake, file_io):
    table = lake.fragmented()
    lake.catalog.properties["py-io-impl"] = f"pyiceberg.io.{file_io}"
    local(gone := next(iter(table.scan().plan_files())).file.file_path).unlink()

    with pytest.raises(CompactionError, match="does not exist") as raised:
        compact(table := lake.catalog.load_table(table.name()))

    assert (gone in str(raised.value), type(table.io).__name__) == (True, file_io.split(".")[1])
