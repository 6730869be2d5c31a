"""A directory on a mounted file system."""

import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from operator import and_
from pathlib import Path

from pyiceberg.io import FileIO

from compaction_assets.directory.stores.store import (
    LOCK,
    LOCK_WAIT_SECONDS,
    BusyError,
    Folder,
    Identity,
    folder_of,
    inside,
)
from compaction_assets.errors import (
    CompactionError,
    InvalidPolicyError,
    UnsupportedTableError,
    describe,
)
from compaction_assets.storage import DiskFileIO, accessing, is_local, start_sync
from compaction_assets.storage.local import sync

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
_ABSENT = (FileNotFoundError, NotADirectoryError)


class LocalStore:
    requests_at_once = 1

    def __init__(self, path: str) -> None:
        self.io: FileIO = DiskFileIO()
        self._given = Path(path).expanduser().absolute()
        self.root = os.path.realpath(self._given)
        if self.root.encode(errors="replace").decode() != self.root:
            raise CompactionError(f"The path {self.root!r} is not UTF-8. Rename the folder.")
        if not os.path.isdir(self.root):
            state = "is not a folder" if os.path.lexists(self.root) else "does not exist"
            raise CompactionError(f"{path} {state}. Give the folder that holds the files.")

    def parents(self, folder: str) -> list[str]:
        # A table may reach its data through a link, so both ways to the root count.
        found = [*Path(folder).parents, *Path(os.path.normpath(self._given)).parents]
        return list(dict.fromkeys(map(str, found)))

    def list_folder(self, location: str) -> Folder:
        files, folders, links = {}, set(), {}
        with accessing(location, "list"), suppress(*_ABSENT), os.scandir(location) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.is_dir(follow_symlinks=False):
                        folders.add(entry.name)
                    elif entry.is_file(follow_symlinks=False):
                        files[entry.name] = _identity(entry.stat(follow_symlinks=False))
                    else:
                        links[entry.name] = os.path.realpath(entry.path)
        return Folder(location, files, frozenset(folders), links)

    def look_into(self, folder: str) -> "_Lookup":
        return _Lookup(folder)

    def identity(self, location: str) -> Identity | None:
        with accessing(location, "look for"), suppress(*_ABSENT):
            return _identity(os.lstat(location))
        return None

    def has_content(self, location: str) -> bool:
        with suppress(OSError):
            return os.path.isfile(location) and os.path.getsize(location) > 0
        return False

    def why_undeletable(self, folder: str, names: Iterable[str]) -> str | None:
        # A folder that cannot be written at all fails at its lock, and can still be planned.
        if not os.access(folder, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
            return None
        with accessing(folder, "look into"), suppress(*_ABSENT):
            status = os.stat(folder)
            for name in names:
                if reason := _protection(inside(folder, name), status):
                    return f"{name} cannot be deleted, as {reason}"
        return None

    def try_deleting(self, folder: str) -> None:
        """On a disk, one permission covers both."""

    def read_tail(self, location: str, length: int) -> bytes:
        with accessing(location, "read"), open(location, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - length))
            return file.read(length)

    def seal(self, location: str, inputs: Sequence[str]) -> None:
        with accessing(location, "write"):
            originals = [os.stat(name) for name in inputs]
            sync(location)
            for name in (location, *inputs):
                start_sync(name)
            # Only root may give a file away, and some file systems have no modes.
            with suppress(OSError):
                os.chmod(location, reduce(and_, (stat.S_IMODE(s.st_mode) for s in originals)))
                os.chown(location, -1, originals[0].st_gid)
                os.chown(location, originals[0].st_uid, -1)

    def flush(self, folder: str) -> None:
        with accessing(folder, "flush"):
            sync(folder)

    def promote(self, source: str, location: str, expected: Identity | None) -> bool:
        with accessing(location, "write"):
            if expected is None:
                try:
                    # Unlike a rename, this fails if the name has just been taken.
                    os.link(source, location)
                    return True
                except FileExistsError:
                    return False
                except OSError as error:
                    if error.errno not in _NO_HARD_LINKS:
                        raise
            if self.identity(location) != expected:
                return False
            os.replace(source, location)
            return True

    def copy(self, source: str, location: str) -> None:
        with accessing(location, "write"):
            Path(location).unlink(missing_ok=True)
            try:
                os.link(source, location)
            except OSError as error:
                if error.errno not in (*_NO_HARD_LINKS, errno.EXDEV):
                    raise
                shutil.copy2(source, location)
                self.seal(location, [source])

    def elsewhere(self, path: str) -> str:
        if not is_local(path):
            raise InvalidPolicyError(
                f"{path} is not on disk, as {self.root} is. Give a local folder."
            )
        return os.path.realpath(Path(path.removeprefix("file://")).expanduser())

    def make_folder(self, location: str) -> None:
        with accessing(location, "make"):
            if not os.path.isdir(location):
                os.makedirs(location, 0o700, exist_ok=True)
                sync(folder_of(location))

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            os.rmdir(folder)

    def delete(self, location: str, expected: Identity | None = None) -> bool:
        if expected and (found := self.identity(location)) != expected:
            return found is None
        with accessing(location, "delete"), suppress(FileNotFoundError):
            os.unlink(location)
        return True

    def read_note(self, location: str) -> tuple[bytes, Identity] | None:
        with accessing(location, "read"), suppress(FileNotFoundError), open(location, "rb") as file:
            return file.read(), _identity(os.fstat(file.fileno()))
        return None

    def write_note(self, location: str, data: bytes, replacing: Identity | None) -> Identity | None:
        # A file lock is never lost, so nobody else can have written the note.
        draft = f"{location}.tmp"
        with accessing(location, "write"):
            try:
                Path(draft).write_bytes(data)
                sync(draft)
                os.replace(draft, location)
            except OSError:
                Path(draft).unlink(missing_ok=True)
                raise
        self.flush(folder_of(location))
        return self.identity(location)

    @contextmanager
    def lock(self, folder: str) -> Iterator[Callable[[], None]]:
        location = inside(folder, LOCK)
        give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
        with accessing(location, "write"):
            while (descriptor := _try_lock(location)) is None:
                if time.monotonic() > give_up_at:
                    raise BusyError(folder)
                time.sleep(0.02)
        try:
            yield lambda: None
        finally:
            with suppress(OSError):
                os.unlink(location)
            os.close(descriptor)


