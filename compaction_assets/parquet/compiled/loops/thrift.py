"""Find the fields of structs in Thrift's compact protocol."""

from compaction_assets.parquet.compiled.loops.memory import (
    Bytes,
    Words,
    inlined,
    loop,
    require,
    signed,
)

MISSING = -(2**62)

_STOP, _TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST = range(10)
_STRUCT = 12
_MAX_DEPTH = 16


@inlined
def varint(data: Bytes, at: int) -> tuple[int, int]:
    """The number, and the position after it."""
    require(at >= 0)
    value = shift = 0
    while True:
        byte = signed(data[at])
        value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            return value, at
        require(shift < 64)


@inlined
def _number(data: Bytes, at: int) -> tuple[int, int]:
    zigzag, at = varint(data, at)
    return (zigzag >> 1 & 2**63 - 1) ^ -(zigzag & 1), at


@loop
def _list_header(data: Bytes, at: int) -> tuple[int, int, int]:
    require(at >= 0)
    count, kind, at = signed(data[at]) >> 4, signed(data[at]) & 15, at + 1
    if count == 15:
        count, at = varint(data, at)
    require(0 <= count <= len(data) - at)
    return count, kind, at


@loop
def structs_in(data: Bytes, at: int) -> tuple[int, int]:
    """How many structs a list holds, and where the first is."""
    count, kind, at = _list_header(data, at)
    require(kind == _STRUCT or count == 0)
    return count, at


@loop
def skip(data: Bytes, at: int, kind: int, depth: int) -> int:
    """The position after a field's value. Parquet uses no set, map or list of bytes."""
    require(depth < _MAX_DEPTH)
    if kind in (_TRUE, _FALSE):
        return at
    if kind in (_BYTE, _DOUBLE):
        return at + (1 if kind == _BYTE else 8)
    if _I16 <= kind <= _BINARY:
        length, at = varint(data, at)
        require(kind != _BINARY or 0 <= length <= len(data) - at)
        return at + length if kind == _BINARY else at
    if kind == _LIST:
        count, kind, at = _list_header(data, at)
        for _ in range(count):
            at = skip(data, at, max(kind, _BYTE), depth + 1)
        return at
    require(kind == _STRUCT)
    while data[at] != _STOP:
        header, at = signed(data[at]), at + 1
        at = skip(data, at if header >> 4 else varint(data, at)[1], header & 15, depth + 1)
    return at + 1


@loop
def end_of_list(data: Bytes, at: int) -> int:
    return skip(data, at, signed(_LIST), signed(0))


@loop
def read_struct(data: Bytes, at: int, numbers: Words, places: Words) -> int:
    """Fills in its fields by id, and returns the position after it.

    `numbers` gets the integers and booleans, and `places` where each of the other values is.
    """
    return read_fields(data, at, numbers, places, signed(0), signed(MISSING))


@loop
def read_fields(data: Bytes, at: int, numbers: Words, places: Words, field: int, until: int) -> int:
    """Like `read_struct`, but from after `field`, and it stops at the value of `until`."""
    require(at >= 0)
    for unread in range(0 if field else len(numbers)):
        numbers[unread] = places[unread] = MISSING
    while data[at] != _STOP:
        header, at = signed(data[at]), at + 1
        if header >> 4:
            field += header >> 4
        else:
            field, at = _number(data, at)
        kind, number, place = header & 15, MISSING, MISSING
        if field == until:
            require(kind in (_LIST, _STRUCT))
            return at
        if kind in (_TRUE, _FALSE):
            number = signed(kind == _TRUE)
        elif _I16 <= kind <= _I64:
            number, at = _number(data, at)
        else:
            place, at = at, skip(data, at, kind, signed(0))
        if 0 <= field < len(numbers):
            numbers[field], places[field] = number, place
    require(until == MISSING)
    return at + 1
