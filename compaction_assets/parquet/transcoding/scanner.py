"""Find the pages of an input that can be transcoded. What is unusual is left to pyarrow.

Most inputs share a schema, so most are never opened by pyarrow, and their footers never become
Python objects.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from compaction_assets.parquet.compiled import records
from compaction_assets.parquet.compiled.library import BadBytesError, Loops
from compaction_assets.parquet.format.chunks import Chunk
from compaction_assets.parquet.format.footer import TRAILER_BYTES, footer_length
from compaction_assets.parquet.format.leaves import LeafColumn
from compaction_assets.parquet.read.input_file import InputFile
from compaction_assets.parquet.read.reader import SourceReader
from compaction_assets.parquet.read.source import ColumnMapping, Source
from compaction_assets.parquet.transcoding import values
from compaction_assets.parquet.transcoding.arrays import Array, leaf_table
from compaction_assets.parquet.transcoding.stored_pages import StoredPages
from compaction_assets.parquet.write import page_copy
from compaction_assets.parquet.write.encoder import Encoder

WORTH_COPYING_BYTES = 2**17

_REMEMBERED_LAYOUTS = 8
_LEAST_CHUNK_ENTRY_BYTES = 16
_NO_CODEC = -1
_MAX_OFFSET = 2**31


@dataclass(frozen=True, slots=True)
class _Layout:
    """What a file's schema and its mapping mean for its leaves."""

    arrow: pa.Schema
    mappings: Sequence[ColumnMapping]
    leaves: Array
    columns: frozenset[int]
    absent: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class ScannedFile:
    source: Source
    file: InputFile
    chunks: Array
    """By row group and leaf."""
    leaves: Array
    columns: frozenset[int]
    """Those that are stored as the output stores them."""
    absent: dict[int, ColumnMapping]

    @property
    def row_ranges(self) -> list[range]:
        ends = accumulate(self.chunks["rows"][:, 0].tolist(), initial=0)
        return [range(start, end) for start, end in pairwise(ends)]

    def span(self, row_group: int) -> tuple[int, int]:
        chunks = self.chunks[row_group]
        return min(chunks["start"].tolist()), max(chunks["end"].tolist())