class _Lookup:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def file(self, name: str) -> Identity | None:
        status = self._status(name)
        return _identity(status) if status and stat.S_ISREG(status.st_mode) else None

    def __contains__(self, name: object) -> bool:
        return self._status(str(name)) is not None

    def __bool__(self) -> bool:
        return "." in self

    def _status(self, name: str) -> os.stat_result | None:
        with accessing(self._folder, "look into"), suppress(*_ABSENT):
            return os.lstat(inside(self._folder, name))
        return None


def _try_lock(location: str) -> int | None:
    descriptor = os.open(location, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder removes the file, so this may be a lock on one that is gone.
        if os.path.samestat(os.fstat(descriptor), os.stat(location)):
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    except (ImportError, OSError) as error:
        os.close(descriptor)
        raise UnsupportedTableError(
            f"Cannot lock {location}: {describe(error)}. Without a lock, two compactors could "
            "double rows, so nothing was changed. Use a file system with flock, or S3."
        ) from error
    os.close(descriptor)
    return None


def _protection(location: str, folder: os.stat_result) -> str | None:
    with suppress(OSError):
        if folder.st_mode & stat.S_ISVTX and os.geteuid() not in (
            0,
            folder.st_uid,
            os.lstat(location).st_uid,
        ):
            return "it is another account's and its folder has the sticky bit"
        if sys.platform != "linux":
            locks = stat.UF_IMMUTABLE | stat.UF_APPEND | stat.SF_IMMUTABLE | stat.SF_APPEND
            return "it is locked" if getattr(os.lstat(location), "st_flags", 0) & locks else None
        try:
            # This never removes a file, but Linux first checks all that deleting it would need.
            os.rmdir(location)
        except PermissionError as error:
            if error.errno == errno.EPERM:
                return "it is immutable, append-only or another account's"
    return None


def _identity(status: os.stat_result) -> Identity:
    return Identity(status.st_size, f"{status.st_ino}-{status.st_mtime_ns}", status.st_mtime)
