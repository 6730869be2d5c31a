import random
from contextlib import closing

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets import storage


@pytest.mark.parametrize("io", [storage.DiskFileIO(), PyArrowFileIO()])
def test_bytes_come_back_whole_across_writes_behind(tmp_path, io):
    location = str(tmp_path / "new #1?" / "a%20b:c")
    parts = [random.Random(size).randbytes(size) for size in (3, 17 * 2**20, 100, 16 * 2**20, 7)]

    with closing(storage.Upload(io, location)) as stream:
        for part in parts:
            stream.write(memoryview(part))

    assert storage.read_bytes(io, location) == b"".join(parts)
    [listed] = storage.list_files(io, str(tmp_path), recursive=True)
    assert (listed.location, listed.size_bytes) == (location, storage.size_of(io, location))


def test_a_file_is_overwritten_only_when_asked(tmp_path):
    io, path = storage.DiskFileIO(), tmp_path / "taken"
    path.write_bytes(b"theirs")

    with pytest.raises(FileExistsError):
        io.new_output(str(path)).create()

    assert path.read_bytes() == b"theirs"


def test_a_missing_file_has_no_size_and_deleting_it_is_no_error(tmp_path):
    io, location = storage.DiskFileIO(), str(tmp_path / "gone")

    storage.delete(io, location)

    assert storage.size_of(io, location) is None
    with pytest.raises(storage.MissingFileError, match="gone"):
        storage.read_whole(io, location)