class Scanner:
    """For one group. Safe on any thread."""

    def __init__(self, loops: Loops, encoder: Encoder, max_chunk_bytes: int) -> None:
        """`max_chunk_bytes` is the memory in which one input chunk has to be decoded."""
        self.loops, self._encoder = loops, encoder
        self.max_chunk_bytes = min(max_chunk_bytes, _MAX_OFFSET)
        self.leaves = leaf_table(list(chain.from_iterable(encoder.leaves)))
        self._firsts = [0, *accumulate(map(len, encoder.leaves))]
        self._column_of = np.repeat(np.arange(len(encoder.leaves)), np.diff(self._firsts))
        self._layouts: dict[bytes, _Layout] = {}

    def positions(self, column: int) -> range:
        """Of its leaves, among all of the output's."""
        return range(self._firsts[column], self._firsts[column + 1])

    def decode(self, position: int, chunks: Array, pages: Array, kept: Array) -> values.Values:
        """Some chunks of the output's leaf at this position."""
        leaf, is_text = (
            self.leaves[position : position + 1],
            position in self._encoder.format.text_leaves,
        )
        return values.decode(self.loops, leaf, chunks, pages, kept, is_text=is_text)

    def takes(self, column: int) -> bool:
        """Bloom filters, ordered categories and forced dictionaries are pyarrow's to write."""
        encoder = self._encoder
        return not (
            encoder.needs_one_piece(column)
            or column in encoder.format.dictionary_columns
            or any(map(_is_exotic, encoder.leaves[column]))
        )

    def scan(
        self, source: Source, file: InputFile, open_reader: Callable[[], SourceReader]
    ) -> ScannedFile | None:
        tail = file.tail()
        data = tail[-footer_length(tail) : -TRAILER_BYTES]
        footer = np.empty(1, records.FOOTER)
        chunks = np.empty(len(data) // _LEAST_CHUNK_ENTRY_BYTES, records.CHUNK)
        try:
            count = self.loops.call("scan_footer", data, footer, chunks, is_brief=True)
        except BadBytesError:
            return None
        rows, row_groups, schema_at, schema_end, pairs_at, pairs_end = footer.item()
        if count <= 0 or rows != source.rows:
            return None
        # A stored Arrow schema changes how pyarrow reads a file, unless its footer is relabelled.
        key = bytes(data[schema_at:schema_end]) + (
            b"" if source.relabel else data[pairs_at:pairs_end]
        )
        layout = self._layouts.get(key)
        mappings = source.map_columns(layout.arrow) if layout else ()
        if layout is None or not _is_alike(mappings, layout.mappings):
            layout = self._layout_of(open_reader())
            mappings = layout.mappings
            recent = list(self._layouts.items())[1 - _REMEMBERED_LAYOUTS :]
            self._layouts = dict([*recent, (key, layout)])
        if count != row_groups * len(layout.leaves) or not layout.columns:
            return None
        by_row_group = chunks[:count].copy().reshape(row_groups, -1)
        absent = {column: mappings[column] for column in layout.absent}
        return ScannedFile(source, file, by_row_group, layout.leaves, layout.columns, absent)

    def pages_of(
        self, scanned: ScannedFile, row_group: int, rows: range, start: int, end: int
    ) -> StoredPages | None:
        """`start` and `end` are the row group's span. Pass the result to `select`."""
        source = scanned.source
        data, chunks = scanned.file.read(start, end), scanned.chunks[row_group]
        try:
            pages = self._scan_pages(data, start, chunks, scanned.leaves, self._encoder.codec)
        except BadBytesError:
            return None
        columns, refused = scanned.columns, chunks["leaf"] != scanned.leaves["position"]
        if refused.any():
            columns -= set(self._column_of[scanned.leaves["position"][refused]].tolist())
        live_rows = source.live_rows(rows)
        return StoredPages(
            location=source.location,
            data=data,
            chunks=chunks,
            pages=pages,
            columns=columns,
            rows=len(rows),
            live_rows=live_rows,
            kept=source.mask.flags(rows) if source.mask and live_rows < len(rows) else None,
        )

    def copyable(self, stored: StoredPages) -> set[int]:
        """The columns whose pages look fit to be copied, if they are worth opening the file for."""
        sizes = stored.chunks["copyable_bytes"]
        if stored.kept is not None or sum(sizes.tolist()) < WORTH_COPYING_BYTES:
            return set()
        leaves = stored.chunks["leaf"]
        unfit = self._column_of[leaves[(sizes == 0) & (leaves != records.NOT_TAKEN)]]
        return set(stored.columns - set(unfit.tolist()))

    def select(self, stored: StoredPages, left_out: Collection[int]) -> None:
        """Settle which columns are transcoded, and check their pages' checksums."""
        chunks = stored.chunks
        if left_out:
            stored.columns = stored.columns.difference(left_out)
        if len(stored.columns) < len(self._encoder.leaves):
            is_taken = np.zeros(len(self._encoder.leaves), bool)
            is_taken[list(stored.columns)] = True
            chunks["leaf"][~is_taken[self._column_of[chunks["leaf"]]]] = records.NOT_TAKEN
        totals = np.zeros(1, records.TOTALS)
        self.loops.call("add_up_taken", chunks, totals, is_brief=True)
        stored.size_bytes, text_bytes, checksums = totals.item()
        stored.memory_bytes = (
            len(stored.data) + chunks.nbytes + stored.pages.nbytes + text_bytes // 4
        )
        if checksums:
            stored.check_sums()

    def pages_in(self, column: int, encoded: Sequence[Chunk], rows: int) -> StoredPages:
        """Of a column that pyarrow has just encoded."""
        data = memoryview(b"".join(part for chunk in encoded for part in chunk.parts))
        leaves = self.leaves[self._firsts[column] : self._firsts[column + 1]]
        chunks, sizes = np.zeros(len(leaves), records.CHUNK), [c.size_bytes for c in encoded]
        chunks["end"] = np.cumsum(sizes)
        chunks["start"], chunks["type"] = chunks["end"] - sizes, leaves["type"]
        chunks["codec"], chunks["rows"] = self._encoder.codec, rows
        chunks["slots"] = [chunk.values for chunk in encoded]
        pages = self._scan_pages(data, 0, chunks, leaves, _NO_CODEC, 2**62)
        if records.NOT_TAKEN in chunks["leaf"]:
            raise AssertionError("pyarrow wrote pages that cannot be transcoded")
        stored = StoredPages(
            location="",
            data=data,
            chunks=chunks,
            pages=pages,
            columns=frozenset([column]),
            rows=rows,
            live_rows=rows,
        )
        self.select(stored, ())
        return stored

    def _scan_pages(
        self, data: Any, start: int, chunks: Array, leaves: Array, codec: int, most_bytes: int = 0
    ) -> Array:
        limits = most_bytes or self.max_chunk_bytes, codec, page_copy.LEAST_PAGE_BYTES
        room = 4 * len(chunks) + len(data) // 2**14
        while True:
            pages = np.empty(room, records.PAGE)
            count = self.loops.call(
                "scan_pages", data, start, chunks, leaves, pages, *limits, is_brief=True
            )
            if count != records.TOO_SMALL:
                return pages[:count].copy()
            room *= 4

    def _layout_of(self, reader: SourceReader) -> _Layout:
        stored = reader.leaves
        firsts = [0, *accumulate(map(len, stored))]
        leaves = np.zeros(firsts[-1], records.LEAF)
        leaves["position"] = records.NOT_TAKEN
        columns, absent = set(), []
        for column, mapping in enumerate(reader.mappings):
            if (at := mapping.position) is None:
                absent.append(column)
            elif (
                mapping.verbatim
                and self.takes(column)
                and _same_layouts(stored[at], self._encoder.leaves[column])
            ):
                own = self.positions(column)
                leaves[firsts[at] : firsts[at + 1]] = self.leaves[own.start : own.stop]
                columns.add(column)
        return _Layout(reader.schema, reader.mappings, leaves, frozenset(columns), tuple(absent))


def _is_exotic(leaf: LeafColumn) -> bool:
    return (leaf.is_float and leaf.width == 2) or leaf.max_definition > records.MAX_DEFINITION


def _is_alike(first: Sequence[ColumnMapping], second: Sequence[ColumnMapping]) -> bool:
    return first is second or all(
        ours.position == theirs.position and ours.verbatim == theirs.verbatim
        for ours, theirs in zip(first, second, strict=True)
    )


def _same_layouts(stored: Sequence[LeafColumn], wanted: Sequence[LeafColumn]) -> bool:
    return [leaf.layout for leaf in stored] == [leaf.layout for leaf in wanted]
