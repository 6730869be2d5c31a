"""Work out the page index entries of pages that are copied, and so not decoded.

The input's own index comes first, then the statistics in its page headers. Either is believed only
if it agrees with the pages and the footer. Failing both, every page gets the chunk's bounds.
"""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from compaction_assets.parquet.format import compact_protocol, page_index
from compaction_assets.parquet.format.leaves import LeafColumn
from compaction_assets.parquet.format.page_index import PageEntry
from compaction_assets.parquet.format.pages import Page
from compaction_assets.parquet.format.structs import (
    ColumnChunk,
    ColumnIndex,
    ColumnMetaData,
    OffsetIndex,
    Statistics,
)
from compaction_assets.parquet.read.input_file import InputFile

_MAX_INDEX_BYTES = 2**22


class StoredIndexes:
    """The page indexes of some chunks of one input's row group."""

    def __init__(self, file: InputFile, chunks: Sequence[ColumnChunk]) -> None:
        self._file, self._chunks = file, chunks
        self._held: tuple[memoryview, int, memoryview, int] | None = None

    @cached_property
    def _indexed(self) -> dict[int, ColumnChunk]:
        """By the offset of the first data page."""
        return {c.meta_data.data_page_offset: c for c in self._chunks if _is_indexed(c)}

    def entries(self, meta: ColumnMetaData, rows: int) -> list[PageEntry] | None:
        if not (chunk := self._indexed.get(meta.data_page_offset)):
            return None
        # No reader of the rows needs the index, so damage to it does not make the file bad.
        with suppress(ValueError):
            bounds, bounds_at, places, places_at = self._held = self._held or self._fetch()
            start, length = _column_index_at(chunk)
            index, _ = compact_protocol.decode(
                ColumnIndex, bytes(bounds[start - bounds_at :][:length])
            )
            start, length = _offset_index_at(chunk)
            offsets, _ = compact_protocol.decode(
                OffsetIndex, bytes(places[start - places_at :][:length])
            )
            if offsets.page_locations and (
                offsets.page_locations[0].offset == meta.data_page_offset
            ):
                return page_index.entries_of(offsets, index, rows)
        return None

    def _fetch(self) -> tuple[memoryview, int, memoryview, int]:
        """Writers keep each kind of index together, so two requests serve all the columns."""
        indexed = self._indexed.values()
        bounds = self._read([_column_index_at(chunk) for chunk in indexed])
        return *bounds, *self._read([_offset_index_at(chunk) for chunk in indexed])

    def _read(self, ranges: list[tuple[int, int]]) -> tuple[memoryview, int]:
        start, end = min(ranges)[0], max(map(sum, ranges))
        if end - start > _MAX_INDEX_BYTES:
            raise ValueError("its page index is too large to hold")
        return self._file.read(start, end), start


def flat_entries(
    pages: Sequence[Page], stored: list[PageEntry] | None, whole: Statistics, leaf: LeafColumn
) -> list[PageEntry]:
    """For the data pages of a leaf outside lists and maps, whose chunk has `whole` statistics."""
    entries = [_from_header(page) for page in pages]
    layout = [(entry.size_bytes, entry.rows) for entry in entries]
    if stored and layout == [(entry.size_bytes, entry.rows) for entry in stored]:
        counted = zip(entries, stored, strict=True)
        if all(own.nulls in (None, said.nulls) for own, said in counted) and _agree(
            stored, whole, leaf
        ):
            return stored
    if _agree(entries, whole, leaf):
        return entries

    rows = sum(entry.rows for entry in entries)
    for entry, page in zip(entries, pages, strict=True):
        second = page.header.data_page_header_v2
        if whole.null_count in (0, rows):
            entry.nulls = entry.rows if whole.null_count else 0
        elif len(entries) == 1:
            entry.nulls = whole.null_count
        else:
            entry.nulls = second.num_nulls if second else None
        # A page of nulls that is not marked as one is only read for nothing.
        entry.bounds = () if entry.nulls == entry.rows else page_index.bounds_of(whole, rows)
    return entries


def joined(
    entries: Sequence[PageEntry], size_bytes: int, nulls: int, leaf: LeafColumn
) -> PageEntry:
    """For one page that takes the place of these, none of which has only nulls."""
    known = [entry.bounds for entry in entries if entry.bounds]
    bounds = None
    if len(known) == len(entries):
        key = leaf.sort_key()
        bounds = min((b[0] for b in known), key=key), max((b[1] for b in known), key=key)
    return PageEntry(size_bytes, sum(entry.rows for entry in entries), nulls, bounds)


class RowCounter:
    """Gives the pages of a list or a map their rows, as the decoded rows go by."""

    def __init__(self, entries: Sequence[PageEntry], values: Sequence[int]) -> None:
        """`values` are those of each page."""
        self.values = 0
        self.splits_a_row = False
        self._open = deque(zip(entries, np.cumsum(values).tolist(), strict=True))
        self._rows = self._rows_in_pages = 0

    def add(self, values_per_row: Any) -> None:
        ends = self.values + np.cumsum(values_per_row)
        self.values += int(values_per_row.sum())
        while self._open and self._open[0][1] <= self.values:
            entry, end = self._open.popleft()
            last = int(np.searchsorted(ends, end))
            self.splits_a_row |= bool(ends[last] != end)
            entry.rows = self._rows + last + 1 - self._rows_in_pages
            self._rows_in_pages += entry.rows
        self._rows += len(ends)


def _is_indexed(chunk: ColumnChunk) -> bool:
    return bool(chunk.meta_data) and min(*_column_index_at(chunk), *_offset_index_at(chunk)) > 0


def _column_index_at(chunk: ColumnChunk) -> tuple[int, int]:
    return chunk.column_index_offset or 0, chunk.column_index_length or 0


def _offset_index_at(chunk: ColumnChunk) -> tuple[int, int]:
    return chunk.offset_index_offset or 0, chunk.offset_index_length or 0


def _from_header(page: Page) -> PageEntry:
    second = page.header.data_page_header_v2
    header = second or page.header.data_page_header
    assert header
    statistics = header.statistics or Statistics()
    nulls = second.num_nulls if second else statistics.null_count
    bounds = page_index.bounds_of(statistics, header.num_values)
    return PageEntry(len(page.data), header.num_values, nulls, bounds)


def _agree(entries: Sequence[PageEntry], whole: Statistics, leaf: LeafColumn) -> bool:
    """Whether each entry could be true, and together they say what the footer does."""
    key, width, lowers, uppers = leaf.sort_key(), leaf.width, [], []
    for entry in entries:
        if entry.bounds is None or entry.nulls is None or not 0 <= entry.nulls <= entry.rows:
            return False
        # Some writers mark a page as null when they have no bounds for it.
        if (entry.nulls == entry.rows) != (not entry.bounds):
            return False
        if entry.bounds:
            lower, upper = entry.bounds
            if (width and {len(lower), len(upper)} != {width}) or not key(lower) <= key(upper):
                return False
            lowers.append(key(lower))
            uppers.append(key(upper))
    if sum(entry.nulls or 0 for entry in entries) != whole.null_count:
        return False
    if not lowers or whole.min_value is None or whole.max_value is None:
        return True
    return bool(min(lowers) <= key(whole.min_value) and max(uppers) >= key(whole.max_value))
