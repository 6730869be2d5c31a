"""A failed batch or a full disk leaves every original in place."""

import errno
import itertools
import os
import random
import resource
import subprocess
from contextlib import contextmanager

import pytest

from compaction_assets import CompactionError
from compaction_assets_tests.directory.swap_archives import (
    Archive,
    reused_name,
    reused_parts,
    several_batches,
)
from compaction_assets_tests.directory.swap_steps import JOURNAL, Moment, before_each_step


def fail(number):
    def raise_it(*_):
        raise OSError(number, os.strerror(number))

    return raise_it


def visible(archive):
    return {name: data for name, data in archive.contents().items() if name.endswith(".parquet")}


@pytest.mark.parametrize("stays_full", [False, True])
def test_full_disk_at_each_write_before_the_commit_mark_leaves_every_original(tmp_path, stays_full):
    for number in itertools.count():
        archive = Archive(tmp_path / str(number))
        outputs = reused_name(archive)
        originals, writes = visible(archive), itertools.count()

        def fill(verb, name, writes=writes, number=number):
            if verb == "write" or (verb, name) == ("promote", JOURNAL):
                made = next(writes)
                if made == number or (stays_full and made > number):
                    fail(errno.ENOSPC)()

        try:
            with before_each_step(fill):
                archive.compact()
            break
        except CompactionError as error:
            message = str(error)

        assert "No space left" in message
        assert visible(archive) == originals
        archive.compact()
        archive.assert_exact()
        assert archive.names() == outputs
    assert number == 8


def test_error_at_each_step_after_the_commit_mark_is_mended_by_the_next_run(tmp_path):
    def after_mark(verb, name):
        return verb in ("promote", "delete") and ".parquet" in name

    for number in itertools.count():
        archive = Archive(tmp_path / str(number))
        outputs = reused_parts(archive)
        try:
            with before_each_step(Moment(number, fail(errno.EIO), after_mark)):
                archive.compact()
            break
        except CompactionError as error:
            message = str(error)

        assert "unfinished" in message
        archive.assert_none_missing()
        archive.compact()
        archive.assert_exact()
        assert archive.names() == outputs
    assert number == 6


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", tmp_path]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Mounting a small disk takes root.")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_disk_that_really_fills_leaves_every_original(small_disk):
    archive = Archive(small_disk / "archive")
    outputs = several_batches(archive)
    originals, ballast, failures = visible(archive), small_disk / "ballast", 0
    disk = os.statvfs(small_disk)
    ballast.write_bytes(bytes(disk.f_bavail * disk.f_bsize))

    # One more block is free for each attempt.
    while True:
        try:
            archive.compact()
            break
        except CompactionError as error:
            failures += 1
            message = str(error)
        assert "No space left" in message
        assert visible(archive) == originals
        os.truncate(ballast, ballast.stat().st_size - disk.f_bsize)

    assert failures > 2
    archive.assert_exact()
    assert archive.names() == outputs


@contextmanager
def files_of_at_most(size_bytes):
    """Python ignores SIGXFSZ, so the write that crosses the limit is short and the next fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_write_that_is_really_cut_short_leaves_every_original(tmp_path, monkeypatch):
    # A late import must not leave its bytecode cut short too.
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    whole, archive = Archive(tmp_path / "whole"), Archive(tmp_path / "short")
    for each in (whole, archive):
        each.add("t/a.parquet", range(100))
        each.add("t/b.parquet", range(100, 200))
    whole.compact()
    size_bytes, originals = len(whole.contents()["t/t.parquet"]), archive.contents()
    in_pages = random.Random(0).sample(range(10_000, size_bytes), 5)
    # These are still in the buffer when the file is closed.
    in_footer = [size_bytes - missing for missing in (100, 8, 1)]

    for limit in in_pages + in_footer:
        with (
            pytest.raises(CompactionError, match=r"Cannot write .*\.parquet\.tmp: .*too large"),
            files_of_at_most(limit),
        ):
            archive.compact()
        assert archive.contents() == originals

    with files_of_at_most(size_bytes):
        archive.compact()
    archive.assert_exact()
    assert archive.names() == ["t/t.parquet"]


def test_batch_that_cannot_be_read_keeps_the_other_batches_out(tmp_path):
    archive = Archive(tmp_path)
    several_batches(archive)
    whole = archive.contents()["t/3.parquet"]
    archive.put("t/3.parquet", whole[:4] + b"\xff" * 200 + whole[204:])
    before = archive.contents()

    with pytest.raises(CompactionError, match=r"3\.parquet"):
        archive.compact()

    assert archive.contents() == before


def test_file_system_without_locks_is_refused_before_any_work(tmp_path, monkeypatch):
    archive = Archive(tmp_path)
    several_batches(archive)
    before = archive.contents()
    monkeypatch.setattr("fcntl.flock", fail(errno.ENOLCK))

    with pytest.raises(CompactionError, match="Cannot lock"):
        archive.compact()

    assert visible(archive) == before
    assert not archive.temporaries()


def test_file_system_without_hard_links_is_compacted(tmp_path, monkeypatch):
    archive = Archive(tmp_path)
    outputs = several_batches(archive)
    monkeypatch.setattr(os, "link", fail(errno.EPERM))

    archive.compact()

    archive.assert_exact()
    assert archive.names() == outputs


def test_outputs_and_commit_mark_reach_the_disk_before_any_input_goes(tmp_path, monkeypatch):
    archive = Archive(tmp_path)
    several_batches(archive)
    events, fsync = [], os.fsync

    def note_sync(descriptor):
        fsync(descriptor)
        events.append(("sync", os.fstat(descriptor).st_ino))

    monkeypatch.setattr(os, "fsync", note_sync)
    with before_each_step(lambda *step: events.append(step)):
        archive.compact()

    folder = "sync", (tmp_path / "t").stat().st_ino
    promoted = events.index(("promote", "t_pt001.parquet"))
    for output in archive.names():
        assert ("sync", (tmp_path / output).stat().st_ino) in events[:promoted]
    assert [verb for verb, _ in events[promoted - 3 : promoted]] == ["sync", "promote", "sync"]
    assert events[promoted - 1] == folder
    assert events[events.index(("delete", "0.parquet")) - 1] == folder
    assert events[events.index(("delete", JOURNAL)) - 1] == folder
