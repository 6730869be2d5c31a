"""Refuse the locations that pyiceberg's FileIOs misread, with what to use instead."""

import re
from typing import Any

from pyiceberg.io import FileIO

from compaction_assets.errors import CompactionError
from compaction_assets.storage import fsspec_io, local
from compaction_assets.storage.renewal import underlying

# PyArrowFileIO parses a location as a URL, which cuts or drops these. fsspec expands patterns too.
_URL_SYNTAX = re.compile(r"[#?\t\r\n]")
_PATTERN_SYNTAX = re.compile(r"[#?\t\r\n*\[]")
_DROPPED = re.compile(r"[\t\r\n]")
_CHOOSE_ANOTHER = (
    "Choose a location, write.data.path, write.metadata.path or staging_location without."
)


def refuse_unreachable(io: FileIO, location: str) -> None:
    scheme, _, rest = location.partition("://")
    if not scheme.startswith(("abfs", "wasb")):
        return
    # A subclass may well have mended this.
    if local.is_arrow_io(io, exactly=True) and "@" in rest.partition("/")[0]:
        problem = "PyArrowFileIO takes container@account for the container's name"
    elif fsspec_io.lacks_scheme(io, scheme):
        problem = f"FsspecFileIO does not know {scheme}://"
    else:
        return
    remedy = (
        "Install adlfs, and set the catalog property py-io-impl=pyiceberg.io.fsspec.FsspecFileIO."
        if scheme.startswith("abfs")
        else "Move the table to abfss://, or name a FileIO of your own in py-io-impl."
    )
    raise CompactionError(f"Cannot reach {location}: pyiceberg's {problem}. {remedy}")


def special_characters(io: FileIO) -> re.Pattern[str]:
    """Those for which this FileIO might take a location to mean another file."""
    return _URL_SYNTAX if local.is_arrow_io(underlying(io)) else _PATTERN_SYNTAX


def without_dropped(location: str) -> str:
    """Where PyArrowFileIO puts what it is told to put here."""
    return _DROPPED.sub("", location)


def readings(location: str) -> tuple[str, ...]:
    """The file that it names, and the one that PyArrowFileIO may take it for."""
    if not _URL_SYNTAX.search(location):
        return (location,)
    return location, _URL_SYNTAX.split(without_dropped(location))[0]


def is_misread(io: FileIO, location: str) -> bool:
    if not (special := _URL_SYNTAX.findall(location)):
        return False
    current: Any = underlying(io)
    if not local.is_arrow_io(current):
        return False
    _, _, path = current.parse_location(location, current.properties)
    return _URL_SYNTAX.findall(path) != special


def refuse_misread(io: FileIO, location: str, remedy: str = _CHOOSE_ANOTHER) -> None:
    """PyArrowFileIO would read, write over or delete another file."""
    if is_misread(io, location):
        raise CompactionError(
            f"Cannot use {location!r}: pyiceberg's PyArrowFileIO cuts a location at # or ?, and "
            f"drops tabs and line breaks. {remedy}"
        )
