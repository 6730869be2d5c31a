"""Refuse the locations that pyiceberg's FileIOs misread, with what to use instead."""

from typing import Any

from pyiceberg.io import FileIO

from compaction_assets.errors import CompactionError
from compaction_assets.storage import fsspec_io, local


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


def refuse_misread(io: Any, location: str) -> None:
    """PyArrowFileIO cuts a URL, and would write over or delete whatever has the shorter name."""
    if not (("#" in location or "?" in location) and local.is_arrow_io(io)):
        return
    if not io.parse_location(location, io.properties)[2].endswith(location.rpartition("/")[2]):
        raise CompactionError(
            f"Cannot use {location.rpartition('/')[0]}: pyiceberg's PyArrowFileIO cuts a "
            "location at # or ?. Choose a location, write.data.path or staging_location without."
        )
