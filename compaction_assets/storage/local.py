"""Read whole files from a local disk, and flush them, with no layer between.

Reading is only for a FileIO that is known to do nothing else. A subclass, or one that was given
other file systems, is always asked itself.
"""

import errno
import os
import re
import sys
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyiceberg.io import FileIO

from compaction_assets.storage.disk_io import DiskFileIO
from compaction_assets.storage.tally import is_local

# pyiceberg parses a location as a URL. These are the ones that it takes just as they are.
_PLAIN = re.compile(r"(?:file:(?://)?)?((?:/(?!\.\.?(?:/|$))[^/?#;\t\r\n]+)+)")
# Hadoop may write hdfs:/path.
_SCHEME = re.compile(r"\w+:/")
# Arrow's allocator reuses large blocks, where Python's would fault in fresh pages for each file.
_POOLED_BYTES = 2**17


def is_arrow_io(io: FileIO, *, exactly: bool = False) -> bool:
    # A FileIO of this kind has imported its module; importing it here would slow start-up.
    module = sys.modules.get("pyiceberg.io.pyarrow")
    kind = getattr(module, "PyArrowFileIO", ())
    return type(io) is kind if exactly else isinstance(io, kind)


def has_arrows_own_methods(io: FileIO) -> bool:
    """Whether nobody has put anything of their own between us and PyArrowFileIO's file systems."""
    return is_arrow_io(io) and has_methods_of(io, "pyiceberg.io.pyarrow")


def has_methods_of(io: FileIO, module: str) -> bool:
    methods = io.new_input, io.new_output, io.delete
    return all(getattr(method, "__module__", None) == module for method in methods)


def plain_path(io: Any, location: str) -> str | None:
    """The path that this FileIO would open, if it is sure to do no more than that."""
    if os.name != "posix" or "new_input" in getattr(io, "__dict__", ()):
        return None
    if type(io) is DiskFileIO:
        return location
    if (
        is_arrow_io(io, exactly=True)
        and "DEFAULT_SCHEME" not in io.properties
        and (plain := _PLAIN.fullmatch(location))
        and type(io.fs_by_scheme("file", "")).__name__ == "PyArrowLocalFileSystem"
    ):
        return plain[1]
    return None


def read_path(path: str, *, pooled: bool) -> Any:
    """Bytes, or if `pooled` and the file is large, an Arrow buffer."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        size_bytes = os.fstat(descriptor).st_size
        if pooled and size_bytes > _POOLED_BYTES:
            data = pa.allocate_buffer(size_bytes)
            done = os.readv(descriptor, [data])
        else:
            data = os.read(descriptor, size_bytes)
            done = len(data)
        if done == size_bytes > 0:
            return data
        # A read may stop early, and some file systems report no size.
        with open(descriptor, "rb", closefd=False) as file:
            return bytes(memoryview(data)[:done]) + file.read()
    finally:
        os.close(descriptor)


def sync(path: str) -> None:
    """A file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some file systems have nothing to flush, and say so.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def start_sync(location: str) -> None:
    """Starts writing a local file's changed pages, and frees the rest: fresh ones cost far more."""
    if (path := posix_path(location)) and hasattr(os, "posix_fadvise"):
        with suppress(OSError), open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def posix_path(location: str) -> str | None:
    return local_path(location) if is_local(location) and os.name == "posix" else None


def local_path(location: str) -> str:
    """As pyiceberg's FileIOs read it: `file://wh` is `wh`, in the current folder."""
    path = location.removeprefix("file://" if location.startswith("file://") else "file:")
    # PyArrowFileIO makes folders of these names. To fsspec ~ is home, and to Java localhost is /.
    if path.startswith("~") and not os.path.lexists(path):
        return os.path.expanduser(path)
    if path != location and path.startswith("localhost/") and not os.path.lexists(path):
        return path.removeprefix("localhost")
    return path


def is_relative(location: str) -> bool:
    """Whether its meaning depends on the current folder."""
    if not is_local(location):
        return False
    return not (os.path.isabs(path := local_path(location)) or _SCHEME.match(path))
