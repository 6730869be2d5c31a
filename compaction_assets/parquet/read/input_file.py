"""The bytes of one input, fetched with as few requests as its size allows."""

from collections.abc import Callable, Sequence
from io import BufferedReader
from typing import Any, BinaryIO, Protocol, TypeVar

import pyarrow as pa
from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.parquet.format.footer import footer_length
from compaction_assets.parquet.limits import Limits

_TAIL_BYTES = 2**18
_STREAM_BUFFER_BYTES = 2**21


class _Stored(Protocol):
    @property
    def location(self) -> str: ...

    @property
    def size_bytes(self) -> int: ...


Stored = TypeVar("Stored", bound=_Stored)


class InputFile:
    """A small file is held whole. Of a large one, only the range last asked to be held."""

    def __init__(self, io: FileIO, location: str, size_bytes: int, data: Any = None) -> None:
        self.is_whole = data is not None
        self.size_bytes = len(data) if self.is_whole else size_bytes
        self._io, self._location = io, location
        self._held = _Range(0, memoryview(data if self.is_whole else b"").cast("B"))
        self._stream: Any = None
        self.held_reader: Any = None
        """Whatever reads the held range, kept here so that it goes when the range does."""

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def tail(self) -> memoryview:
        """The footer and its trailer, perhaps with more before them."""
        try:
            return self._tail()
        except (ValueError, storage.StorageError):
            if not self.correct_size():
                raise
        return self._tail()

    def correct_size(self) -> bool:
        """Ask storage, since some writers record a wrong size. Returns whether this one was."""
        found = None if self.is_whole else storage.size_of(self._io, self._location)
        if found is None or found == self.size_bytes:
            return False
        self.close()
        self.size_bytes, self._stream = found, None
        return True

    def _tail(self) -> memoryview:
        tail = self.read(max(0, self.size_bytes - _TAIL_BYTES), self.size_bytes)
        length = footer_length(tail)
        return tail if length <= len(tail) else self.read(self.size_bytes - length, self.size_bytes)

    def read(self, start: int, end: int) -> memoryview:
        if not 0 <= start <= end <= self.size_bytes:
            raise ValueError("its footer points outside it")
        if self._held.covers(start, end):
            return self._held.slice(start, end)
        data = storage.request(self._io, self._location, "read", lambda: self._fetch(start, end))
        if len(data) < end - start:
            raise ValueError(f"it is cut off: it should have {self.size_bytes:,} bytes")
        return data

    def hold(self, start: int, end: int) -> None:
        if not self.is_whole:
            self._held, self.held_reader = _Range(0, memoryview(b"")), None
            self._held = _Range(start, self.read(start, end))

    def holds(self, start: int, end: int) -> bool:
        return self._held.covers(start, end)

    def is_near(self, start: int, end: int) -> bool:
        """Whether many small reads of this range are cheap."""
        return self.holds(start, end) or storage.is_local(self._location)

    def for_pyarrow(self, start: int, end: int) -> Any:
        """A file from which this range can be read."""
        if self.is_whole:
            return pa.BufferReader(self._held.data)
        if self.holds(start, end):
            return pa.PythonFile(_File(self._held.slice, self.size_bytes), mode="r")
        if storage.is_local(self._location):
            return storage.request(self._io, self._location, "read", self._open)
        # Left to pyarrow, a broken connection would not be retried, and would pass for a bad file.
        return pa.PythonFile(_File(self.read, self.size_bytes), mode="r")

    def as_stream(self) -> BinaryIO:
        """For a reader that goes through it in small steps."""
        raw: Any = pa.PythonFile(_File(self.read, self.size_bytes), mode="r")
        return BufferedReader(raw, _STREAM_BUFFER_BYTES)

    def _fetch(self, start: int, end: int) -> memoryview:
        try:
            self._open().seek(start)
            storage.count(self._io, self._location, "get")
            return memoryview(storage.read_from(self._stream, end - start)).cast("B")
        except Exception:
            # The next try may need new credentials.
            self._stream = None
            raise

    def _open(self) -> Any:
        if self._stream is None:
            self._stream = storage.open_input(self._io, self._location)
        return self._stream


def fetch(
    io: FileIO, sources: Sequence[Stored], limits: Limits
) -> storage.Results[tuple[Stored, InputFile]]:
    """In order, with small files read ahead."""

    def weight(source: Stored) -> int:
        return source.size_bytes if source.size_bytes <= limits.whole_file_bytes else 0

    def request(source: Stored) -> tuple[Stored, InputFile]:
        is_small = source.size_bytes <= limits.whole_file_bytes
        data = storage.read_whole(io, source.location) if is_small else None
        return source, InputFile(io, source.location, source.size_bytes, data)

    is_remote = bool(sources) and not storage.is_local(sources[0].location)
    return storage.read_ahead(request, sources, weight, limits.read_ahead_bytes, is_slow=is_remote)


class _Range:
    def __init__(self, start: int, data: memoryview) -> None:
        self.start, self.data = start, data

    def covers(self, start: int, end: int) -> bool:
        return self.start <= start and end <= self.start + len(self.data)

    def slice(self, start: int, end: int) -> memoryview:
        if start < self.start:
            return memoryview(b"")
        return self.data[start - self.start : end - self.start]


class _File:
    """Shows a function from a range to its bytes as a file."""

    closed = False

    def __init__(self, read: Callable[[int, int], memoryview], size_bytes: int) -> None:
        self._read, self._size_bytes, self._position = read, size_bytes, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size_bytes)[whence]
        return self._position

    def close(self) -> None:
        pass

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> memoryview:
        start = min(self._position, self._size_bytes)
        self._position = min(start + size, self._size_bytes)
        return self._read(start, self._position)
