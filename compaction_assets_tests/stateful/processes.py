"""Run the product as if in several processes, one storage or catalog call at a time.

Each process is a thread that runs only while the scheduler waits for it, so a seed fixes the order
of all calls. A killed process can make no further call, as after SIGKILL.
"""

import threading
from concurrent.futures import Executor, Future

from pyiceberg.exceptions import CommitFailedException, ForbiddenError
from pyiceberg.table import Table

from compaction_assets_tests.kit.catalogs import NAME
from compaction_assets_tests.kit.faults import FaultyFileIO


class InlineExecutor(Executor):
    """Stands in for the product's thread pools, whose order no seed could fix."""

    def __init__(self, *_, **__) -> None:
        pass

    def submit(self, function, /, *args, **kwargs):
        future = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)
        return future


class Killed(BaseException):
    pass


class Process(threading.Thread):
    """Runs `program(table)`, and is that table's catalog client.

    `send` delivers a commit request, and `delay` keeps one for later.
    """

    def __init__(self, name, program, catalog, *, send, delay) -> None:
        super().__init__(name=name, daemon=True)
        self.properties: dict[str, str] = {}
        self.next_call = ("start", "")
        self.fault: str | None = None
        """What goes wrong at the next call that it fits."""
        self.ended = self.killed = False
        self.error: BaseException | None = None
        self._program, self._stop_before = program, None
        self._turn, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._catalog, self._send, self._delay = catalog, send, delay
        self._io = _SteppedFileIO(self._storage_call)
        self.start()

    def advance(self, stop_before=lambda verb, location: False) -> None:
        """Make the next call, and go on to the end or until `stop_before` holds for a later one."""
        self._stop_before = stop_before
        self._turn.release()
        assert self._paused.acquire(timeout=120), f"{self.name} hangs"

    def kill(self) -> None:
        self.killed = True
        self.advance()

    def run(self) -> None:
        self._turn.acquire()
        try:
            self._program(self._table())
        except BaseException as error:
            self.error = None if self.killed else error
        self.ended = True
        self._paused.release()

    def load_table(self, identifier) -> Table:
        self._call("load", "")
        if self._strikes("catalog down"):
            raise ConnectionError("The catalog is down")
        return self._table()

    def list_namespaces(self, namespace=()) -> list:
        return [] if namespace else [NAME[:1]]

    def list_tables(self, namespace) -> list:
        return [NAME]

    def commit_table(self, table, requirements, updates):
        self._call("send", "")
        if self._strikes("refusal"):
            raise ForbiddenError("Not allowed")
        if self._strikes("late request"):
            self._delay(requirements, updates)
            raise TimeoutError("No answer")
        response = self._send(requirements, updates)
        self._call("answer", "")
        if self._strikes("lost answer"):
            raise ConnectionError("The connection was reset")
        if self._strikes("resent request"):
            raise CommitFailedException("The branch has changed")
        return response

    def _table(self) -> Table:
        table = self._catalog.load_table(NAME, self._io)
        table.catalog = self
        return table

    def _storage_call(self, verb: str, location: str) -> None:
        self._call(verb, location)
        if self._strikes("storage error"):
            raise OSError("The storage is down")

    def _call(self, verb: str, location: str) -> None:
        if not self.killed and threading.current_thread() is self:
            self.next_call = verb, location
            if self._stop_before(verb, location):
                self._paused.release()
                self._turn.acquire()
        if self.killed:
            raise Killed

    def _strikes(self, fault: str) -> bool:
        if struck := self.fault == fault:
            self.fault = None
        return struck


class _SteppedFileIO(FaultyFileIO):
    """Adds the verbs `look`, before any read or check for a file, and `list`."""

    def __init__(self, call) -> None:
        def on_change(verb: str, location: str) -> None:
            # Only a record can be seen by others while it is half written.
            if verb in ("create", "delete") or (verb != "open" and location.endswith(".json")):
                call(verb, location)

        super().__init__(on_change)
        self._call = call

    def new_input(self, location):
        self._call("look", location)
        return super().new_input(location)

    def parse_location(self, location, *args):
        if "." not in location.rpartition("/")[2]:
            self._call("list", location)
        return super().parse_location(location, *args)
