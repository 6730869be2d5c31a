"""Convert many tiny inputs as one batch, since their fixed costs outweigh their rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from compaction_assets.parquet.row_group import Segment
from compaction_assets.parquet.source import ColumnMapping, MappingError, reading

_BATCH_BYTES = 2**20
_MAX_ARRAYS = 2_000


@dataclass(frozen=True, slots=True)
class TinyFile:
    """All rows of an input, with every column as it is stored."""

    location: str
    table: pa.Table
    mappings: Sequence[ColumnMapping]


class TinyFiles:
    """Files that share their mappings. A mapping that depends on its file is never shared."""

    def __init__(self) -> None:
        self._files: list[TinyFile] = []
        self._size_bytes = 0

    def add(self, file: TinyFile) -> Iterator[Segment]:
        if self._files and self._files[0].mappings is not file.mappings:
            yield from self.flush()
        self._files.append(file)
        self._size_bytes += file.table.get_total_buffer_size()
        if self._size_bytes >= _BATCH_BYTES or len(self._files) * len(file.mappings) > _MAX_ARRAYS:
            yield from self.flush()

    def flush(self) -> list[Segment]:
        files, self._files, self._size_bytes = self._files, [], 0
        if len(files) > 1:
            # One at a time, an error names its file.
            with suppress(MappingError, pa.ArrowException):
                table = pa.concat_tables([file.table for file in files])
                return [_converted(table, files[0].mappings)]
        segments = []
        for file in files:
            with reading(file.location):
                segments.append(_converted(file.table, file.mappings))
        return segments


def _converted(table: pa.Table, mappings: Sequence[ColumnMapping]) -> Segment:
    rows = range(table.num_rows)
    arrays = {}
    for column, mapping in enumerate(mappings):
        stored = None if mapping.position is None else table.column(mapping.position)
        arrays[column] = mapping.convert(None if stored is None else stored.combine_chunks(), rows)
    return Segment(len(rows), arrays)
