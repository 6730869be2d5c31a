import os
import random

import pytest
from pyarrow import fs
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets import storage


@pytest.mark.parametrize("prefix", ["", "file:", "file://"])
@pytest.mark.parametrize("size", [0, 5, 2**20])
def test_a_file_comes_back_whole(tmp_path, prefix, size):
    data, path = random.Random(size).randbytes(size), tmp_path / "a%20b c=é"
    path.write_bytes(data)

    assert storage.read_bytes(PyArrowFileIO(), f"{prefix}{path}") == data
    assert bytes(storage.read_whole(PyArrowFileIO(), f"{prefix}{path}")) == data


@pytest.mark.parametrize("size", [5, 2**20])
def test_a_read_that_stops_early_is_continued(tmp_path, monkeypatch, size):
    data, path = random.Random(size).randbytes(size), tmp_path / "file"
    path.write_bytes(data)
    read, readv = os.read, os.readv
    monkeypatch.setattr(os, "read", lambda file, _: read(file, 2))
    monkeypatch.setattr(os, "readv", lambda file, into: readv(file, [memoryview(into[0])[:2]]))

    found = storage.read_whole(PyArrowFileIO(), str(path))
    monkeypatch.undo()

    assert bytes(found) == data


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize("name", ["a#b", "a?b", "a;b", "link/../a"])
def test_an_odd_location_means_what_it_does_to_pyiceberg(tmp_path, prefix, name):
    (tmp_path / "far" / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far" / "deep")
    for each in ("a", "a#b", "a?b", "a;b", "far/a"):
        (tmp_path / each).write_text(each)
    io, location = PyArrowFileIO(), f"{prefix}{tmp_path}/{name}"

    with io.new_input(location).open() as stream:
        assert storage.read_bytes(io, location) == stream.read()


def test_a_file_io_that_reads_elsewhere_is_honoured(tmp_path):
    class Redirecting(PyArrowFileIO):
        def new_input(self, location):
            return super().new_input(f"{tmp_path}/other{location}")

    path = tmp_path / "file"
    path.write_text("here")
    moved = tmp_path / "other" / path.relative_to("/")
    moved.parent.mkdir(parents=True)
    moved.write_text("there")
    patched, rooted = PyArrowFileIO(), PyArrowFileIO()
    patched.new_input = Redirecting().new_input
    rooted.fs_by_scheme = lambda *_: fs.SubTreeFileSystem("/", fs.LocalFileSystem())

    assert storage.read_bytes(Redirecting(), str(path)) == b"there"
    assert storage.read_bytes(patched, str(path)) == b"there"
    assert storage.local.plain_path(rooted, str(path)) is None
