"""Locations that PyArrowFileIO would take for another file's."""

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets import CompactionError, storage

# Each with the file that a URL parser finds in it.
MISREAD = [
    ("a#b/c", "a"),
    ("a?b/c", "a"),
    ("a#", "a"),
    ("a\tb/c", "ab/c"),
    ("a\nb/c", "ab/c"),
    ("ab/\rc", "ab/c"),
]


@pytest.mark.parametrize(("name", "other"), MISREAD)
def test_the_other_file_is_neither_written_over_nor_deleted(tmp_path, name, other):
    (bystander := tmp_path / other).parent.mkdir(exist_ok=True)
    bystander.write_bytes(b"not ours")
    io, location = PyArrowFileIO(), f"file://{tmp_path}/{name}"
    with io.new_input(location).open() as stream:
        assert stream.read() == b"not ours"

    with pytest.raises(CompactionError, match="cuts a location"):
        storage.write_bytes(io, location, b"ours")
    with pytest.raises(CompactionError, match="cuts a location"):
        storage.delete(io, location)

    assert bystander.read_bytes() == b"not ours"


@pytest.mark.parametrize("name", [name for name, _ in MISREAD])
def test_path_without_a_scheme_is_taken_as_it_is(tmp_path, name):
    storage.write_bytes(PyArrowFileIO(), f"{tmp_path}/{name}", b"ours")

    assert (tmp_path / name).read_bytes() == b"ours"
