"""A FileIO for plain paths."""

import os
from typing import Any

import pyarrow as pa
from pyiceberg.io import FileIO, InputFile, OutputFile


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
        return open(self.location, "wb" if overwrite else "xb")
