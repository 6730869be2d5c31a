"""Recognize and join runs of Parquet's run-length and bit-packing hybrid, without decoding it."""

from functools import lru_cache

import numpy as np


def run_of(value: int, count: int) -> bytes:
    """One run of a value that fits a byte."""
    return _varint_bytes(count << 1) + bytes([value])


def without_padding(levels: bytes, count: int, greatest: int) -> bytes | None:
    """Exactly `count` levels, so that others can follow them. None if there are fewer."""
    width, position = greatest.bit_length(), 0
    while True:
        header, body = varint(levels, position)
        values, size = (
            (8 * (header >> 1), (header >> 1) * width) if header & 1 else (header >> 1, 1)
        )
        if not values or body + size > len(levels):
            return None
        if values >= count:
            break
        position, count = body + size, count - values
    if not header & 1:
        return levels[:position] + run_of(levels[body], count)
    groups, rest = divmod(count, 8)
    end = body + groups * width
    whole = _varint_bytes(groups << 1 | 1) + levels[body:end] if groups else b""
    last = int.from_bytes(levels[end : end + width], "little")
    singles = (run_of(last >> n * width & (1 << width) - 1, 1) for n in range(rest))
    return b"".join([levels[:position], whole, *singles])


def count_zeros(levels: bytes, count: int, greatest: int) -> int:
    """Among the first `count` levels. Of repetition levels, these begin the rows."""
    width, position, zeros = greatest.bit_length(), 0, 0
    packed: list[bytes] = []
    while count > 0 and position < len(levels):
        header, body = varint(levels, position)
        if header & 1:
            position, count = body + (header >> 1) * width, count - 8 * (header >> 1)
            packed.append(levels[body:position])
        else:
            values, position = min(header >> 1, count), body + 1
            zeros, count = zeros + values * (levels[body:position] == b"\0"), count - values
    bits = np.unpackbits(np.frombuffer(b"".join(packed), np.uint8), bitorder="little")
    # The last run is padded.
    rows = bits[: max(len(bits) // width + min(count, 0), 0) * width].reshape(-1, width)
    return zeros + len(rows) - int(np.count_nonzero(rows.any(axis=1)))


def counts_up(indices: bytes, first: int, count: int) -> bool:
    """Whether a page's dictionary indices are exactly first, first + 1, and so on."""
    if not indices or count <= 0 or first + count > 1 << min(width := indices[0], 32) or width > 32:
        return False
    # A header cannot claim more than the bytes hold, so nothing large is built for bad input.
    if width == 0 or count * width > 8 * len(indices):
        return False
    # Pages of many lengths share one of these.
    expected = _packed(first, 1 << count.bit_length(), width)
    position, done = 1, 0
    while done < count:
        header, position = varint(indices, position)
        if header & 1:
            values = min(8 * (header >> 1), count - done)
            wanted = expected[done * width // 8 : ((done + values) * width + 7) // 8]
            if spare_bits := -(values * width) % 8:
                wanted = wanted[:-1] + bytes([wanted[-1] & 0xFF >> spare_bits])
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


def _varint_bytes(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def varint(data: bytes, position: int) -> tuple[int, int]:
    """The number, and the position after it. One that is cut off or too long is 0."""
    value = 0
    for shift, byte in enumerate(data[position : position + 5]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value, position + shift + 1
    return 0, len(data)
