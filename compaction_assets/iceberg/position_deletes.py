"""Which data files a position delete file names, where its metadata does not say."""

from collections.abc import Collection
from contextlib import closing

import pyarrow.parquet as pq
from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.iceberg.entries import Entry
from compaction_assets.parquet.source import reading

_PATH_COLUMN = "file_path"


class NamedFiles:
    """Reads each delete file at most once, and remembers only the locations of interest."""

    def __init__(self, io: FileIO, of_interest: Collection[str]) -> None:
        self._io, self._of_interest = io, of_interest
        self._named: dict[str, set[str]] = {}

    def may_name(self, delete: Entry, locations: Collection[str]) -> bool:
        if delete.referenced_location:
            return delete.referenced_location in locations
        if delete.format != "PARQUET" or delete.is_encrypted:
            return True
        if delete.location not in self._named:
            self._named[delete.location] = self._read(delete.location)
        return not self._named[delete.location].isdisjoint(locations)

    def _read(self, location: str) -> set[str]:
        with storage.accessing(location, "read"):
            stream = self._io.new_input(location).open()
        with closing(stream), reading(location):
            file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
            if _PATH_COLUMN not in file.schema_arrow.names:
                return set(self._of_interest)
            return {
                path
                for batch in file.iter_batches(columns=[_PATH_COLUMN], use_threads=False)
                for path in batch.column(0).unique().cast("string").to_pylist()
                if path in self._of_interest
            }
