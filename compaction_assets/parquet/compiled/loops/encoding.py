"""Cut levels and indices into the bodies of version 1 data pages, each of whole rows."""

from typing import Any

from compaction_assets.parquet.compiled.loops import bounds, hybrid
from compaction_assets.parquet.compiled.loops.decoding import count_equal
from compaction_assets.parquet.compiled.loops.memory import (
    Bytes,
    Counts,
    Indices,
    Leaves,
    NewPages,
    Spans,
    copy,
    exported,
    load_whole,
    loop,
    part,
    signed,
    store,
)
from compaction_assets.parquet.compiled.records import LENGTH_BYTES
from compaction_assets.parquet.format import structs

_SHORT_BYTES = 48


@exported
def encode_pages(
    leaves: Leaves,
    data: Bytes,
    spans: Spans,
    repetitions: Bytes,
    definitions: Bytes,
    indices: Indices,
    slots: int,
    index_bits: int,
    page_rows: int,
    page_bytes: int,
    marks: Indices,
    out: Bytes,
    pages: NewPages,
    counts: Counts,
) -> int:
    """Goes on from `counts` until `out` or `pages` is full, and returns how many pages it made.

    With no `index_bits` they are plain. `counts.size_bytes` becomes the room that the next needs.
    """
    leaf, done, at = leaves[0], counts[0], 0
    for number in range(len(pages)):
        if done.slots == slots:
            return number
        page = pages[number]
        repeated, defined = repetitions[done.slots :], definitions[done.slots :]
        rest = part(indices, done.values, len(indices) - done.values)
        value_bits = index_bits or (1 if leaf.type == structs.BOOLEAN else 8 * leaf.width)
        page.slots = min(slots - done.slots, max(1, 8 * page_bytes // max(value_bits, 1)))
        while True:
            _end_at_a_row(leaf, repeated, slots - done.slots, page_rows, page)
            page.values = page.slots
            if leaf.max_definition:
                page.values = count_equal(part(defined, 0, page.slots), leaf.max_definition)
            page.plain_bytes = _plain_bytes(leaf, spans, part(rest, 0, page.values))
            if value_bits or page.plain_bytes <= page_bytes or page.rows == 1:
                break
            page.slots = max(1, signed(page.slots * 0.95 * page_bytes / page.plain_bytes))
        done.size_bytes = 2 * hybrid.most_bytes(page.slots, signed(8)) + (
            hybrid.most_bytes(page.values, index_bits) if index_bits else page.plain_bytes
        )
        done.size_bytes += _SHORT_BYTES
        if at + done.size_bytes > len(out):
            return number
        if leaf.max_repetition:
            at = _put_levels(part(repeated, 0, page.slots), leaf.max_repetition, out, at)
        if leaf.max_definition:
            at = _put_levels(part(defined, 0, page.slots), leaf.max_definition, out, at)
        chosen = part(rest, 0, page.values)
        if index_bits:
            out[at] = index_bits
            at = hybrid.encode(chosen, index_bits, out, at + 1)
        elif leaf.type == structs.BOOLEAN:
            hybrid.pack(chosen, signed(1), out, at)
            at += (len(chosen) + 7) // 8
        else:
            at = _put_plain(data, spans, chosen, out, at)
        bounds.measure(leaf, data, spans, chosen, marks, page)
        page.end = at
        done.slots, done.values = done.slots + page.slots, done.values + page.values
    return len(pages)


@exported
def plain_bytes(leaves: Leaves, spans: Spans, indices: Indices) -> int:
    return _plain_bytes(leaves[0], spans, indices)


@loop
def _plain_bytes(leaf: Any, spans: Spans, indices: Indices) -> int:
    size_bytes: int = leaf.width * len(indices)
    if not leaf.width:
        for position in range(len(indices)):
            size_bytes += signed(spans[indices[position]].size)
    return size_bytes


@loop
def _end_at_a_row(leaf: Any, repeated: Bytes, slots_left: int, most_rows: int, page: Any) -> None:
    """Shortens the page to whole rows, or lengthens it to one."""
    if not leaf.max_repetition:
        page.rows = page.slots = min(page.slots, most_rows)
        return
    rows = end = 0
    for slot in range(1, slots_left + 1):
        if rows and slot > page.slots:
            break
        if slot == slots_left or repeated[slot] == 0:
            rows, end = rows + 1, slot
            if rows == most_rows:
                break
    page.rows, page.slots = rows, end


@loop
def _put_levels(levels: Bytes, greatest: int, out: Bytes, at: int) -> int:
    end = hybrid.encode(levels, hybrid.bit_width(greatest), out, at + LENGTH_BYTES)
    for position in range(LENGTH_BYTES):
        out[at + position] = end - at - LENGTH_BYTES >> 8 * position
    return end


@loop
def _put_plain(data: Bytes, spans: Spans, indices: Indices, out: Bytes, at: int) -> int:
    for position in range(len(indices)):
        span = spans[indices[position]]
        start, size = signed(span.start), signed(span.size)
        # Moving a fixed length is quicker, and the next value writes over what is too much.
        if size > _SHORT_BYTES or start + _SHORT_BYTES > len(data):
            copy(out, at, data, start, size)
        elif size <= 8:
            store(out, at, load_whole(data, start))
        else:
            copy(out, at, data, start, _SHORT_BYTES)
        at += size
    return at
