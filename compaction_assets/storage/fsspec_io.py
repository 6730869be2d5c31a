"""List and delete for FsspecFileIO. fsspec's shortcuts take errors for absences or successes."""

import copy
import sys
import threading
import uuid
import weakref
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any, cast
from urllib.parse import urlparse

from pyiceberg.io import GCS_TOKEN, S3_SESSION_TOKEN, S3_SIGNER, FileIO

from compaction_assets.errors import CompactionError

_S3 = ("s3:", "s3a:", "s3n:")
_TIME_KEYS = ("mtime", "LastModified", "last_modified")


def is_one(io: FileIO) -> bool:
    # A FileIO of this kind has imported its module; importing it here would slow start-up.
    module = sys.modules.get("pyiceberg.io.fsspec")
    return module is not None and isinstance(io, module.FsspecFileIO)


def lacks_scheme(io: FileIO, scheme: str) -> bool:
    module = sys.modules.get("pyiceberg.io.fsspec")
    return bool(module and type(io) is module.FsspecFileIO and scheme not in module.SCHEME_TO_FS)


def with_its_own_signer(io: FileIO) -> FileIO:
    """All FileIOs without keys share one client, whose signer each new thread swaps for its own.

    A request then goes to another table's signer or, during the swap, goes unsigned.
    """
    if not is_one(io) or not io.properties.get(S3_SIGNER):
        return io
    own: Any = copy.copy(io)
    # fsspec tells clients apart by this token, and one that signs remotely never sends it.
    own.properties = {**io.properties, S3_SESSION_TOKEN: uuid.uuid4().hex}
    get_fs, lock = cache(own.get_fs), threading.Lock()

    def get_once(scheme: str, hostname: str | None = None) -> Any:
        with lock:
            return get_fs(scheme, hostname)

    own.get_fs = get_once
    return cast(FileIO, own)


def release_clients_with(io: FileIO) -> None:
    """fsspec keeps a client of some 13 MB for each token for ever, and each load brings a token."""
    for name in (S3_SESSION_TOKEN, GCS_TOKEN):
        if is_one(io) and (token := io.properties.get(name)):
            weakref.finalize(io, _release_clients, token)


def _release_clients(token: str) -> None:
    # Its public way empties the whole cache, which would cost every live thread a new client.
    for module, kind in (("s3fs", "S3FileSystem"), ("gcsfs", "GCSFileSystem")):
        kept = getattr(getattr(sys.modules.get(module), kind, None), "_cache", {})
        for key, filesystem in kept.copy().items():
            options = filesystem.storage_options
            held = (
                options.get("token"),
                (options.get("client_kwargs") or {}).get("aws_session_token"),
            )
            if token in held:
                kept.pop(key, None)


def deletes_in_bulk(io: FileIO, location: str) -> bool:
    """S3 answers a bulk delete with 200 and the keys that it refused, which s3fs does not read."""
    is_s3 = location.startswith(_S3)
    return is_s3 and is_one(io) and type(io).delete.__module__ == "pyiceberg.io.fsspec"


def delete_one(io: FileIO, location: str) -> None:
    filesystem_of(io, location).rm_file(location)


def files_in(io: FileIO, folder: str, *, recursive: bool) -> Iterator[tuple[str, float, int]]:
    """Each file's location, its time (0 if unknown) and its size."""
    filesystem = filesystem_of(io, folder)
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
            yield _described(folder + name, entry)


def file_at(io: FileIO, location: str) -> tuple[str, float, int] | None:
    filesystem = filesystem_of(io, location)
    filesystem.invalidate_cache()
    try:
        entry = filesystem.info(location)
    except FileNotFoundError:
        return None
    return _described(location, entry) if entry["type"] == "file" else None


def _described(location: str, entry: dict[str, Any]) -> tuple[str, float, int]:
    time = next(filter(None, map(entry.get, _TIME_KEYS)), 0)
    return location, time.timestamp() if isinstance(time, datetime) else time, entry["size"] or 0


def _entries(filesystem: Any, path: str, recursive: bool) -> Iterator[dict[str, Any]]:
    try:
        listed = filesystem.ls(path, detail=True)
    except FileNotFoundError:
        return
    for entry in listed:
        yield entry
        if recursive and entry["type"] == "directory" and entry["name"].rstrip("/") != path:
            yield from _entries(filesystem, entry["name"], recursive)


def filesystem_of(io: Any, location: str) -> Any:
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
