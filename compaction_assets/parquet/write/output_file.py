"""Write row groups of ready chunks to one file, then its page index and its footer."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import chain

from msgspec.structs import replace
from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.parquet.format import compact_protocol, page_index
from compaction_assets.parquet.format.chunks import Bytes, Chunk
from compaction_assets.parquet.format.footer import footer_bytes
from compaction_assets.parquet.format.leaves import Bound, LeafColumn, Zeros
from compaction_assets.parquet.format.structs import (
    MAGIC,
    ColumnChunk,
    RowGroup,
    SortingColumn,
    Statistics,
)
from compaction_assets.parquet.write.bloom_zeros import with_both_zeros
from compaction_assets.parquet.write.encoder import Encoder
from compaction_assets.parquet.write.output import ColumnSummary, WrittenFile

_LEAST_WRITE_BYTES = 2**16


class OutputFile:
    def __init__(self, io: FileIO, location: str, encoder: Encoder, *, overlap: bool) -> None:
        """With `overlap`, a row group is written on another thread while the next is built."""
        self.index_bytes = 0
        """The page index so far, which is held in memory until the file closes."""
        self._written_bytes = 0
        # Offsets into these become offsets into the file once it is known where they go.
        self._column_indexes, self._offset_indexes = bytearray(), bytearray()
        self._location, self._encoder = location, encoder
        self._leaves = list(chain.from_iterable(encoder.leaves))
        self._without_bounds = set[int]()
        self._row_groups: list[RowGroup] = []
        self._summaries: list[ColumnSummary | None] = [None] * len(self._leaves)
        self._thread = ThreadPoolExecutor(1, "compaction-write") if overlap else None
        self._writing: Future[None] | None = None
        with storage.accessing(location, "write"):
            self._stream = storage.Upload(io, location)

    @property
    def size_bytes(self) -> int:
        """With the page index that is still to be written."""
        return self._written_bytes + self.index_bytes

    def write_row_group(self, rows: int, chunks: list[Chunk]) -> None:
        """A chunk for each leaf, in the schema's order."""
        parts: list[Bytes] = [] if self._written_bytes else [MAGIC]
        start = offset = self._written_bytes or len(MAGIC)
        columns, unordered = [], self._encoder.format.unordered_leaves
        for position, (leaf, chunk) in enumerate(zip(self._leaves, chunks, strict=True)):
            if chunk.values < rows or (chunk.values > rows and not leaf.is_repeated):
                raise AssertionError(f"{leaf.path} has {chunk.values} values for {rows} rows")
            meta = chunk.described_at(offset, leaf, self._encoder.codec)
            # Bounds say nothing of NaN, so by them DuckDB would skip it.
            has_bounds = position not in unordered and not _may_hold_nans(leaf, chunk)
            if not has_bounds:
                self._without_bounds.add(position)
            columns.append(column := ColumnChunk(file_offset=0, meta_data=meta))
            self._index(column, chunk, rows, leaf, has_bounds=has_bounds)
            self._summaries[position] = _summary(leaf, chunk, self._summaries[position])
            parts += chunk.parts
            offset += chunk.size_bytes
        self._row_groups.append(
            RowGroup(
                columns=columns,
                total_byte_size=sum(chunk.uncompressed_bytes for chunk in chunks),
                num_rows=rows,
                file_offset=start,
                total_compressed_size=offset - start,
            )
        )
        for column, chunk in zip(columns, chunks, strict=True):
            if chunk.bloom_filter:
                column.meta_data.bloom_filter_offset = offset
                column.meta_data.bloom_filter_length = len(chunk.bloom_filter)
                parts.append(with_both_zeros(chunk.bloom_filter, column.meta_data.type))
                offset += len(chunk.bloom_filter)
        self.index_bytes = len(self._column_indexes) + len(self._offset_indexes)
        self._write(parts, is_row_group=True)

    def close(self) -> WrittenFile:
        self._write_page_index()
        # The same for all, since DataFusion takes the first row group's for the file's.
        declared = self._sorting_columns() or None
        unbounded = [
            position
            for position, summary in enumerate(self._summaries)
            if summary and (summary.bounds is None or position in self._without_bounds)
        ]
        for row_group in self._row_groups:
            row_group.sorting_columns = declared
            # In all of them, or DataFusion would take the bounds of some for the whole file's.
            for meta in (row_group.columns[position].meta_data for position in unbounded):
                meta.statistics = Statistics(
                    null_count=(meta.statistics or Statistics()).null_count
                )
        rows = sum(row_group.num_rows for row_group in self._row_groups)
        footer = replace(
            self._encoder.empty_footer,
            num_rows=rows,
            row_groups=self._row_groups,
            created_by=_created_by(),
        )
        relabel = self._encoder.format.relabel
        self._write([footer_bytes(relabel(footer) if relabel else footer)])
        self._wait(shutdown=True)
        with storage.accessing(self._location, "write"):
            self._stream.close()
        return WrittenFile(
            location=self._location,
            size_bytes=self._written_bytes,
            rows=rows,
            row_group_offsets=tuple(row_group.file_offset or 0 for row_group in self._row_groups),
            columns=tuple(filter(None, self._summaries)),
        )

    def abort(self) -> None:
        with suppress(Exception):
            self._wait(shutdown=True)
        with suppress(Exception):
            self._stream.close()

    def _index(
        self, column: ColumnChunk, chunk: Chunk, rows: int, leaf: LeafColumn, *, has_bounds: bool
    ) -> None:
        offsets = page_index.offset_index(chunk.pages, column.meta_data.data_page_offset)
        last = offsets.page_locations[-1]
        ends = last.offset + last.compressed_page_size, last.first_row_index + chunk.pages[-1].rows
        if ends != (column.meta_data.end, rows):
            raise AssertionError(f"The pages of {leaf.path} do not add up to their chunk")
        encoded = compact_protocol.encode(offsets)
        column.offset_index_offset = len(self._offset_indexes)
        column.offset_index_length = len(encoded)
        self._offset_indexes += encoded
        if has_bounds and (index := page_index.column_index(chunk.pages, leaf)):
            encoded = compact_protocol.encode(index)
            column.column_index_offset = len(self._column_indexes)
            column.column_index_length = len(encoded)
            self._column_indexes += encoded

    def _sorting_columns(self) -> list[SortingColumn]:
        declared = []
        for key in self._encoder.format.sorting_columns:
            leaf, summary = self._leaves[key.column_idx], self._summaries[key.column_idx]
            assert summary
            if leaf.is_float and summary.nans != 0:
                break
            declared.append(key)
            # We put -0.0 before 0.0. To Parquet they tie, and the next key would have to decide.
            if leaf.is_float and _may_hold_zeros(leaf, summary):
                break
        return declared

    def _write_page_index(self) -> None:
        start = self._written_bytes
        for column in chain.from_iterable(row_group.columns for row_group in self._row_groups):
            if column.column_index_offset is not None:
                column.column_index_offset += start
            if column.offset_index_offset is not None:
                column.offset_index_offset += start + len(self._column_indexes)
        self._write([memoryview(self._column_indexes), memoryview(self._offset_indexes)])
        self._column_indexes, self._offset_indexes, self.index_bytes = bytearray(), bytearray(), 0

    def _write(self, parts: list[Bytes], *, is_row_group: bool = False) -> None:
        self._written_bytes += sum(map(len, parts))
        if self._thread:
            self._wait(shutdown=False)
            self._writing = self._thread.submit(self._send, parts, is_row_group)
        else:
            self._send(parts, is_row_group)

    def _wait(self, *, shutdown: bool) -> None:
        if self._thread and shutdown:
            self._thread.shutdown()
        if self._writing:
            self._writing.result()

    def _send(self, parts: Iterable[Bytes], is_row_group: bool) -> None:
        with storage.accessing(self._location, "write"):
            # The last row group has had all the time in which this one was made.
            if is_row_group:
                self._stream.catch_up()
            for part in _coalesced(parts):
                self._stream.write(part)


