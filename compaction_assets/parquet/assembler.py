"""Write batches as full-size row groups into files of the target size."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.parquet.output import ColumnSummary, OutputFormat, WrittenFile, leaf_count

_MAX_DECODED_ROW_GROUP_BYTES = 192 * 2**20
_SAMPLE_BYTES = 2**20


class Assembler:
    def __init__(
        self,
        io: FileIO,
        format: OutputFormat,
        next_location: Callable[[], str],
        *,
        target_file_bytes: int,
        expected_rows: int,
    ) -> None:
        self.files: list[WrittenFile] = []
        self._io, self._format, self._next_location = io, format, next_location
        self._target_bytes, self._rows_to_come = target_file_bytes, expected_rows
        self._pending: list[pa.RecordBatch] = []
        self._pending_rows = self._pending_bytes = 0
        self._options: dict[str, Any] | None = None
        self._bytes_per_row = 1.0
        self._file: _File | None = None

    def add(self, batch: pa.RecordBatch) -> None:
        self._pending.append(batch)
        self._pending_rows += batch.num_rows
        self._pending_bytes += batch.get_total_buffer_size()
        if self._options is None and self._pending_bytes < _SAMPLE_BYTES:
            return
        self._drain(last=False)

    def finish(self) -> None:
        self._drain(last=True)
        self._close_file()

    def abort(self) -> None:
        if self._file:
            self._file.abort()

    def _drain(self, *, last: bool) -> None:
        while self._pending_rows:
            if self._options is None:
                self._learn_from_sample()
            rows = self._rows_in_next_group()
            overfull = self._pending_bytes >= _MAX_DECODED_ROW_GROUP_BYTES
            if self._pending_rows < rows and not (last or overfull):
                return
            self._write_row_group(min(rows, self._pending_rows))

    def _room(self) -> float:
        room = self._target_bytes - (self._file.size_bytes if self._file else 0)
        rest = self._rows_to_come * self._bytes_per_row
        # A small remainder joins this file instead of becoming a tiny one.
        small = rest <= max(room + 0.1 * self._target_bytes, 0.05 * self._target_bytes)
        return rest + self._bytes_per_row if small else room

    def _rows_in_next_group(self) -> int:
        rows = max(1, int(min(self._room(), self._format.row_group_bytes) / self._bytes_per_row))
        return min(rows, self._format.row_group_rows or rows)

    def _write_row_group(self, rows: int) -> None:
        table = pa.Table.from_batches(self._pending)
        rest = table.slice(rows)
        self._pending = rest.to_batches() if rest.num_rows else []
        self._pending_bytes = self._pending_bytes * rest.num_rows // self._pending_rows
        self._pending_rows = rest.num_rows
        if self._file is None:
            assert self._options is not None
            self._file = _File(self._io, self._next_location(), self._format.schema, self._options)
        before = self._file.size_bytes
        self._file.write(table.slice(0, rows))
        self._bytes_per_row = (self._file.size_bytes - before) / rows
        self._rows_to_come -= rows
        if self._room() < 0.05 * self._target_bytes < self._rows_to_come * self._bytes_per_row:
            self._close_file()

    def _close_file(self) -> None:
        if self._file:
            self.files.append(self._file.close())
            self._file = None

    def _learn_from_sample(self) -> None:
        """Find which columns repeat enough for a dictionary, and how large a row comes out."""
        format = self._format
        rows = max(1, self._pending_rows * _SAMPLE_BYTES // max(self._pending_bytes, 1))
        sample = pa.Table.from_batches(self._pending).slice(0, rows)
        options: dict[str, Any] = {
            "compression": format.codec,
            "compression_level": format.codec_level,
            "data_page_size": format.page_bytes,
            "max_rows_per_page": format.page_rows,
            "dictionary_pagesize_limit": format.dictionary_bytes,
            # Version 2 gives booleans an encoding that Spark's vectorized reader lacks.
            "data_page_version": "1.0",
            "store_decimal_as_integer": True,
            "store_schema": False,
        }
        plain, coded = (_trial(sample, **options, use_dictionary=use) for use in (False, True))
        self._bytes_per_row = max(sum(map(min, plain.values(), coded.values())) / len(sample), 0.01)
        paths = [path for _, path in plain]
        options["use_dictionary"] = [key[1] for key in plain if coded[key] < plain[key]]
        options["bloom_filter_options"] = {
            paths[leaf]: {
                "fpp": bloom.false_positive_rate,
                "ndv": bloom.distinct_values or min(self._rows_to_come, bloom.max_bytes * 4 // 5),
            }
            for leaf, bloom in format.bloom_filters.items()
        } or None
        self._options = options


def _trial(sample: pa.Table, **options: Any) -> dict[tuple[int, str], int]:
    footers: list[pq.FileMetaData] = []
    pq.write_table(
        sample, pa.MockOutputStream(), len(sample), metadata_collector=footers, **options
    )
    chunks = map(footers[0].row_group(0).column, range(footers[0].num_columns))
    return {(n, c.path_in_schema): c.total_compressed_size for n, c in enumerate(chunks)}


class _File:
    def __init__(self, io: FileIO, location: str, schema: pa.Schema, options: Any) -> None:
        self._location = location
        self._footers: list[pq.FileMetaData] = []
        self._nans: dict[int, int] = {}
        with storage.accessing(location, "write"):
            self._stream: Any = io.new_output(location).create(overwrite=True)
            self._writer = pq.ParquetWriter(
                self._stream, schema, metadata_collector=self._footers, **options
            )

    @property
    def size_bytes(self) -> int:
        return int(self._stream.tell())

    def write(self, table: pa.Table) -> None:
        for leaf, values in _float_leaves(table.columns, 0):
            self._nans[leaf] = self._nans.get(leaf, 0) + (pc.sum(pc.is_nan(values)).as_py() or 0)
        with storage.accessing(self._location, "write"):
            self._writer.write_table(table, row_group_size=len(table))

    def close(self) -> WrittenFile:
        with storage.accessing(self._location, "write"):
            self._writer.close()
            size_bytes = self.size_bytes
            self._stream.close()
        footer = self._footers[0]
        groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
        firsts = [group.column(0) for group in groups]
        return WrittenFile(
            location=self._location,
            size_bytes=size_bytes,
            rows=footer.num_rows,
            row_group_offsets=tuple(c.dictionary_page_offset or c.data_page_offset for c in firsts),
            columns=tuple(
                _summarize([group.column(leaf) for group in groups], self._nans.get(leaf))
                for leaf in range(footer.num_columns)
            ),
        )

    def abort(self) -> None:
        for close in (self._writer.close, self._stream.close):
            with suppress(Exception):
                close()


def _float_leaves(columns: Any, leaf: int) -> Iterator[tuple[int, Any]]:
    for column in columns:
        if pa.types.is_floating(column.type):
            yield leaf, column
        elif pa.types.is_struct(column.type):
            yield from _float_leaves(column.flatten(), leaf)
        leaf += leaf_count(column.type)


def _summarize(chunks: list[Any], nans: int | None) -> ColumnSummary:
    statistics = [chunk.statistics for chunk in chunks]
    counted = all(s is not None and s.has_null_count for s in statistics)
    # pyarrow leaves out bounds that are very long. The other row groups' would then be wrong.
    bounded = counted and all(s.has_min_max or s.num_values == 0 for s in statistics)
    return ColumnSummary(
        size_bytes=sum(chunk.total_compressed_size for chunk in chunks),
        values=sum(chunk.num_values for chunk in chunks),
        nulls=sum(s.null_count for s in statistics) if counted else None,
        nans=nans,
        bounds=tuple(b for s in statistics if s.has_min_max for b in (s.min_raw, s.max_raw))
        if bounded
        else None,
    )
