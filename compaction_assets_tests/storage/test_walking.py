import os

from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets import storage


def test_walk_passes_over_broken_and_circular_links(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.parquet").write_bytes(b"abc")
    links = {"loop": "loop", "here": ".", "data/up": "..", "through": "data/a.parquet/x"}
    for name, target in links.items():
        os.symlink(target, tmp_path / name)

    [file] = storage.walk_files(PyArrowFileIO(), f"file://{tmp_path}")

    assert (file.location, file.size_bytes) == (f"file://{tmp_path}/data/a.parquet", 3)