def _coalesced(parts: Iterable[Bytes]) -> Iterator[Bytes]:
    small = bytearray()
    for part in parts:
        is_small = len(part) < _LEAST_WRITE_BYTES
        if is_small:
            small += part
        if small and (not is_small or len(small) >= _LEAST_WRITE_BYTES):
            yield bytes(small)
            small.clear()
        if not is_small:
            yield part
    if small:
        yield bytes(small)


def _may_hold_nans(leaf: LeafColumn, chunk: Chunk) -> bool:
    return leaf.is_float if chunk.nans is None else chunk.nans > 0


def _may_hold_zeros(leaf: LeafColumn, summary: ColumnSummary) -> bool:
    if summary.bounds is None:
        return True
    key = leaf.sort_key()
    numbers = [key(bound) if isinstance(bound, bytes) else bound for bound in summary.bounds]
    return bool(numbers) and min(numbers) <= 0 <= max(numbers)


def _summary(leaf: LeafColumn, chunk: Chunk, earlier: ColumnSummary | None) -> ColumnSummary:
    statistics = chunk.statistics
    bounds: tuple[Bound, ...] | None = None if chunk.has_values_to_bound else ()
    if statistics.min_value is not None and statistics.max_value is not None:
        lower, upper = map(leaf.physical_value, (statistics.min_value, statistics.max_value))
        # Parquet's bounds enclose both zeros. Engines answer min() and max() from a table's.
        if isinstance(lower, float) and not lower:
            lower = -0.0 if Zeros.NEGATIVE in chunk.zeros else 0.0
        if isinstance(upper, float) and not upper:
            upper = 0.0 if Zeros.POSITIVE in chunk.zeros else -0.0
        bounds = lower, upper
    summary = ColumnSummary(
        size_bytes=chunk.size_bytes,
        values=chunk.values,
        nulls=statistics.null_count,
        nans=chunk.nans,
        bounds=bounds,
    )
    return earlier + summary if earlier else summary


@cache
def _created_by() -> bytes:
    return f"compaction-assets version {version('compaction-assets')}".encode()
