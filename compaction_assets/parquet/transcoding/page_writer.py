"""Encode and compress the pages of one leaf, with bounds and counts taken from their values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compaction_assets.parquet.compiled import records
from compaction_assets.parquet.compiled.library import Loops
from compaction_assets.parquet.format import compact_protocol, page_index, structs
from compaction_assets.parquet.format.chunks import Bytes, Chunk
from compaction_assets.parquet.format.leaves import LeafColumn, Zeros
from compaction_assets.parquet.format.page_index import PageEntry
from compaction_assets.parquet.format.structs import PageHeader, Statistics
from compaction_assets.parquet.transcoding import codecs
from compaction_assets.parquet.transcoding.arrays import Array, empty, several
from compaction_assets.parquet.transcoding.values import Values
from compaction_assets.parquet.write.encoder import Encoder

_PAGES_AT_A_TIME, _BYTES_AT_A_TIME = 64, 2**20
# Where pyarrow and parquet-java draw the line for a chunk's bounds.
_MAX_EXACT_BOUND_BYTES = 4096


class PageWriter:
    """Safe on any thread."""

    def __init__(self, loops: Loops, encoder: Encoder, leaf: LeafColumn, record: Array) -> None:
        self._loops, self._format, self._leaf, self._record = loops, encoder.format, leaf, record
        format = encoder.format
        self.compressed = codecs.Compressor(format.codec or "none", format.codec_level).compressed
        self._has_old_names, self._sort_key = encoder.has_old_names, leaf.sort_key()

    def data_pages(self, values: Values, *, is_coded: bool) -> Chunk:
        encoding = structs.PLAIN_DICTIONARY if self._has_old_names else structs.RLE_DICTIONARY
        encoding = encoding if is_coded else structs.PLAIN
        parts: list[Bytes] = []
        pages: list[PageEntry] = []
        extremes: list[bytes] = []
        uncompressed_bytes = nans = plain_bytes = 0
        data, is_exact = memoryview(values.data), True
        for body, (slots, present, rows, own_nans, own_bytes, *places) in self._bodies(
            values, self._record, is_coded
        ):
            packed = self.compressed(body, is_plain=not is_coded)
            counted = structs.DataPageHeader(slots, encoding, structs.RLE, structs.RLE)
            header = compact_protocol.encode(
                PageHeader(structs.DATA_PAGE, len(body), len(packed), data_page_header=counted)
            )
            bounds: tuple[bytes, ...] | None = None if present else ()
            if places[0] >= 0:
                lower, upper = (
                    bytes(data[places[0] : places[1]]),
                    bytes(data[places[2] : places[3]]),
                )
                if max(len(lower), len(upper)) > _MAX_EXACT_BOUND_BYTES and not self._leaf.width:
                    (lower, upper), is_exact = page_index.shortened(lower, upper), False
                extremes += (bounds := (lower, upper))
            parts += header, packed
            pages.append(PageEntry(len(header) + len(packed), rows, slots - present, bounds))
            uncompressed_bytes += len(header) + len(body)
            nans, plain_bytes = nans + own_nans, plain_bytes + own_bytes
        present = len(values.indices)
        return Chunk(
            parts=parts,
            size_bytes=sum(page.size_bytes for page in pages),
            uncompressed_bytes=uncompressed_bytes,
            values=values.slots,
            encodings=sorted({structs.RLE, encoding}),
            page_counts={(structs.DATA_PAGE, encoding): len(pages)},
            pages=pages,
            statistics=self._statistics(extremes, values.slots - present, is_exact),
            nans=nans if self._leaf.is_float else None,
            zeros=_zeros_among(extremes) if self._leaf.is_float else Zeros.BOTH,
            text_bytes=None if self._leaf.width else plain_bytes - records.LENGTH_BYTES * present,
        )

    def put_first(self, chunk: Chunk, body: Array, entries: int) -> None:
        """Give a chunk its dictionary page."""
        encoding = structs.PLAIN_DICTIONARY if self._has_old_names else structs.PLAIN
        packed = self.compressed(body)
        described = structs.DictionaryPageHeader(entries, encoding)
        header = compact_protocol.encode(
            PageHeader(
                structs.DICTIONARY_PAGE, len(body), len(packed), dictionary_page_header=described
            )
        )
        chunk.parts[:0] = header, packed
        chunk.dictionary_bytes = len(header) + len(packed)
        chunk.size_bytes += chunk.dictionary_bytes
        chunk.uncompressed_bytes += len(header) + len(body)
        chunk.encodings = sorted({*chunk.encodings, encoding})
        chunk.page_counts = {(structs.DICTIONARY_PAGE, encoding): 1, **chunk.page_counts}

    def bytes_per_value(self, values: Values, count: int, *, is_coded: bool) -> float:
        """What the last few values take in a page of their own, levels aside."""
        flat = self._record.copy()
        flat["max_repetition"] = flat["max_definition"] = 0
        indices = values.indices[-count:]
        sample = replace(values, rows=len(indices), slots=len(indices), indices=indices)
        body, (slots, *_) = next(self._bodies(sample, flat, is_coded))
        return len(self.compressed(body)) / slots

    def plain_bytes(self, values: Values) -> int:
        return self._loops.call("plain_bytes", self._record, values.spans, values.indices)

    def _bodies(
        self, values: Values, record: Array, is_coded: bool
    ) -> Iterator[tuple[memoryview, list[int]]]:
        """Each body, with the rest of its `NEW_PAGE`. Later ones are written over it."""
        index_bits = max(1, (len(values.spans) - 1).bit_length()) if is_coded else 0
        # Pages of equal length, so that the last is no runt.
        page_rows = -(-values.rows // -(-values.rows // self._format.page_rows))
        marks, out = several(
            (min(len(values.spans), values.slots), np.uint32), (_BYTES_AT_A_TIME, np.uint8)
        )
        pages, done = np.empty(_PAGES_AT_A_TIME, records.NEW_PAGE), np.zeros(1, records.COUNTS)
        decoded = values.data, values.spans, values.repetitions, values.definitions, values.indices
        limits = values.slots, index_bits, page_rows, self._format.page_bytes
        while done["slots"][0] < values.slots:
            count = self._loops.call(
                "encode_pages", record, *decoded, *limits, marks, out, pages, done
            )
            bodies, start = memoryview(out), 0
            for end, *rest in pages[:count].tolist():
                yield bodies[start:end], rest
                start = end
            if (needed := int(done["size_bytes"][0])) > len(out):
                out = empty(needed + needed // 4)

    def _statistics(self, extremes: list[bytes], nulls: int, is_exact: bool) -> Statistics:
        if not extremes:
            return Statistics(null_count=nulls)
        lower, upper = min(extremes, key=self._sort_key), max(extremes, key=self._sort_key)
        if self._leaf.is_float:
            lower, upper = page_index.enclosing_both_zeros(lower, upper)
        return Statistics(
            null_count=nulls,
            min_value=lower,
            max_value=upper,
            is_min_value_exact=is_exact,
            is_max_value_exact=is_exact,
        )


def _zeros_among(floats: list[bytes]) -> Zeros:
    found = Zeros.NEITHER
    for stored in floats:
        # The sign is the top bit of the last byte.
        if not any(stored[:-1]) and not stored[-1] & 0x7F:
            found |= Zeros.NEGATIVE if stored[-1] else Zeros.POSITIVE
    return found
