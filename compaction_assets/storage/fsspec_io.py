"""List and delete for FsspecFileIO. fsspec's shortcuts take errors for absences or successes."""

import sys
import weakref
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any
from urllib.parse import urlparse

from pyiceberg.io import S3_SESSION_TOKEN, FileIO

from compaction_assets.errors import CompactionError

_S3 = ("s3:", "s3a:", "s3n:")
_TIME_KEYS = ("mtime", "LastModified", "last_modified")


def is_one(io: FileIO) -> bool:
    # A FileIO of this kind has imported its module; importing it here would slow start-up.
    module = sys.modules.get("pyiceberg.io.fsspec")
    return module is not None and isinstance(io, module.FsspecFileIO)


def release_clients_with(io: FileIO) -> None:
    """fsspec keeps a client of some 13 MB for each token for ever, and each load brings a token."""
    if is_one(io) and (token := io.properties.get(S3_SESSION_TOKEN)):
        weakref.finalize(io, _release_clients, token)


def _release_clients(token: str) -> None:
    # Its public way empties the whole cache, which would cost every live thread a new client.
    kept = getattr(getattr(sys.modules.get("s3fs"), "S3FileSystem", None), "_cache", {})
    for key, filesystem in kept.copy().items():
        if filesystem.client_kwargs.get("aws_session_token") == token:
            kept.pop(key, None)


def deletes_in_bulk(io: FileIO, location: str) -> bool:
    """S3 answers a bulk delete with 200 and the keys that it refused, which s3fs does not read."""
    is_s3 = location.startswith(_S3)
    return is_s3 and is_one(io) and type(io).delete.__module__ == "pyiceberg.io.fsspec"


def delete_one(io: FileIO, location: str) -> None:
    _filesystem(io, location).rm_file(location)


def files_in(io: FileIO, folder: str, *, recursive: bool) -> Iterator[tuple[str, float, int]]:
    """Each file's location, its time (0 if unknown) and its size."""
    filesystem = _filesystem(io, folder)
    # A cached listing would hide another process's intents and tombstones, from later look-ups too.
    filesystem.dircache.use_listings_cache = False
    filesystem.invalidate_cache()
    # The underscore is fsspec's convention for protocol methods, which its docs list as public.
    path = filesystem._strip_protocol(folder)
    # Object stores have a `find` of their own. The common one passes over what it fails to list.
    if recursive and filesystem.async_impl:
        entries = filesystem.find(path, detail=True).values()
    else:
        entries = _entries(filesystem, path, recursive)
    for entry in entries:
        name = entry["name"][len(path) :]
        # On S3, an empty object whose name ends in a slash stands for a folder.
        if entry["type"] == "file" and name and not name.endswith("/"):
            time = next(filter(None, map(entry.get, _TIME_KEYS)), 0)
            seconds = time.timestamp() if isinstance(time, datetime) else time
            yield folder + name, seconds, entry["size"] or 0


def _entries(filesystem: Any, path: str, recursive: bool) -> Iterator[dict[str, Any]]:
    try:
        listed = filesystem.ls(path, detail=True)
    except FileNotFoundError:
        return
    for entry in listed:
        yield entry
        if recursive and entry["type"] == "directory" and entry["name"].rstrip("/") != path:
            yield from _entries(filesystem, entry["name"], recursive)


def _filesystem(io: Any, location: str) -> Any:
    uri = urlparse(location)
    host = uri.hostname if uri.scheme.startswith(("abfs", "wasb")) else None
    if location.startswith(_S3) and (release := _s3fs_release()).startswith("0."):
        raise CompactionError(
            f"s3fs {release} is too old to reach {location}. pip falls back to it beside a new "
            "boto3. Run: pip install --upgrade 's3fs>=2026.9'"
        )
    return io.get_fs(uri.scheme or "file", host)


@cache
def _s3fs_release() -> str:
    return version("s3fs")
