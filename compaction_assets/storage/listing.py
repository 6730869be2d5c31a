"""List a folder, which FileIO cannot, through the file system that lies under it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from pyarrow import fs as arrow_fs
from pyiceberg.io import FileIO

from compaction_assets.storage import faults, fsspec_io, local, tally
from compaction_assets.storage.concurrency import concurrently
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
    _require_listing(io, folder)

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


def look_up(io: FileIO, locations: Sequence[str]) -> tuple[list[ListedFile], list[str]]:
    """Those that exist, and those that were denied, as a missing one is where we may not list."""

    def ask(location: str) -> ListedFile | None:
        tally.count(io, location, "head")
        if fsspec_io.is_one(current := underlying(io)):
            found = fsspec_io.file_at(current, location)
            return found and ListedFile(*found)
        filesystem, path = _in_arrow(current, location)
        info = filesystem.get_file_info(path)
        return _listed(location, info) if info.is_file else None

    def answer(location: str) -> ListedFile | str | None:
        _require_listing(io, location)
        try:
            return request(io, location, "look for", lambda: ask(location))
        except StorageError as error:
            if not faults.is_denial(error):
                raise
            return location

    answers = list(concurrently(answer, locations))
    files = [each for each in answers if isinstance(each, ListedFile)]
    return files, [each for each in answers if isinstance(each, str)]


def _require_listing(io: FileIO, location: str) -> None:
    if not can_list(io):
        raise StorageError(
            f"Cannot list {location} through {type(underlying(io)).__name__}. "
            "Use pyiceberg's PyArrowFileIO or FsspecFileIO, or a subclass of either."
        )


def _through_arrow(io: Any, folder: str, recursive: bool) -> list[ListedFile]:
    filesystem, path = _in_arrow(io, folder)
    selector = arrow_fs.FileSelector(path, allow_not_found=True, recursive=recursive)
    return [
        _listed(folder + info.path[len(path) :], info)
        for info in filesystem.get_file_info(selector)
        if info.is_file
    ]


def _in_arrow(io: Any, location: str) -> tuple[Any, str]:
    if isinstance(io, DiskFileIO):
        return arrow_fs.LocalFileSystem(), location
    scheme, netloc, path = io.parse_location(location, io.properties)
    return io.fs_by_scheme(scheme, netloc), path


def _listed(location: str, info: Any) -> ListedFile:
    return ListedFile(location, (info.mtime_ns or 0) / 1e9, info.size or 0)
