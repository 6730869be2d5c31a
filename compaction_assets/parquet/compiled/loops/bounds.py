"""Find a page's least and greatest value in the order of its type, and count its NaNs."""

from typing import Any

from compaction_assets.parquet.compiled.loops.decoding import mark_used
from compaction_assets.parquet.compiled.loops.memory import (
    Bytes,
    Indices,
    Spans,
    inlined,
    load,
    load_first,
    loop,
    part,
    signed,
    swap_bytes,
)
from compaction_assets.parquet.compiled.records import (
    BYTEWISE,
    FLOATING,
    LENGTH_BYTES,
    SIGNED,
    SIGNED_BYTEWISE,
)

_SIGN, _MAGNITUDE = -(2**63), 2**63 - 1
_FLOAT_INFINITY, _DOUBLE_INFINITY = 0x7F80 << 48, 0x7FF0 << 48


@loop
def measure(
    leaf: Any, data: Bytes, spans: Spans, indices: Indices, marks: Indices, page: Any
) -> None:
    """`marks` is scratch space, as long as the longest page of a small dictionary needs."""
    if len(spans) <= min(len(indices), len(marks)):
        # Each entry is then compared once, however often it is used.
        used, count = part(marks, 0, len(spans)), 0
        mark_used(indices, signed(0), used)
        for entry in range(len(used)):
            is_used, used[count] = used[entry], entry
            count += is_used != 0
        _find_extremes(leaf, data, spans, part(used, 0, count), page)
        if not page.nans:
            return
    _find_extremes(leaf, data, spans, indices, page)


@loop
def _find_extremes(leaf: Any, data: Bytes, spans: Spans, indices: Indices, page: Any) -> None:
    # One copy of the loop for each order, in which the others' steps are gone.
    if leaf.order == SIGNED:
        _scan(signed(SIGNED), leaf.width, data, spans, indices, page)
    elif leaf.order == BYTEWISE:
        _scan(signed(BYTEWISE), leaf.width, data, spans, indices, page)
    else:
        _scan(leaf.order, leaf.width, data, spans, indices, page)


@inlined
def _scan(order: int, width: int, data: Bytes, spans: Spans, indices: Indices, page: Any) -> None:
    skipped = 0 if width else LENGTH_BYTES
    is_bytewise = order in (BYTEWISE, SIGNED_BYTEWISE)
    infinity = _FLOAT_INFINITY if width == 4 else _DOUBLE_INFINITY
    least, greatest, nans = _MAGNITUDE, _SIGN, 0
    lower = upper = (signed(-1), signed(-1))
    for position in range(len(indices)):
        span = spans[indices[position]]
        value = signed(span.start) + skipped, signed(span.start) + signed(span.size)
        # The first eight bytes, as a signed number in the type's order.
        if is_bytewise:
            key = swap_bytes(load_first(data, value[0], value[1] - value[0]))
        else:
            key = load(data, value[0]) << 64 - 8 * width
        if order == FLOATING:
            if key & _MAGNITUDE > infinity:
                nans += 1
                continue
            key ^= key >> 63 & _MAGNITUDE
        elif order not in (SIGNED, SIGNED_BYTEWISE):
            key ^= _SIGN
        if key <= least and (
            key < least or lower[0] < 0 or (is_bytewise and _is_before(data, value, lower))
        ):
            least, lower = key, value
        if key >= greatest and (
            key > greatest or upper[0] < 0 or (is_bytewise and _is_before(data, upper, value))
        ):
            greatest, upper = key, value
    page.nans = nans
    page.lower_start, page.lower_end = lower
    page.upper_start, page.upper_end = upper


@inlined
def _is_before(data: Bytes, first: tuple[int, int], second: tuple[int, int]) -> bool:
    """For two values whose first eight bytes, padded with zeros, are equal."""
    first_size, second_size = first[1] - first[0], second[1] - second[0]
    for done in range(8, min(first_size, second_size), 8):
        ours = swap_bytes(load_first(data, first[0] + done, first_size - done))
        theirs = swap_bytes(load_first(data, second[0] + done, second_size - done))
        if ours != theirs:
            return bool(ours ^ _SIGN < theirs ^ _SIGN)
    return first_size < second_size
