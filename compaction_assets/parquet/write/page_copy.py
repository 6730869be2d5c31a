"""Take an input chunk's compressed pages as they are, where that is provably right.

Plain pages are appended. A dictionary whose indices run 0, 1, 2, ... is the chunk's values in
order, so its body becomes a plain page under a new header. Anything else raises `NotCopiedError`,
and the column is encoded afresh. Bytes that are certainly corrupt raise `ValueError`.
"""

import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache

from compaction_assets.parquet.format import compact_protocol, levels, page_index, pages, structs
from compaction_assets.parquet.format.chunks import Chunk, bounds_and_nulls, text_bytes_of
from compaction_assets.parquet.format.leaves import LeafColumn
from compaction_assets.parquet.format.page_index import PageEntry
from compaction_assets.parquet.format.pages import Page
from compaction_assets.parquet.format.structs import ColumnMetaData, PageHeader, Statistics
from compaction_assets.parquet.write import copied_index

LEAST_PAGE_BYTES = 32 * 2**10
_MAX_INDEX_PAGE_VALUES = 2**21

SMALL_PAGES = "small pages"
DICTIONARY = "dictionary-encoded"
UNFAMILIAR = "unfamiliar encoding or metadata"
NO_STATISTICS = "no usable statistics"

_DataHeader = structs.DataPageHeader | structs.DataPageHeaderV2


class NotCopiedError(Exception):
    """Its argument is the reason, as the report gives it."""


def copy_chunk(
    data: memoryview,
    meta: ColumnMetaData,
    leaf: LeafColumn,
    rows: int,
    stored_entries: Callable[[], list[PageEntry] | None],
) -> Chunk:
    """The pages of a repeated leaf come back with no rows, which only decoding can count."""
    chunk = Chunk(
        parts=[],
        size_bytes=0,
        uncompressed_bytes=0,
        values=0,
        encodings=[structs.PLAIN, structs.RLE],
        page_counts={},
        pages=[],
        statistics=_usable_statistics(meta, leaf),
        text_bytes=None if leaf.width else text_bytes_of(meta),
    )
    data_pages: list[Page] = []
    stored = _checked_pages(data, meta, data_pages)
    counted: list[_DataHeader] = []
    value_bytes = replaced = 0
    for page in stored:
        if page.header.type == structs.DICTIONARY_PAGE and not counted:
            header, parts = _relabelled(page, stored, leaf, meta.codec)
            replaced = len(data_pages)
        else:
            header, parts = page.header, [page.data]
        counted.append(_plain_header(header, leaf))
        if meta.total_uncompressed_size < LEAST_PAGE_BYTES * len(counted):
            raise NotCopiedError(SMALL_PAGES)
        value_bytes += header.uncompressed_page_size - pages.level_bytes(header)
        size = sum(map(len, parts))
        chunk.parts += parts
        chunk.pages.append(PageEntry(size, 0, None, None))
        chunk.size_bytes += size
        chunk.uncompressed_bytes += (
            size - header.compressed_page_size + header.uncompressed_page_size
        )
        chunk.values += counted[-1].num_values
        # parquet-java wants the encoding that stands for absent levels listed too.
        if (first := header.data_page_header) and structs.BIT_PACKED in _level_encodings(first):
            chunk.encodings = [structs.PLAIN, structs.RLE, structs.BIT_PACKED]
        kind = header.type, structs.PLAIN
        chunk.page_counts[kind] = chunk.page_counts.get(kind, 0) + 1

    if chunk.values != meta.num_values or (chunk.values != rows and not leaf.is_repeated):
        raise ValueError(f"the pages of a column hold {chunk.values:,} values for {rows:,} rows")
    version_2 = [header for header in counted if isinstance(header, structs.DataPageHeaderV2)]
    if not 0 <= (chunk.text_bytes or 0) <= value_bytes:
        raise NotCopiedError(UNFAMILIAR)
    if len(version_2) == len(counted) and sum(h.num_rows for h in version_2) != rows:
        raise NotCopiedError(UNFAMILIAR)
    # Otherwise the levels are inside the compressed bodies, and their size is unknown.
    if not leaf.is_repeated and (len(version_2) == len(counted) or not leaf.max_definition):
        nulls = sum(header.num_nulls for header in version_2)
        if nulls != chunk.statistics.null_count:
            raise NotCopiedError(NO_STATISTICS)
        if _plain_bytes(leaf, counted, chunk.text_bytes) not in (None, value_bytes):
            raise NotCopiedError(UNFAMILIAR)
    if chunk.uncompressed_bytes < LEAST_PAGE_BYTES * len(counted):
        raise NotCopiedError(SMALL_PAGES)
    if not leaf.is_repeated:
        entries = copied_index.flat_entries(data_pages, stored_entries(), chunk.statistics, leaf)
        if replaced:
            first_bytes, nulls = chunk.pages[0].size_bytes, getattr(counted[0], "num_nulls", 0)
            entries[:replaced] = [copied_index.joined(entries[:replaced], first_bytes, nulls, leaf)]
        chunk.pages = entries
    return chunk


