"""Estimate what an input's column chunks decode to, which can be 1,000 times their size on disk."""

import struct
from collections.abc import Iterator

import msgspec

from compaction_assets.parquet.format import pages, structs
from compaction_assets.parquet.format.chunks import text_bytes_of
from compaction_assets.parquet.format.leaves import LeafColumn
from compaction_assets.parquet.format.structs import ColumnMetaData, PageHeader
from compaction_assets.parquet.read.input_file import InputFile

_OFFSET_BYTES = 8
_USUAL_PAGE_BYTES = 2**20
_USUAL_HEADER_BYTES, _MAX_HEADER_BYTES = 2**14, 2**24
_DELTA_BYTE_ARRAY = 7
_DICTIONARY_ENCODINGS = frozenset(structs.DICTIONARY_ENCODINGS)
_LENGTH = struct.Struct("<I")
_MAX_DICTIONARY_BYTES = 2**26


class DecodedSize(msgspec.Struct, gc=False):
    total_bytes: int = 0
    peak_row_bytes: float = 0.0
    """What a run of its dictionary's longest entry would take, per row."""
    is_guess: bool = False
    indivisible_bytes: float = 0.0
    """What decoding takes however small the batches: a page, and a few copies of one row."""

    def __iadd__(self, other: "DecodedSize") -> "DecodedSize":
        self.total_bytes += other.total_bytes
        self.peak_row_bytes += other.peak_row_bytes
        self.indivisible_bytes += other.indivisible_bytes
        self.is_guess |= other.is_guess
        return self


def present_values(meta: ColumnMetaData) -> int:
    return meta.num_values - ((meta.statistics and meta.statistics.null_count) or 0)


def has_dictionary(meta: ColumnMetaData) -> bool:
    return not _DICTIONARY_ENCODINGS.isdisjoint(meta.encodings)


def decoded_size(
    file: InputFile, leaf: LeafColumn, meta: ColumnMetaData, rows: int, negligible_bytes: int
) -> DecodedSize:
    size = _of_values(file, leaf, meta, rows, negligible_bytes)
    page_bytes = min(meta.total_uncompressed_size, _USUAL_PAGE_BYTES)
    row_bytes = max(size.peak_row_bytes, size.total_bytes / rows)
    if meta.encoding_stats:
        counts = [s.count for s in meta.encoding_stats if s.page_type != structs.DICTIONARY_PAGE]
        page_bytes = meta.total_uncompressed_size // max(sum(counts), 1)
    if (
        leaf.width is None
        and meta.total_uncompressed_size > negligible_bytes
        and file.is_near(meta.start, meta.end)
    ):
        page_bytes, value_bytes = _largest_and_densest(file, meta, negligible_bytes)
        row_bytes = max(row_bytes, value_bytes * meta.num_values / rows)
    packed_share = min(meta.total_compressed_size / max(meta.total_uncompressed_size, 1), 1)
    size.indivisible_bytes = page_bytes * (1 + packed_share) + 5 * row_bytes
    return size


def _of_values(
    file: InputFile, leaf: LeafColumn, meta: ColumnMetaData, rows: int, negligible_bytes: int
) -> DecodedSize:
    width, values = leaf.width, meta.num_values
    structure = values * _OFFSET_BYTES * leaf.repetitions.count(structs.REPEATED)
    if width is not None:
        is_decimal = leaf.element.precision is not None
        return DecodedSize(structure + values * max(width, 16 * is_decimal))
    structure += values * _OFFSET_BYTES
    text, encoded = text_bytes_of(meta), meta.total_uncompressed_size
    if not has_dictionary(meta):
        shares_prefixes = text is None and _DELTA_BYTE_ARRAY in meta.encodings
        return DecodedSize(structure + (text or encoded), is_guess=shares_prefixes)
    present = present_values(meta)
    at_most = present * encoded if text is None else text
    if at_most <= negligible_bytes:
        return DecodedSize(structure + max(at_most, 0))
    longest = _longest_entry(file, meta)
    text = encoded + present * longest if text is None else text
    return DecodedSize(structure + text, longest * max(present / rows, 1))


def _largest_and_densest(
    file: InputFile, meta: ColumnMetaData, run_bytes: int
) -> tuple[int, float]:
    """The largest page, and the bytes per value of the densest run of pages. Averages hide both."""
    largest, densest, size, values = 0, 0.0, 0, 0
    for header, _ in headers_of(file, meta):
        largest = max(largest, header.uncompressed_page_size)
        if counted := header.data_page_header or header.data_page_header_v2:
            size, values = size + header.uncompressed_page_size, values + counted.num_values
            if size >= run_bytes:
                densest, size, values = max(densest, size / max(values, 1)), 0, 0
    return largest, densest


def headers_of(file: InputFile, meta: ColumnMetaData) -> Iterator[tuple[PageHeader, int]]:
    """Each page's header, and where its body starts."""
    at = meta.start
    while at < meta.end:
        header, length = _header_at(file, at, meta.end)
        yield header, at + length
        at += length + header.compressed_page_size


def _header_at(file: InputFile, start: int, end: int) -> tuple[PageHeader, int]:
    try:
        return pages.read_header(file.read(start, min(end, start + _USUAL_HEADER_BYTES)))
    except ValueError:
        return pages.read_header(file.read(start, min(end, start + _MAX_HEADER_BYTES)))


def _longest_entry(file: InputFile, meta: ColumnMetaData) -> int:
    header, length = _header_at(file, meta.start, meta.end)
    size = header.uncompressed_page_size
    if not header.dictionary_page_header or meta.codec not in structs.CODECS:
        return size
    entries = header.dictionary_page_header.num_values or 0
    if entries <= 1 or size > _MAX_DICTIONARY_BYTES:
        return size // max(entries, 1)
    start = meta.start + length
    body = pages.decompress(file.read(start, start + header.compressed_page_size), size, meta.codec)
    longest = position = 0
    while position + _LENGTH.size <= len(body):
        (entry,) = _LENGTH.unpack_from(body, position)
        longest = max(longest, entry)
        position += _LENGTH.size + entry
    return min(longest, size)
