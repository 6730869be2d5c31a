"""Parquet's hybrid of run lengths and bit packing, which holds levels and dictionary indices."""

from typing import Any

from compaction_assets.parquet.compiled.loops.memory import (
    Bytes,
    inlined,
    load,
    load_first,
    load_whole,
    loop,
    part,
    require,
    signed,
    store,
)
from compaction_assets.parquet.compiled.loops.thrift import varint

# So that a run's header takes one byte, and can be filled in afterwards.
_MAX_GROUPS = 63


@inlined
def bit_width(greatest: int) -> int:
    width = 0
    while greatest >> width:
        width += 1
    return width


@loop
def decode(data: Bytes, width: int, out: Any) -> None:
    """Fills all of `out`."""
    require(width <= 32)
    at = done = 0
    while done < len(out):
        header, at = varint(data, at)
        require(1 < header < 2**32)
        if header & 1:
            run = part(out, done, min(8 * (header >> 1), len(out) - done))
            # Some writers leave out the last group's padding, but none a whole group.
            require(not width or ((header >> 1) - 1) * width < len(data) - at)
            unpack(part(data, at, len(data) - at), width, run)
            at += (header >> 1) * width
        else:
            run = part(out, done, min(header >> 1, len(out) - done))
            value = load_first(data, at, (width + 7) // 8)
            at += (width + 7) // 8
            require(at <= len(data) and value >> width == 0)
            for position in range(len(run)):
                run[position] = value
        done += len(run)


@loop
def unpack(data: Bytes, width: int, out: Any) -> None:
    require(len(out) * width <= 8 * len(data))
    mask, at, done = (1 << width) - 1, 0, 0
    # Four values fit a word, even where they start in the middle of a byte.
    while width <= 16 and done + 8 <= len(out) and at + 16 <= len(data):
        low, high = load_whole(data, at), load_whole(data, at + width // 2) >> 4 * (width & 1)
        group = part(out, done, 8)
        for position in range(4):
            group[position] = low >> position * width & mask
            group[position + 4] = high >> position * width & mask
        at, done = at + width, done + 8
    rest, bit = part(out, done, len(out) - done), 8 * at
    for position in range(len(rest)):
        rest[position] = load(data, bit >> 3) >> (bit & 7) & mask
        bit += width


@inlined
def most_bytes(count: int, width: int) -> int:
    """What `encode` may write, with the words that it stores past its end."""
    return (count // 8 + 1) * (width + 2) + 24


@loop
def encode(values: Any, width: int, out: Bytes, at: int) -> int:
    """Returns the position after them."""
    # A run costs two headers, which a short one of narrow values does not earn.
    least_run = max(8, 32 // width)
    done = groups = header_at = 0
    while done < len(values):
        count = _run_length(values, done)
        if count >= least_run:
            at, groups = put_run(out, at, signed(values[done]), count, width), 0
            done += count
            continue
        if groups in (0, _MAX_GROUPS):
            header_at, at, groups = at, at + 1, 0
        if width <= 16 and done + 8 <= len(values):
            _pack_eight(part(values, done, 8), width, out, at)
        else:
            for padding in range(0, width, 8):
                store(out, at + padding, 0)
            pack(part(values, done, min(8, len(values) - done)), width, out, at)
        at, done, groups = at + width, done + 8, groups + 1
        out[header_at] = groups << 1 | 1
    return at


@loop
def put_run(out: Bytes, at: int, value: int, count: int, width: int) -> int:
    header = count << 1
    while header >= 0x80:
        out[at] = header & 0x7F | 0x80
        header, at = header >> 7, at + 1
    out[at] = header
    store(out, at + 1, value)
    return at + 1 + (width + 7) // 8


@inlined
def pack(values: Any, width: int, out: Bytes, at: int) -> None:
    word = bits = 0
    for position in range(len(values)):
        word, bits = word | signed(values[position]) << bits, bits + width
        store(out, at, word)
        word, at, bits = word >> (bits & ~7), at + (bits >> 3), bits & 7


@inlined
def _pack_eight(group: Any, width: int, out: Bytes, at: int) -> None:
    low = high = 0
    for position in range(4):
        low |= signed(group[position]) << position * width
        high |= signed(group[position + 4]) << position * width
    store(out, at, low)
    store(out, at + width // 2, high << 4 | low >> 4 * (width - 1) if width & 1 else high)


@inlined
def _run_length(values: Any, start: int) -> int:
    """How many equal the value at `start`, or 0 if fewer than eight do."""
    first, end = values[start], start
    while end + 8 <= len(values):
        group, differs = part(values, end, 8), False
        for position in range(8):
            differs |= group[position] != first
        if differs:
            break
        end += 8
    while start < end < len(values) and values[end] == first:
        end += 1
    return end - start
