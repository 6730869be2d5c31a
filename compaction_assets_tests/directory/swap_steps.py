"""Stop a compaction just before any change that it makes to storage, to kill it or to meddle."""

import itertools
import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

from compaction_assets.storage.disk_io import DiskFile

JOURNAL = ".compaction.journal"
LOCK = ".compaction.lock"
_S3_CHANGES = {"PutObject": "write", "CopyObject": "promote", "DeleteObject": "delete"}


@contextmanager
def before_each_step(hook):
    """Call `hook(verb, name)` before each change."""

    def step(verb, location):
        hook(verb, os.fspath(location).rpartition("/")[2])

    def watch(owner, name, verb, location_in):
        real = getattr(owner, name)

        def watched(*arguments, **options):
            step(verb, location_in(arguments))
            return real(*arguments, **options)

        patch.setattr(owner, name, watched)

    def create(file, overwrite=False, real=DiskFile.create):
        step("create", file.location)
        stream = real(file, overwrite)
        step("write", file.location)
        return stream

    def write_bytes(path, data, real=Path.write_bytes):
        step("create", path)
        real(path, data[: len(data) // 2])
        step("write", path)
        return real(path, data)

    def open_file(path, flags, *more, real=os.open, **options):
        if flags & os.O_CREAT:
            step("create", path)
        return real(path, flags, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        watch(os, "link", "promote", lambda given: given[1])
        watch(os, "replace", "promote", lambda given: given[1])
        watch(os, "unlink", "delete", lambda given: given[0])
        watch(PyArrowFileIO, "delete", "delete", lambda given: given[1])
        watch(PyArrowFile, "create", "create", lambda given: given[0].location)
        patch.setattr(os, "open", open_file)
        patch.setattr(Path, "write_bytes", write_bytes)
        patch.setattr(DiskFile, "create", create)
        if client := sys.modules.get("botocore.client"):

            def request(s3, operation, arguments, real=client.BaseClient._make_api_call):
                if operation in _S3_CHANGES:
                    step(_S3_CHANGES[operation], arguments["Key"])
                return real(s3, operation, arguments)

            patch.setattr(client.BaseClient, "_make_api_call", request)
        yield


class Moment:
    """A hook that acts once: before the step of that number among those that it counts."""

    def __init__(self, number, act, counts=lambda verb, name: True):
        self._number, self._act, self._counts = number, act, counts
        self._numbers = itertools.count()
        self.step = None

    def __call__(self, verb, name):
        if self._counts(verb, name) and next(self._numbers) == self._number:
            self.step = verb, name
            self._act()


def on(verb, ending):
    return lambda found, name: found == verb and name.endswith(ending)


def in_swap(verb, name):
    """The steps in a group's own folder, from the journal's first to its last."""
    return name.startswith(JOURNAL) or (verb in ("promote", "delete") and ".parquet" in name)


def start(work, hook=lambda verb, name: None):
    """Forked, since importing takes far longer than these compactions."""

    def run():
        with before_each_step(hook):
            work()

    process = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(20)
    if process.is_alive():
        process.kill()
        pytest.fail("The compaction hangs.")
    return process.exitcode


def killed_at(number, work, counts=lambda verb, name: True):
    """Run in a process that gets SIGKILL at that step. False if it ended before it."""
    moment = Moment(number, lambda: os.kill(os.getpid(), signal.SIGKILL), counts)
    code = exit_code(start(work, moment))
    assert code in (0, -signal.SIGKILL)
    return code != 0
