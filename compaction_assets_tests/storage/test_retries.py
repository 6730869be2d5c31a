"""What is tried again, how often, and what a failed attempt leaves."""

import io as memory
import weakref

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.io.fsspec import FsspecFileIO

from compaction_assets import CompactionError, Policy, compact, storage
from compaction_assets.api import open_compaction, run_to_end
from compaction_assets.parquet.read.input_file import InputFile
from compaction_assets_tests.kit.faults import FaultyFileIO
from compaction_assets_tests.storage.errors import DENIED, EXPIRED, SLOW_DOWN, failing_at_first


@pytest.mark.parametrize(
    ("text", "attempts", "remedy"),
    [
        (SLOW_DOWN, storage.ATTEMPTS, "overloaded"),
        ("AWS Error UNKNOWN (HTTP status 503) during HeadObject", storage.ATTEMPTS, "overloaded"),
        ("AWS Error NETWORK_CONNECTION during GetObject", storage.ATTEMPTS, "overloaded"),
        (DENIED, 1, "permissions"),
        (EXPIRED, 1, "credentials"),
        ("Cannot open 'sales (503).parquet': Is a directory", 1, "permissions"),
    ],
)
def test_only_what_may_pass_is_tried_again(text, attempts, remedy, tmp_path):
    io = FaultyFileIO(failing_at_first(99, "open", text=text))
    with pytest.raises(storage.StorageError, match=f"Cannot read .*{remedy}"):
        storage.read_bytes(io, f"{tmp_path}/file")
    assert io.opens.total() == attempts


def test_retries_within_retries_do_not_multiply(lake):
    table = lake.fragmented()
    io = FaultyFileIO.on(table, failing_at_first(999, "open", first := lake.locations(table)[0]))
    with lake.unchanged(table), pytest.raises(CompactionError, match="SLOW_DOWN"):
        compact(table)
    assert io.opens[first] == storage.ATTEMPTS


@pytest.mark.parametrize("verb", ["create", "write", "close"])
def test_a_group_is_written_again_and_leaves_nothing_though_clean_up_failed_too(verb, lake):
    table = lake.fragmented()
    before = lake.ids(table), {file for file in lake.on_disk() if file.endswith(".parquet")}
    broken_clean_up = failing_at_first(storage.ATTEMPTS, "delete", ".parquet")
    FaultyFileIO.on(table, failing_at_first(4, verb, ".parquet"), broken_clean_up)
    progress = []

    report, _ = run_to_end(open_compaction(table, Policy()), lambda _: progress.append)

    assert lake.ids(table) == before[0]
    [output] = lake.locations(table)
    assert {file for file in lake.on_disk() if file.endswith(".parquet")} == {output, *before[1]}
    assert sum(progress) == report.work.bytes_removed


def test_a_failed_attempt_gives_up_its_memory_before_the_next():
    buffers = []

    def work():
        held = [buffer() is not None for buffer in buffers]
        buffer = memory.BytesIO()
        buffers.append(weakref.ref(buffer))
        if len(buffers) < 4:
            raise OSError(SLOW_DOWN)
        return held

    assert storage.retrying(FaultyFileIO(), work) == [False] * 3


def test_a_remote_file_that_breaks_while_pyarrow_reads_it_is_not_blamed(tmp_path):
    rows = pa.table({"id": range(1000)})
    pq.write_table(rows, path := tmp_path / "file.parquet")

    class Remote(FaultyFileIO):
        def new_input(self, location):
            return super().new_input(str(path))

    def read(failures):
        io, size = Remote(failing_at_first(failures, "open")), path.stat().st_size
        stream = InputFile(io, "s3://lake/file.parquet", size).for_pyarrow(0, size)
        return pq.ParquetFile(stream).read(use_threads=False)

    assert read(2) == rows
    with pytest.raises(storage.StorageError, match="overloaded"):
        read(99)


@pytest.mark.parametrize("recursive", [False, True])
def test_a_folder_that_fsspec_cannot_list_is_not_empty(recursive, tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    io = FsspecFileIO({})
    kind = type(io.get_fs("file", None))
    ls, forbidden = kind.ls, str(tmp_path / "inner" if recursive else tmp_path)

    def guarded(self, path, **options):
        if path == forbidden:
            raise PermissionError(path)
        return ls(self, path, **options)

    monkeypatch.setattr(kind, "ls", guarded)
    with pytest.raises(storage.StorageError, match="Cannot list"):
        storage.list_files(io, str(tmp_path), recursive=recursive)


@pytest.mark.parametrize(
    ("location", "is_named"),
    [("s3://a/t/_compaction", True), ("s3://a/t/data", False), ("/t/_compaction", False)],
)
def test_a_store_that_refuses_the_staging_folder_gets_the_option_named(location, is_named):
    with pytest.raises(storage.StorageError) as raised, storage.accessing(location, "list"):
        raise OSError(DENIED)
    assert ("staging_location" in str(raised.value)) == is_named


def test_the_ancient_s3fs_that_pip_falls_back_to_is_refused(monkeypatch):
    monkeypatch.setattr("compaction_assets.storage.fsspec_io._s3fs_release", lambda: "0.4.2")
    io = FsspecFileIO({"s3.endpoint": "http://127.0.0.1:1", "s3.region": "us-east-1"})
    with pytest.raises(CompactionError, match=r"s3fs 0\.4\.2 is too old.*pip install"):
        storage.list_files(io, "s3://lake/folder")
