"""A FileIO for plain paths, whose files reach the disk while they are written."""

import io
import os
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyiceberg.io import FileIO, InputFile, OutputFile

_WRITE_BEHIND_BYTES = 8 * 2**20


class DiskFileIO(FileIO):
    """Using it also avoids importing pyiceberg's FileIO, which is a third of start-up."""

    def new_input(self, location: str) -> "DiskFile":
        return DiskFile(location)

    def new_output(self, location: str) -> "DiskFile":
        return DiskFile(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        os.unlink(location if isinstance(location, str) else location.location)


class DiskFile(InputFile, OutputFile):
    def __len__(self) -> int:
        return os.path.getsize(self.location)

    def exists(self) -> bool:
        return os.path.exists(self.location)

    def to_input_file(self) -> "DiskFile":
        return self

    def open(self, seekable: bool = True) -> Any:
        return pa.OSFile(self.location)

    def create(self, overwrite: bool = False) -> Any:
        os.makedirs(os.path.dirname(self.location), exist_ok=True)
        return _WriteBehind(io.FileIO(self.location, "w" if overwrite else "x"))


class _WriteBehind(io.BufferedWriter):
    """Leaves little for the flush at the end to wait for."""

    _unsent_bytes = 0

    def write(self, data: Any) -> int:
        size_bytes = super().write(data)
        self._unsent_bytes += size_bytes
        if self._unsent_bytes >= _WRITE_BEHIND_BYTES:
            self._unsent_bytes = 0
            drop_from_cache(self.fileno())
        return size_bytes


def drop_from_cache(descriptor: int) -> None:
    """Starts writing the file's changed pages, and frees the rest: fresh ones cost far more."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
