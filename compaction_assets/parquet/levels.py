"""Recognize two patterns in Parquet's run-length and bit-packing hybrid, without decoding it."""

from functools import lru_cache

import numpy as np


def run_of(value: int, count: int) -> bytes:
    """One run of a value that fits a byte."""
    header, encoded = count << 1, bytearray()
    while header >= 0x80:
        encoded.append(header & 0x7F | 0x80)
        header >>= 7
    return bytes([*encoded, header, value])


def counts_up(indices: bytes, first: int, count: int) -> bool:
    """Whether a page's dictionary indices are exactly first, first + 1, and so on."""
    if not indices or count <= 0 or first + count > 1 << min(width := indices[0], 32) or width > 32:
        return False
    # A header cannot claim more than the bytes hold, so nothing large is built for bad input.
    if width == 0 or count * width > 8 * len(indices):
        return False
    expected = _packed(first, count, width)
    position, done = 1, 0
    while done < count:
        header, position = varint(indices, position)
        if header & 1:
            values = min(8 * (header >> 1), count - done)
            wanted = expected[done * width // 8 : ((done + values) * width + 7) // 8]
            length = (header >> 1) * width
        else:
            # A run of equal values can only be the last one, alone.
            values, length = header >> 1, (width + 7) // 8
            wanted = (first + done).to_bytes(length, "little")
            if done + 1 != count:
                return False
        if not values or indices[position : position + len(wanted)] != wanted:
            return False
        position, done = position + length, done + values
    return done == count


@lru_cache(maxsize=16)
def _packed(first: int, count: int, width: int) -> bytes:
    numbers = np.arange(first, first + count, dtype="<u4").view(np.uint8).reshape(count, 4)
    bits = np.unpackbits(numbers, axis=1, count=width, bitorder="little")
    return np.packbits(bits, bitorder="little").tobytes()


def varint(data: bytes, position: int) -> tuple[int, int]:
    """The number, and the position after it. One that is cut off or too long is 0."""
    value = 0
    for shift, byte in enumerate(data[position : position + 5]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value, position + shift + 1
    return 0, len(data)
