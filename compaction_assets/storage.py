"""Whole-file access through a FileIO, with errors that name the file, and what FileIO lacks."""

import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import urlparse

import pyarrow as pa
from pyarrow import fs as arrow_fs
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets.errors import CompactionError, describe

MAX_CONCURRENT_REQUESTS = 32
_SLOW_REQUEST_SECONDS = 0.008

Item = TypeVar("Item")
Result = TypeVar("Result")
Results = Generator[Result, None, None]


class StorageError(CompactionError):
    """A file could not be read, written, listed or deleted."""


class MissingFileError(StorageError):
    """A file that should exist does not."""


@dataclass(frozen=True, slots=True)
class ListedFile:
    location: str
    modified_at: float


@contextmanager
def accessing(location: str, verb: str) -> Iterator[None]:
    """Turn whatever a FileIO raises into an error that names the file."""
    try:
        yield
    except CompactionError:
        raise
    except Exception as error:
        if isinstance(error, FileNotFoundError) and verb == "read":
            raise MissingFileError(
                f"Cannot read {location}: it does not exist. "
                "Restore the file, or take it out of the table."
            ) from error
        raise StorageError(
            f"Cannot {verb} {location}: {describe(error)}. "
            "Check the storage, its free space and your permissions, then run again."
        ) from error


def read_bytes(io: FileIO, location: str) -> bytes:
    with accessing(location, "read"), closing(io.new_input(location).open()) as stream:
        return stream.read()


def read_whole(io: FileIO, location: str) -> Any:
    """A data file's bytes, in Arrow's memory where the FileIO allows."""
    with accessing(location, "read"), closing(io.new_input(location).open()) as stream:
        return read_from(stream, None)


def is_plain_disk(io: FileIO, location: str) -> bool:
    return type(io) is PyArrowFileIO and is_local(location)


def is_local(location: str) -> bool:
    return "://" not in location or location.startswith("file:")


def read_from(stream: Any, size_bytes: int | None) -> Any:
    if isinstance(stream, pa.NativeFile):
        return stream.read_buffer(size_bytes)
    return stream.read() if size_bytes is None else stream.read(size_bytes)


def write_bytes(io: FileIO, location: str, data: bytes) -> None:
    # Our names are unique, so the request that would check for an older file is saved.
    with accessing(location, "write"), closing(io.new_output(location).create(True)) as stream:
        stream.write(data)


def size_of(io: FileIO, location: str) -> int | None:
    """The file's length, or None if it does not exist."""
    with accessing(location, "look for"):
        try:
            return len(io.new_input(location))
        except FileNotFoundError:
            return None


def delete(io: FileIO, location: str) -> None:
    with accessing(location, "delete"), suppress(FileNotFoundError, NotADirectoryError):
        io.delete(location)


def delete_all(io: FileIO, locations: Iterable[str]) -> None:
    deque(concurrently(lambda location: delete(io, location), locations), maxlen=0)


def concurrently(
    request: Callable[[Item], Result], items: Iterable[Item], limit: int = MAX_CONCURRENT_REQUESTS
) -> Results[Result]:
    """Results in order, with at most `limit` of them under way or waiting to be taken."""
    items = iter(items)
    first = list(islice(items, limit))
    if len(first) < 2:
        yield from (request(first.pop()) for _ in range(len(first)))
        yield from map(request, items)
        return
    with ThreadPoolExecutor(len(first), thread_name_prefix="compaction-io") as pool:
        pending: deque[Future[Result]] = deque(pool.submit(request, item) for item in first)
        first.clear()
        try:
            while pending:
                yield pending.popleft().result()
                pending.extend(pool.submit(request, item) for item in islice(items, 1))
        finally:
            pool.shutdown(cancel_futures=True)


def read_ahead(
    request: Callable[[Item], Result],
    items: Iterable[Item],
    size_of_item: Callable[[Item], int],
    limit_bytes: int,
    *,
    is_slow: bool,
) -> Results[Result]:
    """Results in order. Where requests are slow, later ones start early, up to these bytes."""
    waiting = deque(items)
    # Threads only cost time on a fast disk, so it has to prove slow several times in a row.
    slow_in_a_row = 0
    while waiting and not is_slow:
        started, busy = time.perf_counter(), time.thread_time()
        result = request(waiting.popleft())
        idle = time.perf_counter() - started - (time.thread_time() - busy)
        slow_in_a_row = slow_in_a_row + 1 if idle > _SLOW_REQUEST_SECONDS else 0
        is_slow = slow_in_a_row == 3
        yield result
    pending: deque[tuple[Future[Result], int]] = deque()
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, thread_name_prefix="compaction-io") as pool:
        try:
            while waiting or pending:
                while waiting and len(pending) < MAX_CONCURRENT_REQUESTS:
                    size = size_of_item(waiting[0])
                    if len(pending) > 1 and size > limit_bytes:
                        break
                    pending.append((pool.submit(request, waiting.popleft()), size))
                    limit_bytes -= size
                limit_bytes += pending[0][1]
                yield pending.popleft()[0].result()
        finally:
            pool.shutdown(cancel_futures=True)


def can_list(io: FileIO) -> bool:
    # A FileIO of the fsspec kind has imported its module; importing it here would slow start-up.
    fsspec_io = sys.modules.get("pyiceberg.io.fsspec")
    return isinstance(io, PyArrowFileIO) or bool(
        fsspec_io and isinstance(io, fsspec_io.FsspecFileIO)
    )


def list_files(io: FileIO, folder: str, *, recursive: bool = False) -> list[ListedFile]:
    """The files in a folder, spelled with the folder's own prefix. A missing folder is empty."""
    if not can_list(io):
        raise StorageError(
            f"Cannot list {folder} through {type(io).__name__}. "
            "Use pyiceberg's PyArrowFileIO or FsspecFileIO, or a subclass of either."
        )
    with accessing(folder, "list"):
        filesystem, path = _arrow_filesystem(io, folder)
        selector = arrow_fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        return [
            ListedFile(folder + info.path[len(path) :], (info.mtime_ns or 0) / 1e9)
            for info in filesystem.get_file_info(selector)
            if info.is_file
        ]


def _arrow_filesystem(io: Any, folder: str) -> tuple[arrow_fs.FileSystem, str]:
    if isinstance(io, PyArrowFileIO):
        scheme, netloc, path = io.parse_location(folder, io.properties)
        return io.fs_by_scheme(scheme, netloc), path
    uri = urlparse(folder)
    host = uri.hostname if uri.scheme.startswith(("abfs", "wasb")) else None
    filesystem = io.get_fs(uri.scheme or "file", host)
    # A cached listing would hide another process's marks, from later look-ups too.
    filesystem.dircache.use_listings_cache = False
    filesystem.invalidate_cache()
    # The underscore is fsspec's convention for protocol methods, which its docs list as public.
    path = filesystem._strip_protocol(folder)
    return arrow_fs.PyFileSystem(arrow_fs.FSSpecHandler(filesystem)), path
