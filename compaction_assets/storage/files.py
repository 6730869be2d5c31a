"""Whole files, with errors that name them."""

import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
from pyiceberg.io import FileIO

from compaction_assets.errors import CompactionError, describe, without_secrets
from compaction_assets.storage import faults, local, objects
from compaction_assets.storage.concurrency import Result, concurrently
from compaction_assets.storage.retries import retrying
from compaction_assets.storage.tally import is_local

_IN_DEFAULT_STAGING = re.compile(r"/_compaction(/[^/]+\.json)?$")


class StorageError(CompactionError):
    """A file could not be read, written, listed or deleted."""

    verb = "use"


class MissingFileError(StorageError):
    """A file that should exist does not."""


@contextmanager
def accessing(location: str, verb: str) -> Iterator[None]:
    """Turn whatever a FileIO raises into an error that names the file."""
    try:
        yield
    except CompactionError:
        raise
    except Exception as error:
        if "?" in location and not is_local(location):
            location = without_secrets(location)
        if isinstance(error, FileNotFoundError) and verb == "read":
            raise MissingFileError(
                f"Cannot read {location}: it does not exist. "
                "Restore the file, or take it out of the table."
            ) from error
        problem = StorageError(
            f"Cannot {verb} {location}: {describe(error).rstrip('.')}. {_remedy(location, error)}"
        )
        problem.verb = verb
        raise problem from error


def _remedy(location: str, error: Exception) -> str:
    if faults.is_passing(error):
        return "Check that the storage can be reached and is not overloaded, then run again."
    if faults.is_expiry(error):
        return "The credentials may have expired: get new ones, then run again."
    remedy = "Check the storage, its free space and your permissions, then run again."
    if _IN_DEFAULT_STAGING.search(location) and not is_local(location):
        remedy += (
            " If the store forbids listings or foreign files under a table, "
            "set staging_location to a folder outside it."
        )
    return remedy


def request(io: FileIO, location: str, verb: str, send: Callable[[], Result]) -> Result:
    """For what is safe to send twice."""
    with accessing(location, verb):
        return retrying(io, send)


def read_bytes(io: FileIO, location: str) -> bytes:
    data: bytes = read_whole(io, location, pooled=False)
    return data


def read_whole(io: FileIO, location: str, *, pooled: bool = True) -> Any:
    """A file's content, as bytes or, if `pooled`, perhaps as an Arrow buffer."""
    if path := local.plain_path(io, location):
        try:
            return local.read_path(path, pooled=pooled)
        except (OSError, ValueError):
            # The FileIO meets the same fault below, where it is retried or explained.
            pass

    data = request(io, location, "read", lambda: objects.read(io, location))
    return data if pooled or isinstance(data, bytes) else data.to_pybytes()


def is_plain_disk(io: FileIO, location: str) -> bool:
    return local.is_arrow_io(io, exactly=True) and is_local(location)


def read_from(stream: Any, size_bytes: int | None) -> Any:
    if isinstance(stream, pa.NativeFile):
        return stream.read_buffer(size_bytes)
    return stream.read() if size_bytes is None else stream.read(size_bytes)


def write_bytes(io: FileIO, location: str, data: bytes, *, synced: bool = True) -> None:
    def write() -> None:
        with closing(objects.Upload(io, location)) as stream:
            stream.write(data)

    request(io, location, "write", write)
    if synced:
        sync(location)


def sync(location: str) -> None:
    """Make a local file outlast a power cut, as an object store's does once it is written."""
    if path := local.posix_path(location):
        # A FileIO of the user's own may keep the file somewhere else.
        with accessing(location, "flush"), suppress(FileNotFoundError):
            local.sync(path)
            local.sync(os.path.dirname(path) or ".")


def size_of(io: FileIO, location: str) -> int | None:
    """The file's length, or None if it does not exist."""

    def measure() -> int | None:
        try:
            return objects.size_of(io, location)
        except FileNotFoundError:
            return None

    return request(io, location, "look for", measure)


def sizes_of(io: FileIO, locations: Collection[str]) -> dict[str, int]:
    """The lengths of those files that exist."""
    sizes = concurrently(lambda location: size_of(io, location), locations)
    return {at: size for at, size in zip(locations, sizes, strict=True) if size is not None}


def delete(io: FileIO, location: str) -> None:
    def remove() -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            objects.delete(io, location)

    request(io, location, "delete", remove)


def delete_all(io: FileIO, locations: Iterable[str]) -> None:
    with closing(
        concurrently(partial(objects.delete_batch, io), objects.batches(locations), 8)
    ) as left:
        deque(concurrently(partial(delete, io), chain.from_iterable(left)), maxlen=0)
