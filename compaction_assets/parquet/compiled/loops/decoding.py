"""Turn the pages of one leaf into levels, and an index for each value. No value is moved."""

from typing import Any

import numpy as np

from compaction_assets.parquet.compiled.loops import hybrid, nesting
from compaction_assets.parquet.compiled.loops.memory import (
    Bytes,
    Chunks,
    Counts,
    Indices,
    Leaves,
    Pages,
    Spans,
    bytes_at,
    copy,
    exported,
    inlined,
    load,
    loop,
    part,
    require,
    signed,
)
from compaction_assets.parquet.compiled.loops.scanning import holds_entries
from compaction_assets.parquet.compiled.records import LENGTH_BYTES
from compaction_assets.parquet.format import structs

# fastparquet ends its pages with these. Any more means that values have been shifted or lost.
_MAX_PADDING_BYTES = 8
_ENTRIES_AT_ONCE = 128


@exported
def gather_bodies(chunks: Chunks, pages: Pages, packed: Bytes, loose: Bytes) -> int:
    """Lays the compressed parts of the pages end to end, and likewise the other parts."""
    packed_at = loose_at = 0
    for number in range(len(chunks)):
        own = part(pages, chunks[number].first_page, chunks[number].page_count)
        for position in range(len(own)):
            page = own[position]
            level_bytes = page.repetition_bytes + page.definition_bytes
            body = bytes_at(page.address, level_bytes + page.stored_bytes)
            loose_bytes = level_bytes if page.is_packed else len(body)
            copy(loose, loose_at, body, 0, loose_bytes)
            copy(packed, packed_at, body, loose_bytes, len(body) - loose_bytes)
            packed_at, loose_at = packed_at + len(body) - loose_bytes, loose_at + loose_bytes
    return packed_at


@exported
def decode_chunks(
    chunks: Chunks,
    pages: Pages,
    leaves: Leaves,
    data: Bytes,
    loose: Bytes,
    kept: Bytes,
    repetitions: Bytes,
    definitions: Bytes,
    indices: Indices,
    spans: Spans,
    marks: Indices,
    counts: Counts,
) -> int:
    """`data` is what `gather_bodies` packed, decompressed, and then `loose` if that has entries.

    `kept` has a flag for each row, unless no row is deleted. `marks` gets one for each entry, which
    says whether a row that is kept uses it. `counts` starts at zero.
    """
    leaf, total, unpacked_at, loose_at = leaves[0], counts[0], 0, 0
    for number in range(len(chunks)):
        chunk = chunks[number]
        # Levels that the leaf does not have are empty, and stay so.
        repeated = repetitions[total.slots : total.slots + chunk.slots]
        defined = definitions[total.slots : total.slots + chunk.slots]
        own = part(pages, chunk.first_page, chunk.page_count)
        chosen = part(indices, total.values, chunk.slots)
        first_entry, entries, slots, values = total.entries, 0, 0, 0
        for position in range(len(own)):
            page = own[position]
            levels = part(loose, loose_at, page.repetition_bytes + page.definition_bytes)
            loose_at += len(levels)
            source = data
            if page.is_packed:
                at, unpacked_at = unpacked_at, unpacked_at + page.size_bytes
            else:
                at, loose_at = loose_at, loose_at + page.size_bytes
                if holds_entries(page) and page.size_bytes:
                    at += len(data) - len(loose)
                else:
                    source = loose
            bounded = part(source, 0, at + page.size_bytes)
            if page.type == structs.DICTIONARY_PAGE:
                entries = page.slots
                _find_values(bounded, at, leaf.width, part(spans, first_entry, entries))
                total.entries += entries
                continue
            at, present = _decode_levels(page, leaf, levels, bounded, at, repeated, defined, slots)
            out = part(chosen, values, present)
            slots, values = slots + page.slots, values + present
            require(page.type == structs.DATA_PAGE or _agrees(page, leaf, present))
            if not present:
                continue
            if leaf.type == structs.BOOLEAN:
                _decode_booleans(page, bounded, at, out)
            elif page.encoding == structs.PLAIN:
                _find_values(bounded, at, leaf.width, part(spans, total.entries, present))
                _count_up(out, total.entries)
                total.entries += present
            else:
                _decode_indices(bounded, at, first_entry, entries, out)
        if leaf.max_repetition:
            nesting.check(leaf, repeated, defined, chunk)
        rows = chunk.rows
        if len(kept):
            flags = part(kept, chunk.first_row, chunk.rows)
            rows -= count_equal(flags, signed(0))
            if rows < chunk.rows:
                slots, values = _drop_rows(flags, leaf, slots, repeated, defined, chosen)
        if leaf.type != structs.BOOLEAN:
            own_marks = part(marks, first_entry, total.entries - first_entry)
            mark_used(part(chosen, 0, values), first_entry, own_marks)
        total.slots, total.values = total.slots + slots, total.values + values
        total.rows += rows
    return 0


