"""A real FileIO and a real catalog that can be watched, slowed down and made to fail."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager

from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO


class FaultyFileIO(PyArrowFileIO):
    """Each hook gets (verb, location) first, and may raise or wait.

    The verbs are open, create, write, close (of a file being written) and delete.
    """

    def __init__(self, *hooks: Callable[[str, str], None]) -> None:
        super().__init__()
        self.hooks = list(hooks)
        self.opens, self.creates, self.deletes = Counter(), Counter(), Counter()
        self.peak_concurrency = self._under_way = 0
        self._lock = threading.Lock()

    @classmethod
    def on(cls, table, *hooks) -> "FaultyFileIO":
        """`Table.refresh` puts a plain FileIO back."""
        table.io = cls(*hooks)
        return table.io

    def new_input(self, location):
        return _File(self, super().new_input(location))

    def new_output(self, location):
        return _File(self, super().new_output(location))

    def delete(self, location):
        with self.request("delete", getattr(location, "location", location)):
            super().delete(location)

    @contextmanager
    def request(self, verb: str, location: str):
        counts = {"open": self.opens, "create": self.creates, "delete": self.deletes}
        with self._lock:
            counts.get(verb, Counter())[location] += 1
            self._under_way += 1
            self.peak_concurrency = max(self.peak_concurrency, self._under_way)
        try:
            for hook in list(self.hooks):
                hook(verb, location)
            yield
        finally:
            with self._lock:
                self._under_way -= 1


def failing(verb: str, containing: str = "", *, after: int = 0, error: BaseException | None = None):
    """A hook that lets `after` matching requests through, and fails all later ones."""
    passes = threading.Semaphore(after)

    def hook(seen: str, location: str) -> None:
        if seen == verb and containing in location and not passes.acquire(blocking=False):
            raise error or OSError("No space left on device")

    return hook


class _File(PyArrowFile):
    def __init__(self, io: FaultyFileIO, plain: PyArrowFile) -> None:
        vars(self).update(vars(plain))
        self._io = io

    def open(self, seekable=True):
        with self._io.request("open", self.location):
            return super().open(seekable)

    def create(self, overwrite=False):
        with self._io.request("create", self.location):
            return _Output(self._io, self.location, super().create(overwrite))


class _Output:
    def __init__(self, io: FaultyFileIO, location: str, stream) -> None:
        self._io, self._location, self._stream = io, location, stream

    def write(self, data):
        with self._io.request("write", self._location):
            return self._stream.write(data)

    def close(self):
        with self._stream, self._io.request("close", self._location):
            pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __getattr__(self, name):
        return getattr(self._stream, name)


class FaultyCatalog:
    """Hooks get the attempt's number, from 1. `after` runs only once the commit has landed."""

    def __init__(self, catalog, *, before=None, after=None) -> None:
        self._catalog, self.before, self.after = catalog, before, after
        self.attempts = 0

    @classmethod
    def on(cls, table, **hooks) -> "FaultyCatalog":
        table.catalog = cls(table.catalog, **hooks)
        return table.catalog

    def commit_table(self, table, requirements, updates):
        self.attempts = attempt = self.attempts + 1
        if self.before:
            self.before(attempt)
        response = self._catalog.commit_table(table, requirements, updates)
        if self.after:
            self.after(attempt)
        return response

    def __getattr__(self, name):
        return getattr(self._catalog, name)


def raising(error: BaseException):
    def hook(*_):
        raise error

    return hook


def once(action, verb=None, containing=""):
    """A hook for a catalog's first attempt or, given a verb, for a FileIO's first such request."""
    pending = [action]

    def hook(*seen):
        if pending and (verb is None or (seen[0] == verb and containing in seen[1])):
            pending.pop()()

    return hook
