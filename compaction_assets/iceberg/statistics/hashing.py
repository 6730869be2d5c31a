"""Hash a column as a Theta sketch of Iceberg Java's would, so that the two can be merged.

That is MurmurHash3 over each value's bytes as bounds store them. DataSketches' Python binding takes
one value at a time, and none as bytes, so whole columns are hashed here.
"""

from typing import Any

import mmh3
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

SEED = 9001
_C1, _C2 = np.uint64(0x87C37B91114253D5), np.uint64(0x4CF5AD432745937F)
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
# Each 16 bytes take a pass of their own, so long values are quicker one by one.
_LONG_BYTES = 256


def hashes_of(column: Any) -> Hashes:
    """63 bits for each value. A sketch ignores nulls, and values with no bytes."""
    column = getattr(column, "storage", column).drop_null()
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.uint8())
    if not len(column):
        return np.empty(0, np.uint64)
    first, end = column.offset, column.offset + len(column)
    data = np.frombuffer(column.buffers()[-1] or b"", np.uint8)
    if column.type in (pa.large_string(), pa.large_binary()):
        offsets = np.frombuffer(column.buffers()[1], np.int64)[first : end + 1]
        lengths = np.diff(offsets)
        starts = (offsets[:-1] - offsets[0])[lengths > 0]
        return _of_ranges(data[offsets[0] : offsets[-1]], starts, lengths[lengths > 0])
    width = column.type.byte_width
    data = data[first * width : end * width]
    if pa.types.is_decimal(column.type):
        return _of_decimals(data.view(np.int64).reshape(-1, 2))
    if width in (1, 4, 8):
        return _of_words(data.view(f"<u{width}").astype(np.uint64), np.uint64(width))
    return _of_ranges(data, np.arange(0, len(data), width), np.full(len(column), width))


def _of_decimals(halves: NDArray[np.int64]) -> Hashes:
    """Big-endian, in the fewest bytes that keep the sign."""
    low, high = halves.T
    is_short = high == low >> 63
    top = np.where(is_short, low, high)
    lengths = 1 + np.searchsorted(_LOW_BYTES[1:8] >> 1, (top ^ (top >> 63)).view(np.uint64))
    if is_short.all():
        words = low.byteswap().view(np.uint64) >> (64 - 8 * lengths).view(np.uint64)
        return _of_words(words, lengths.view(np.uint64))
    lengths[~is_short] += 8
    data = halves.view(np.uint8)[:, ::-1].ravel()
    return _of_ranges(data, np.arange(16, len(data) + 1, 16) - lengths, lengths)


def _of_words(words: Hashes, lengths: Any) -> Hashes:
    """Values of at most 8 bytes."""
    first = _mixed(words, _C1, 31, _C2)
    first ^= SEED
    return _finished(first, np.full(len(words), SEED, np.uint64), lengths)


def _of_ranges(data: NDArray[np.uint8], starts: Any, lengths: Any) -> Hashes:
    is_long = lengths > _LONG_BYTES
    long = [
        mmh3.mmh3_x64_128_utupledigest(data[start : start + length].data, SEED)[0] >> 1
        for start, length in zip(starts[is_long], lengths[is_long], strict=True)
    ]
    starts, lengths = starts[~is_long], lengths[~is_long]
    padded = np.concatenate([data, np.zeros(16, np.uint8)])
    words: Hashes = np.ndarray(len(data) + 9, "<u8", padded, strides=1)
    first, second = np.full((2, len(starts)), SEED, np.uint64)
    for done in range(0, lengths.max(initial=0) - 15, 16):
        rows = np.flatnonzero(lengths >= done + 16)
        at, other = starts[rows] + done, second[rows]
        one = (_rotated(first[rows] ^ _mixed(words[at], _C1, 31, _C2), 27) + other) * 5 + 0x52DCE729
        other = (_rotated(other ^ _mixed(words[at + 8], _C2, 33, _C1), 31) + one) * 5 + 0x38495AB5
        first[rows], second[rows] = one, other
    at, rest = starts + (lengths & ~15), lengths & 15
    first ^= _mixed(words[at] & _LOW_BYTES[np.minimum(rest, 8)], _C1, 31, _C2)
    second ^= _mixed(words[at + 8] & _LOW_BYTES[np.maximum(rest - 8, 0)], _C2, 33, _C1)
    short = _finished(first, second, lengths.view(np.uint64))
    return np.concatenate([short, np.array(long, np.uint64)])


def _mixed(words: Hashes, before: np.uint64, bits: int, after: np.uint64) -> Hashes:
    mixed: Hashes = _rotated(words * before, bits) * after
    return mixed


def _rotated(words: Any, bits: int) -> Any:
    return (words << bits) | (words >> (64 - bits))


def _finished(first: Any, second: Any, lengths: Any) -> Hashes:
    first ^= lengths
    second ^= lengths
    first += second
    second += first
    for half in (first, second):
        for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            half ^= half >> 33
            half *= np.uint64(factor)
        half ^= half >> 33
    hashes: Hashes = (first + second) >> 1
    return hashes
