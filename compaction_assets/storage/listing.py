"""List a folder, which FileIO cannot, through the file system that lies under it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from pyarrow import fs as arrow_fs
from pyiceberg.io import FileIO

from compaction_assets.storage import fsspec_io, local, tally
from compaction_assets.storage.disk_io import DiskFileIO
from compaction_assets.storage.files import StorageError, accessing, request
from compaction_assets.storage.renewal import underlying


class ListedFile(msgspec.Struct, frozen=True, gc=False):
    location: str
    modified_at: float
    size_bytes: int = 0


def can_list(io: FileIO) -> bool:
    io = underlying(io)
    return isinstance(io, DiskFileIO) or local.is_arrow_io(io) or fsspec_io.is_one(io)


def list_files(io: FileIO, folder: str, *, recursive: bool = False) -> list[ListedFile]:
    """The files in a folder, each with the folder's own prefix. A missing folder is empty."""
    if not can_list(io):
        raise StorageError(
            f"Cannot list {folder} through {type(underlying(io)).__name__}. "
            "Use pyiceberg's PyArrowFileIO or FsspecFileIO, or a subclass of either."
        )

    def listed() -> list[ListedFile]:
        if fsspec_io.is_one(current := underlying(io)):
            files = fsspec_io.files_in(current, folder, recursive=recursive)
            return [ListedFile(*file) for file in files]
        return _through_arrow(current, folder, recursive)

    tally.count(io, folder, "list")
    found = request(io, folder, "list", listed)
    tally.count(io, folder, "list", len(found) // tally.KEYS_PER_REQUEST)
    return found


def walk_files(io: FileIO, folder: str) -> Iterator[ListedFile]:
    """All files below a folder. On a plain disk they come one at a time, however many there are."""
    if (path := local.plain_path(underlying(io), folder)) is None:
        yield from list_files(io, folder, recursive=True)
        return
    waiting, followed = [path], {os.path.realpath(path)}
    while waiting:
        if os.path.islink(at := waiting.pop()) and at != path:
            # Each only once, since links can lead in a circle.
            if (real := os.path.realpath(at)) in followed:
                continue
            followed.add(real)
        with accessing(folder, "list"), suppress(FileNotFoundError), os.scandir(at) as entries:
            for entry in entries:
                # No FileIO can reach a name that is not UTF-8.
                if entry.name.encode(errors="replace").decode() != entry.name:
                    continue
                if entry.is_symlink() and not os.path.exists(entry.path):
                    continue
                with suppress(FileNotFoundError):
                    if entry.is_dir():
                        waiting.append(entry.path)
                    elif entry.is_file():
                        status, location = entry.stat(), folder + entry.path[len(path) :]
                        yield ListedFile(location, status.st_mtime, status.st_size)


def _through_arrow(io: Any, folder: str, recursive: bool) -> list[ListedFile]:
    if isinstance(io, DiskFileIO):
        filesystem, path = arrow_fs.LocalFileSystem(), folder
    else:
        scheme, netloc, path = io.parse_location(folder, io.properties)
        filesystem = io.fs_by_scheme(scheme, netloc)
    selector = arrow_fs.FileSelector(path, allow_not_found=True, recursive=recursive)
    return [
        ListedFile(folder + info.path[len(path) :], (info.mtime_ns or 0) / 1e9, info.size or 0)
        for info in filesystem.get_file_info(selector)
        if info.is_file
    ]
