"""Build a chunk's ColumnIndex and OffsetIndex, by which readers skip pages.

A reader never looks at a page that the index rules out, so whatever is uncertain is left out.
"""

import codecs
import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import AnyStr

import msgspec

from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.leaves import LeafColumn
from compaction_assets.parquet.format.structs import (
    ColumnIndex,
    OffsetIndex,
    PageLocation,
    Statistics,
)

MAX_BOUND_BYTES = 64


class PageEntry(msgspec.Struct, gc=False):
    """One data page. None means unknown."""

    size_bytes: int
    """With its header."""
    rows: int
    nulls: int | None
    """Values below the greatest definition level."""
    bounds: tuple[bytes, ...] | None
    """(lower, upper), encoded as in `Statistics` and not truncated, or () if all are null."""


def bounds_of(statistics: Statistics, values: int) -> tuple[bytes, ...] | None:
    """As `PageEntry` has them, from the statistics of this many values."""
    if statistics.null_count == values:
        return ()
    lower, upper = statistics.min_value, statistics.max_value
    return None if lower is None or upper is None else (lower, upper)


def entries_of(offsets: OffsetIndex, index: ColumnIndex | None, rows: int) -> list[PageEntry]:
    """What a stored index says of a chunk. Raises `ValueError` if its lists differ in length."""
    places = offsets.page_locations
    spans = pairwise([*(place.first_row_index for place in places), rows])
    entries = [
        PageEntry(place.compressed_page_size, end - start, None, None)
        for place, (start, end) in zip(places, spans, strict=True)
    ]
    if index:
        counts: Sequence[int | None] = index.null_counts or [None] * len(places)
        for entry, nulls, is_null, lower, upper in zip(
            entries, counts, index.null_pages, index.min_values, index.max_values, strict=True
        ):
            entry.nulls, entry.bounds = nulls, () if is_null else (lower, upper)
    return entries


def offset_index(pages: Sequence[PageEntry], offset: int) -> OffsetIndex:
    """`offset` is that of the first data page."""
    places, row = [], 0
    for page in pages:
        places.append(PageLocation(offset, page.size_bytes, row))
        offset += page.size_bytes
        row += page.rows
    return OffsetIndex(places)


def column_index(pages: Sequence[PageEntry], leaf: LeafColumn) -> ColumnIndex | None:
    """For a chunk without NaN. The format cannot say that one page's bounds are unknown."""
    null_pages, lowers, uppers, nulls = [], [], [], []
    for page in pages:
        if page.bounds is None:
            return None
        lower, upper = _written_bounds(leaf, *page.bounds) if page.bounds else (b"", b"")
        null_pages.append(not page.bounds)
        lowers.append(lower)
        uppers.append(upper)
        if page.nulls is not None:
            nulls.append(page.nulls)
    index = ColumnIndex(
        null_pages, lowers, uppers, structs.ASCENDING, nulls if len(nulls) == len(pages) else None
    )
    if len(pages) > 1:
        index.boundary_order = _boundary_order(index, leaf)
    return index


def shortened(lower: bytes, upper: bytes) -> tuple[bytes, bytes]:
    """Bounds of at most 64 bytes that enclose these. UTF-8 stays UTF-8.

    An upper bound stays whole if no shorter value is above it.
    """
    if len(lower) > MAX_BOUND_BYTES:
        text = _leading_text(lower)
        lower = lower[:MAX_BOUND_BYTES] if text is None else text.encode()
    if len(upper) > MAX_BOUND_BYTES:
        text = _leading_text(upper)
        upper = (successor(upper[:MAX_BOUND_BYTES]) if text is None else _after(text)) or upper
    return lower, upper


def _written_bounds(leaf: LeafColumn, lower: bytes, upper: bytes) -> tuple[bytes, bytes]:
    if leaf.element.type == structs.BYTE_ARRAY:
        is_long = len(lower) > MAX_BOUND_BYTES or len(upper) > MAX_BOUND_BYTES
        return shortened(lower, upper) if is_long and not leaf.is_decimal else (lower, upper)
    return enclosing_both_zeros(lower, upper) if leaf.is_float else (lower, upper)


def enclosing_both_zeros(lower: bytes, upper: bytes) -> tuple[bytes, bytes]:
    """The format wants a float's bound of zero to enclose -0.0 and 0.0."""
    zero = bytes(len(lower))
    negative_zero = zero[1:] + b"\x80"
    return negative_zero if lower == zero else lower, zero if upper == negative_zero else upper


def _boundary_order(index: ColumnIndex, leaf: LeafColumn) -> int:
    key = leaf.sort_key()
    sides = [
        [key(bound) for bound, is_null in zip(side, index.null_pages, strict=True) if not is_null]
        for side in (index.min_values, index.max_values)
    ]
    for order, holds in ((structs.ASCENDING, operator.le), (structs.DESCENDING, operator.ge)):
        if all(all(map(holds, side, side[1:])) for side in sides):
            return order
    return structs.UNORDERED


def _leading_text(value: bytes) -> str | None:
    """The whole characters that fit in a bound, or None if the bytes are not UTF-8."""
    try:
        return codecs.utf_8_decode(value[:MAX_BOUND_BYTES], "strict", False)[0]
    except UnicodeDecodeError:
        return None


def successor(prefix: AnyStr) -> AnyStr | None:
    """The least value, no longer than `prefix`, that is above all that begin with it."""
    if isinstance(prefix, bytes):
        kept = prefix.rstrip(b"\xff")
        return kept[:-1] + bytes([kept[-1] + 1]) if kept else None
    if not (text := prefix.rstrip("\U0010ffff")):
        return None
    following = ord(text[-1]) + 1
    # Surrogates cannot be encoded.
    return text[:-1] + chr(0xE000 if following == 0xD800 else following)


def _after(prefix: str) -> bytes | None:
    """Text that fits in a bound, and is above all that begins with `prefix`."""
    while (text := successor(prefix)) and len(text.encode()) > MAX_BOUND_BYTES:
        prefix = text[:-1]
    return text.encode() if text else None
