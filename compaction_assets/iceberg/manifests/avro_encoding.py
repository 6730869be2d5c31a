"""Encode Avro values, which must be physical already: days for a date, bytes for a decimal.

It covers the types in the manifests and lists that we write. A value that does not fit its type
raises, since it would make the whole file unreadable.
"""

import struct
from collections.abc import Callable
from typing import Any

Encoder = Callable[[Any], bytes]

_ONE_BYTE = [bytes([byte]) for byte in range(0x80)]


def long_bytes(value: int) -> bytes:
    zigzag = (value << 1) ^ (value >> 63)
    if zigzag < 0x80:
        return _ONE_BYTE[zigzag]
    encoded = bytearray()
    while zigzag > 0x7F:
        encoded.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    encoded.append(zigzag)
    return bytes(encoded)


def optional_long_bytes(value: int | None) -> bytes:
    return b"\x00" if value is None else b"\x02" + long_bytes(value)


def encoder_for(schema: Any) -> Encoder:
    """A record is a dict, whose absent fields are null. A union must be null and one type."""
    match schema:
        case ["null", other]:
            encode = encoder_for(other)
            return lambda value: b"\x00" if value is None else b"\x02" + encode(value)
        case {"type": "record", "fields": fields}:
            parts = [(field["name"], encoder_for(field["type"])) for field in fields]
            return lambda record: b"".join([part(record.get(name)) for name, part in parts])
        case {"type": "array", "items": items}:
            return _array(encoder_for(items))
        case {"type": "fixed", "size": size}:
            return _fixed(size)
        case {"type": kind}:
            return encoder_for(kind)
    return _PRIMITIVES[schema]


def _array(encode_item: Encoder) -> Encoder:
    def encode(items: Any) -> bytes:
        block = [long_bytes(len(items)), *map(encode_item, items)] if len(items) else []
        return b"".join(block) + b"\x00"

    return encode


def _fixed(size: int) -> Encoder:
    def encode(value: bytes) -> bytes:
        if len(value) != size:
            raise ValueError(f"{value!r} is not {size} bytes long")
        return value

    return encode


def _integer(bits: int) -> Encoder:
    limit = 2 ** (bits - 1)

    def encode(value: int) -> bytes:
        if not -limit <= value < limit:
            raise ValueError(f"{value} does not fit in {bits} bits")
        return long_bytes(value)

    return encode


def _sized(value: bytes) -> bytes:
    return long_bytes(len(value)) + value


_PRIMITIVES: dict[str, Encoder] = {
    "boolean": {False: b"\x00", True: b"\x01"}.__getitem__,
    "int": _integer(32),
    "long": _integer(64),
    "float": struct.Struct("<f").pack,
    "double": struct.Struct("<d").pack,
    "bytes": _sized,
    "string": lambda text: _sized(text.encode()),
}
