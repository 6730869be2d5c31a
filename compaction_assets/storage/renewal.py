"""A FileIO whose credentials expire, and are replaced."""

import math
import re
import threading
import time
from collections.abc import Callable

from pyiceberg.io import FileIO, InputFile, OutputFile

from compaction_assets.storage import fsspec_io

# As Iceberg Java spells them for S3, GCS and ADLS. All are milliseconds since the epoch.
_EXPIRY = re.compile(r".*token-expires-at.*")
# Clocks disagree, and a catalog may hand out the same credentials until they have expired.
_LEAST_PAUSE_SECONDS = 1.0


class RenewingFileIO(FileIO):
    """`fetch` gives a FileIO with the catalog's present credentials, or None if it cannot."""

    def __init__(self, io: FileIO, fetch: Callable[[], FileIO | None]) -> None:
        self._fetch, self._lock = fetch, threading.Lock()
        self._fetches = 0
        self._take(_adopted(io))

    @property
    def current(self) -> FileIO:
        io = self._io
        # These credentials may well be good still, so nobody queues behind a slow catalog.
        if time.time() >= self._renew_at and not self._lock.locked():
            self.renew(io)
        return self._io

    def renew(self, stale: FileIO) -> bool:
        """Whether there is another FileIO to try. Threads that fail together ask once."""
        fetches = self._fetches
        with self._lock:
            if self._io is stale and self._fetches == fetches:
                fresh = self._fetch()
                self._take(_adopted(fresh) if fresh else stale)
                self._fetches += 1
            return self._io is not stale

    def _take(self, io: FileIO) -> None:
        ends = [
            int(value) / 1000
            for name, value in io.properties.items()
            if _EXPIRY.fullmatch(name) and str(value).isdecimal()
        ]
        # At half time, since a stream keeps the credentials that it was opened with.
        left = min(ends, default=math.inf) - time.time()
        self._renew_at = time.time() + max(left / 2, _LEAST_PAUSE_SECONDS)
        self._io, self.properties = io, io.properties

    def new_input(self, location: str) -> InputFile:
        return self.current.new_input(location)

    def new_output(self, location: str) -> OutputFile:
        return self.current.new_output(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self.current.delete(location)


def _adopted(io: FileIO) -> FileIO:
    io = fsspec_io.with_its_own_signer(io)
    fsspec_io.release_clients_with(io)
    return io


def underlying(io: FileIO) -> FileIO:
    return io.current if isinstance(io, RenewingFileIO) else io