@exported
def is_ascii(data: Bytes, spans: Spans) -> int:
    """For entries that come after their lengths."""
    for first in range(0, len(spans), _ENTRIES_AT_ONCE):
        some = part(spans, first, min(_ENTRIES_AT_ONCE, len(spans) - first))
        start, end, size = len(data), 0, 0
        for entry in range(len(some)):
            at, length = signed(some[entry].start), signed(some[entry].size)
            start, end, size = min(start, at), max(end, at + length), size + length
        # Short entries have lengths that pass for ASCII too, so a run of them is one quick sweep.
        if end - start <= size and _greatest(part(data, start, end - start)) < 0x80:
            continue
        for entry in range(len(some)):
            at, length = signed(some[entry].start), signed(some[entry].size)
            text = part(data, at + LENGTH_BYTES, length - LENGTH_BYTES)
            if len(text) and _greatest(text) >= 0x80:
                return 0
    return 1


@loop
def count_equal(levels: Bytes, level: int) -> int:
    count = 0
    for position in range(len(levels)):
        count += levels[position] == level & 0xFF
    return count


@loop
def mark_used(indices: Indices, first_entry: int, marks: Indices) -> None:
    for entry in range(len(marks)):
        marks[entry] = 0
    # A few labels have all been seen long before the last index.
    step, first = 64 + 16 * len(marks), np.uint64(first_entry)
    for start in range(0, len(indices), step):
        some = part(indices, start, min(step, len(indices) - start))
        for position in range(len(some)):
            marks[some[position] - first] = 1
        count = 0
        for entry in range(len(marks)):
            count += marks[entry] != 0
        if count == len(marks):
            return


@inlined
def _greatest(numbers: Any) -> Any:
    greatest = numbers[0]
    for position in range(len(numbers)):
        greatest = max(greatest, numbers[position])
    return greatest


@loop
def _decode_levels(
    page: Any,
    leaf: Any,
    outside: Bytes,
    data: Bytes,
    at: int,
    repeated: Bytes,
    defined: Bytes,
    first_slot: int,
) -> tuple[int, int]:
    """Returns where the page's values start, and how many there are."""
    for is_repetition in (True, False):
        greatest = leaf.max_repetition if is_repetition else leaf.max_definition
        if not greatest:
            continue
        if page.type == structs.DATA_PAGE:
            stored = part(data, at + LENGTH_BYTES, load(data, at) & 0xFFFFFFFF)
            at += LENGTH_BYTES + len(stored)
        elif is_repetition:
            stored = part(outside, 0, page.repetition_bytes)
        else:
            stored = part(outside, page.repetition_bytes, page.definition_bytes)
        levels = part(repeated if is_repetition else defined, first_slot, page.slots)
        hybrid.decode(stored, hybrid.bit_width(greatest), levels)
        require(not page.slots or _greatest(levels) <= greatest)
    if not leaf.max_definition:
        return at, page.slots
    return at, count_equal(part(defined, first_slot, page.slots), leaf.max_definition)


@inlined
def _agrees(page: Any, leaf: Any, present: int) -> bool:
    """With a version 2 header's count of nulls. In lists, writers differ on what a null is."""
    return bool(leaf.max_repetition or page.nulls == page.slots - present)


@loop
def _find_values(data: Bytes, at: int, width: int, spans: Spans) -> None:
    for position in range(len(spans)):
        size = width or LENGTH_BYTES + (load(data, at) & 0xFFFFFFFF)
        spans[position].start, spans[position].size = at, size
        at += size
    require(0 <= len(data) - at <= _MAX_PADDING_BYTES)


@loop
def _count_up(out: Indices, first: int) -> None:
    for position in range(len(out)):
        out[position] = first + position


@loop
def _decode_indices(data: Bytes, at: int, first_entry: int, entries: int, out: Indices) -> None:
    hybrid.decode(part(data, at + 1, len(data) - at - 1), signed(data[at]), out)
    require(_greatest(out) < entries)
    for position in range(len(out)):
        out[position] += first_entry


@loop
def _decode_booleans(page: Any, data: Bytes, at: int, out: Indices) -> None:
    if page.encoding == structs.PLAIN:
        hybrid.unpack(part(data, at, len(data) - at), signed(1), out)
    else:
        hybrid.decode(part(data, at + LENGTH_BYTES, load(data, at) & 0xFFFFFFFF), signed(1), out)


@loop
def _drop_rows(
    kept: Bytes, leaf: Any, slots: int, repeated: Bytes, defined: Bytes, indices: Indices
) -> tuple[int, int]:
    """Closes the gaps in place, and returns the slots and the values that are left."""
    row, value, slots_left, values_left = -1, 0, 0, 0
    max_repetition, max_definition = leaf.max_repetition, leaf.max_definition
    for slot in range(slots):
        row += not max_repetition or repeated[slot] == 0
        is_present = not max_definition or defined[slot] == max_definition
        if max_repetition:
            repeated[slots_left] = repeated[slot]
        if max_definition:
            defined[slots_left] = defined[slot]
        # Written whether it is kept or not, which is quicker than a branch on scattered deletes.
        indices[values_left] = indices[value]
        slots_left += kept[row] != 0
        values_left += is_present & (kept[row] != 0)
        value += is_present
    return slots_left, values_left
