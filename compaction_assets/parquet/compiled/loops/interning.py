"""Put the entries of many dictionaries into one. Entries are compared as bytes.

The hash table is open-addressed. A word holds half of a hash above the entry's number plus one.
"""

from typing import Any

from compaction_assets.parquet.compiled.loops.memory import (
    Bytes,
    Counts,
    Indices,
    Spans,
    Words,
    copy,
    exported,
    inlined,
    load_first,
    prefetch,
    scratch,
    signed,
)

_AHEAD = 32
_LOW_HALF = 2**32 - 1
_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64


@exported
def intern(
    data: Bytes,
    spans: Spans,
    numbers: Indices,
    start: int,
    width: int,
    table: Words,
    known_data: Bytes,
    known: Spans,
    counts: Counts,
) -> int:
    """Replaces the mark of each used entry with its number in the dictionary, from `start` on.

    Returns the entry for which the dictionary has no room, or else the number of entries.
    """
    # A copy of the loop for each usual width, whose entries are then plain words.
    if width == 4:
        return _intern(data, spans, numbers, start, signed(4), table, known_data, known, counts[0])
    if width == 8:
        return _intern(data, spans, numbers, start, signed(8), table, known_data, known, counts[0])
    return _intern(data, spans, numbers, start, width, table, known_data, known, counts[0])


@inlined
def _intern(
    data: Bytes,
    spans: Spans,
    numbers: Indices,
    start: int,
    width: int,
    table: Words,
    known_data: Bytes,
    known: Spans,
    total: Any,
) -> int:
    tags = scratch(_AHEAD)
    for entry in range(start, len(spans)):
        if (entry - start) % _AHEAD == 0:
            # The table may be far from the processor, so several of its words are sent for at once.
            for ahead in range(min(_AHEAD, len(spans) - entry)):
                span = spans[entry + ahead]
                tags[ahead] = _hash(data, signed(span.start), width or signed(span.size))
                prefetch(table, _home(tags[ahead], table))
        if not numbers[entry]:
            continue
        at, size = signed(spans[entry].start), width or signed(spans[entry].size)
        tag = tags[(entry - start) % _AHEAD]
        slot = _home(tag, table)
        while table[slot]:
            if table[slot] & ~_LOW_HALF == tag:
                other = (table[slot] & _LOW_HALF) - 1
                other_at = other * width if width else signed(known[other].start)
                if (width or known[other].size == size) and _same(
                    data, at, known_data, other_at, size
                ):
                    break
            slot = slot + 1 & len(table) - 1
        if not table[slot]:
            if total.entries == len(known) or total.size_bytes + size > len(known_data):
                return entry
            copy(known_data, total.size_bytes, data, at, size)
            known[total.entries].start, known[total.entries].size = total.size_bytes, size
            total.entries, total.size_bytes = total.entries + 1, total.size_bytes + size
            table[slot] = tag | total.entries
        numbers[entry] = (table[slot] & _LOW_HALF) - 1
    return len(spans)


@exported
def rehash(old: Words, table: Words) -> int:
    for position in range(len(old)):
        if old[position]:
            slot = _home(old[position], table)
            while table[slot]:
                slot = slot + 1 & len(table) - 1
            table[slot] = old[position]
    return 0


@exported
def renumber(indices: Indices, numbers: Indices, out: Indices) -> int:
    for position in range(len(indices)):
        out[position] = numbers[indices[position]]
    return 0


@inlined
def _hash(data: Bytes, at: int, size: int) -> int:
    mixed = size
    for done in range(0, size, 8):
        mixed = (mixed ^ load_first(data, at + done, size - done)) * _MULTIPLIER
        # A product carries only upwards, and round floats differ in their top bits alone.
        mixed ^= mixed >> 32 & _LOW_HALF
    return mixed * _MULTIPLIER & ~_LOW_HALF


@inlined
def _home(word: int, table: Words) -> int:
    return word >> 32 & len(table) - 1


@inlined
def _same(first: Bytes, first_at: int, second: Bytes, second_at: int, size: int) -> bool:
    for done in range(0, size, 8):
        ours = load_first(first, first_at + done, size - done)
        if ours != load_first(second, second_at + done, size - done):
            return False
    return True
