"""Encoded pages of one leaf column. They do not depend on their position, so they can be joined."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compaction_assets.parquet.format import compact_protocol, page_index, structs
from compaction_assets.parquet.format.leaves import LeafColumn, Zeros
from compaction_assets.parquet.format.page_index import PageEntry
from compaction_assets.parquet.format.structs import ColumnChunk, ColumnMetaData, Statistics

Bytes = bytes | memoryview
PageCounts = dict[tuple[int, int], int]
"""By page type and encoding. Java trusts a dictionary to hold every value unless these say not."""


@dataclass(slots=True, kw_only=True)
class Chunk:
    parts: list[Bytes]
    size_bytes: int
    uncompressed_bytes: int
    dictionary_bytes: int = 0
    values: int
    encodings: list[int]
    page_counts: PageCounts
    pages: list[PageEntry]
    """The data pages, which follow the dictionary."""
    statistics: Statistics
    nans: int | None = None
    zeros: Zeros = Zeros.BOTH
    """Those that may be its least or greatest value."""
    text_bytes: int | None = None
    bloom_filter: Bytes | None = None

    @property
    def has_values_to_bound(self) -> bool:
        return (self.statistics.null_count or 0) + (self.nans or 0) < self.values

    def extend(self, more: "Chunk", sort_key: Callable[[bytes], Any]) -> None:
        if more.dictionary_bytes or more.bloom_filter or self.bloom_filter:
            raise AssertionError(
                "Only a chunk's start has a dictionary, and a filter covers it all"
            )
        self.statistics = _joined_statistics(self, more, sort_key)
        self.parts += more.parts
        self.pages += more.pages
        self.size_bytes += more.size_bytes
        self.uncompressed_bytes += more.uncompressed_bytes
        self.values += more.values
        if more.encodings != self.encodings:
            self.encodings = sorted({*self.encodings, *more.encodings})
        for kind, count in more.page_counts.items():
            self.page_counts[kind] = self.page_counts.get(kind, 0) + count
        self.nans = _sum(self.nans, more.nans)
        if more.zeros is not self.zeros:
            self.zeros |= more.zeros
        self.text_bytes = _sum(self.text_bytes, more.text_bytes)

    def described_at(self, offset: int, leaf: LeafColumn, codec: int) -> ColumnMetaData:
        assert leaf.element.type is not None
        return ColumnMetaData(
            type=leaf.element.type,
            encodings=self.encodings,
            path_in_schema=leaf.path,
            codec=codec,
            num_values=self.values,
            total_uncompressed_size=self.uncompressed_bytes,
            total_compressed_size=self.size_bytes,
            data_page_offset=offset + self.dictionary_bytes,
            dictionary_page_offset=offset if self.dictionary_bytes else None,
            statistics=self.statistics,
            encoding_stats=[
                structs.PageEncodingStats(*kind, count) for kind, count in self.page_counts.items()
            ],
            size_statistics=None
            if self.text_bytes is None
            else structs.SizeStatistics(self.text_bytes),
        )


def chunk_of(file: memoryview, stored: ColumnChunk, rows: int) -> Chunk:
    """A chunk of a file that pyarrow has just written, taken as it is."""
    meta = stored.meta_data
    bloom_at = meta.bloom_filter_offset
    chunk = Chunk(
        parts=[file[meta.start : meta.end]],
        size_bytes=meta.total_compressed_size,
        uncompressed_bytes=meta.total_uncompressed_size,
        dictionary_bytes=meta.data_page_offset - meta.start,
        values=meta.num_values,
        encodings=meta.encodings,
        page_counts={(s.page_type, s.encoding): s.count for s in meta.encoding_stats or ()},
        pages=[],
        statistics=bounds_and_nulls(meta.statistics or Statistics()),
        text_bytes=text_bytes_of(meta),
        bloom_filter=file[bloom_at : bloom_at + (meta.bloom_filter_length or 0)]
        if bloom_at
        else None,
    )
    if sum(chunk.page_counts.values()) == 1 + bool(chunk.dictionary_bytes):
        # Most chunks of a wide table have one page, and parsing their indexes would add up.
        size, statistics = chunk.size_bytes - chunk.dictionary_bytes, chunk.statistics
        bounds = page_index.bounds_of(statistics, chunk.values)
        chunk.pages.append(PageEntry(size, rows, statistics.null_count, bounds))
    else:
        chunk.pages = _indexed_pages(file, stored, rows)
    return chunk


def _indexed_pages(file: memoryview, stored: ColumnChunk, rows: int) -> list[PageEntry]:
    data = bytes(file[stored.offset_index_offset :][: stored.offset_index_length])
    offsets, index = compact_protocol.decode(structs.OffsetIndex, data)[0], None
    # pyarrow leaves it out if a page has only NaN, or a very long bound.
    if stored.column_index_offset:
        data = bytes(file[stored.column_index_offset :][: stored.column_index_length])
        index = compact_protocol.decode(structs.ColumnIndex, data)[0]
    return page_index.entries_of(offsets, index, rows)


def text_bytes_of(meta: ColumnMetaData) -> int | None:
    return meta.size_statistics.unencoded_byte_array_data_bytes if meta.size_statistics else None


def bounds_and_nulls(statistics: Statistics) -> Statistics:
    if statistics.min_value is None or statistics.max_value is None:
        return Statistics(null_count=statistics.null_count)
    return Statistics(
        null_count=statistics.null_count,
        min_value=statistics.min_value,
        max_value=statistics.max_value,
        is_min_value_exact=statistics.is_min_value_exact,
        is_max_value_exact=statistics.is_max_value_exact,
    )


def _joined_statistics(first: Chunk, second: Chunk, sort_key: Callable[[bytes], Any]) -> Statistics:
    nulls = _sum(first.statistics.null_count, second.statistics.null_count)
    bounded: list[Any] = [c.statistics for c in (first, second) if c.has_values_to_bound]
    # pyarrow leaves out bounds that are very long. The other part's alone would be wrong.
    if not bounded or any(statistics.min_value is None for statistics in bounded):
        return Statistics(null_count=nulls)
    lowest = min(bounded, key=lambda statistics: sort_key(statistics.min_value))
    highest = max(bounded, key=lambda statistics: sort_key(statistics.max_value))
    return Statistics(
        null_count=nulls,
        min_value=lowest.min_value,
        max_value=highest.max_value,
        is_min_value_exact=lowest.is_min_value_exact,
        is_max_value_exact=highest.is_max_value_exact,
    )


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second