def _checked_pages(
    data: memoryview, meta: ColumnMetaData, data_pages: list[Page]
) -> Iterator[Page]:
    """No checksum covers a header, so each must agree with its body, and all with the footer.

    `data_pages` gains those that have been yielded.
    """
    unexplained_bytes = meta.total_uncompressed_size
    for page in pages.pages_in(data):
        header = page.header
        if header.crc is not None and zlib.crc32(page.body) != header.crc & 0xFFFFFFFF:
            raise ValueError("a page fails its checksum")
        unexplained_bytes -= page.header_bytes + header.uncompressed_page_size
        if (
            unexplained_bytes < 0
            # A field that we do not know is missing when the header is encoded again.
            or len(compact_protocol.encode(header)) != page.header_bytes
            or (header.type == structs.DATA_PAGE_V2) != bool(header.data_page_header_v2)
            or not pages.fits_codec(page, meta.codec)
        ):
            raise NotCopiedError(UNFAMILIAR)
        if header.type != structs.DICTIONARY_PAGE:
            data_pages.append(page)
        yield page
    if unexplained_bytes:
        raise NotCopiedError(UNFAMILIAR)


def _plain_bytes(
    leaf: LeafColumn, headers: list[_DataHeader], text_bytes: int | None
) -> int | None:
    """What the values of these pages take, if that is known."""
    counts = [header.num_values - getattr(header, "num_nulls", 0) for header in headers]
    if leaf.element.type == structs.BOOLEAN:
        return sum((count + 7) // 8 for count in counts)
    if leaf.width:
        return leaf.width * sum(counts)
    return None if text_bytes is None else text_bytes + 4 * sum(counts)


def _level_encodings(header: structs.DataPageHeader) -> set[int]:
    return {header.definition_level_encoding, header.repetition_level_encoding}


def _data_header(header: PageHeader, leaf: LeafColumn) -> _DataHeader:
    first, second = header.data_page_header, header.data_page_header_v2
    if (
        header.type == structs.DATA_PAGE
        and first
        and first.num_values > 0
        and _level_encodings(first) <= {structs.RLE, structs.BIT_PACKED}
        and (first.definition_level_encoding == structs.RLE or not leaf.max_definition)
        and (first.repetition_level_encoding == structs.RLE or not leaf.is_repeated)
    ):
        return first
    if header.type == structs.DATA_PAGE_V2 and second and second.num_values > 0:
        lengths = second.definition_levels_byte_length, second.repetition_levels_byte_length
        if (
            min(lengths) >= 0
            and (lengths[0] > 0, lengths[1] > 0) == (leaf.max_definition > 0, leaf.is_repeated)
            and sum(lengths) <= header.compressed_page_size
            and 0 <= second.num_nulls <= second.num_values
            and (leaf.is_repeated or second.num_rows == second.num_values)
        ):
            return second
    raise NotCopiedError(UNFAMILIAR)


def _plain_header(header: PageHeader, leaf: LeafColumn) -> _DataHeader:
    found = _data_header(header, leaf)
    if found.encoding != structs.PLAIN:
        is_coded = found.encoding in structs.DICTIONARY_ENCODINGS
        raise NotCopiedError(DICTIONARY if is_coded else UNFAMILIAR)
    return found


def _relabelled(
    dictionary: Page, following: Iterator[Page], leaf: LeafColumn, codec: int
) -> tuple[PageHeader, list[bytes | memoryview]]:
    """Consumes the index pages."""
    described, size = (
        dictionary.header.dictionary_page_header,
        dictionary.header.uncompressed_page_size,
    )
    if not described or described.encoding not in (structs.PLAIN, structs.PLAIN_DICTIONARY):
        raise NotCopiedError(UNFAMILIAR)
    entries = described.num_values
    if leaf.is_repeated or entries <= 0 or (leaf.width and size != entries * leaf.width):
        raise NotCopiedError(DICTIONARY)
    done = rows = 0
    defined, is_version_2 = b"", False
    while done < entries:
        if (page := next(following, None)) is None:
            raise NotCopiedError(DICTIONARY)
        is_version_2 = page.header.type == structs.DATA_PAGE_V2
        own_levels: bytes | None
        own_levels, own_rows, count = _indices_in(page, leaf, codec, done)
        done, rows = done + count, rows + own_rows
        if done < entries and leaf.max_definition:
            own_levels = levels.without_padding(own_levels, own_rows, leaf.max_definition)
        if own_levels is None:
            raise NotCopiedError(UNFAMILIAR)
        defined += own_levels
    if done != entries:
        raise NotCopiedError(DICTIONARY)

    header = PageHeader(
        type=structs.DATA_PAGE_V2 if is_version_2 else structs.DATA_PAGE,
        uncompressed_page_size=len(defined) + size,
        compressed_page_size=len(defined) + len(dictionary.body),
    )
    if is_version_2:
        header.data_page_header_v2 = structs.DataPageHeaderV2(
            rows, rows - entries, rows, structs.PLAIN, len(defined), 0, True
        )
    else:
        header.data_page_header = structs.DataPageHeader(
            entries, structs.PLAIN, structs.RLE, structs.RLE
        )
    if dictionary.header.crc is not None:
        crc = zlib.crc32(dictionary.body, zlib.crc32(defined))
        header.crc = crc - (crc >> 31 << 32)
    return header, [compact_protocol.encode(header) + defined, dictionary.body]


def _indices_in(page: Page, leaf: LeafColumn, codec: int, first: int) -> tuple[bytes, int, int]:
    """The levels, rows and values of a page whose indices count up from `first`."""
    header, body = _data_header(page.header, leaf), page.body
    defined, count, size = b"", header.num_values, page.header.uncompressed_page_size
    if header.encoding not in structs.DICTIONARY_ENCODINGS:
        raise NotCopiedError(DICTIONARY)
    if isinstance(header, structs.DataPageHeaderV2):
        defined, count = (
            bytes(body[: header.definition_levels_byte_length]),
            count - header.num_nulls,
        )
        all_defined = levels.run_of(leaf.max_definition, count) if leaf.max_definition else b""
        if (defined == all_defined) != (header.num_nulls == 0):
            raise NotCopiedError(DICTIONARY)
        body, size = body[len(defined) :], size - len(defined)
        codec = 0 if header.is_compressed is False else codec
    elif leaf.max_definition:
        # Only version 2 pages keep their levels outside the compressed body, and the readers of
        # this input may lack those.
        raise NotCopiedError(DICTIONARY)
    plausible = count <= _MAX_INDEX_PAGE_VALUES and 0 < size <= 5 * count + 64
    if not (
        plausible
        and len(body) <= 2 * size + 64
        and _counts_up(bytes(body), size, codec, first, count)
    ):
        raise NotCopiedError(DICTIONARY)
    return defined, header.num_values, count


@lru_cache(maxsize=16)
def _counts_up(body: bytes, size: int, codec: int, first: int, count: int) -> bool:
    # Files of one stream tend to have the very same index pages.
    return levels.counts_up(bytes(pages.decompress(memoryview(body), size, codec)), first, count)


def _usable_statistics(meta: ColumnMetaData, leaf: LeafColumn) -> Statistics:
    """Scans skip data by the bounds, so doubtful ones must come from a fresh encoding."""
    stored = meta.statistics or Statistics()
    statistics = bounds_and_nulls(stored)
    nulls, lower, upper = statistics.null_count, statistics.min_value, statistics.max_value
    if leaf.is_repeated:
        # No table format uses them, and writers disagree on what a null is here.
        return Statistics()
    if nulls is None or not 0 <= nulls <= (meta.num_values if leaf.max_definition else 0):
        raise NotCopiedError(NO_STATISTICS)
    if lower is None or upper is None:
        is_long_text = leaf.width is None and stored.max is None
        if nulls < meta.num_values and not is_long_text:
            raise NotCopiedError(NO_STATISTICS)
        return statistics
    key = leaf.sort_key()
    if (leaf.width and {len(lower), len(upper)} != {leaf.width}) or not key(lower) <= key(upper):
        raise NotCopiedError(NO_STATISTICS)
    if leaf.is_float:
        # Not every writer sees to this.
        statistics.min_value, statistics.max_value = page_index.enclosing_both_zeros(lower, upper)
    return statistics
