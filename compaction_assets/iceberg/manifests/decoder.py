"""Take Avro values from one block, without ever reading past its end.

pyiceberg's C decoder is fast, but believes every length and count, so a damaged one would crash
the interpreter. Here each is checked before that decoder acts on it. Damage raises `ValueError`.
"""

import re
from functools import cache
from typing import Any

from pyiceberg.avro.decoder import new_decoder

_NUMBERS_AT_A_TIME, _PAIRS_AT_A_TIME = 256, 32
# A zero ends a number, so a run of numbers that begins inside the block ends inside these.
_PADDING = bytes(_NUMBERS_AT_A_TIME + 8)

OVERRUN = "a value runs past the end of its block"


class Decoder:
    __slots__ = ("_block", "_unchecked", "read_int", "size", "skip", "tell")

    def __init__(self, block: bytes) -> None:
        self._block, self.size = block, len(block)
        unchecked: Any = new_decoder(block + _PADDING)
        self._unchecked = unchecked
        # `read_int` raises EOFError where the padding ends, and the other two read nothing.
        self.read_int, self.skip, self.tell = unchecked.read_int, unchecked.skip, unchecked.tell

    def read(self, size: int) -> bytes:
        start = self.tell()
        if not 0 <= size <= self.size - start:
            raise ValueError(OVERRUN)
        self.skip(size)
        return self._block[start : start + size]

    def read_bytes(self) -> bytes:
        return self.read(self.read_int())

    def read_utf8(self) -> str:
        return self.read(self.read_int()).decode()

    def next_count(self) -> int:
        """The items in the next part of an array or a map, or 0 at its end."""
        count: int = self.read_int()
        if count < 0:
            # A negative count is followed by the part's size.
            self.read_int()
            count = -count
        if count > self.size:
            raise ValueError(OVERRUN)
        return count

    def skip_numbers(self, per_item: int = 1) -> None:
        """Skip an array whose items are made of this many numbers."""
        while count := self.read_int():
            # A negative count is followed by the part's size.
            left = count * per_item if count > 0 else 1 - count * per_item
            while left > 0:
                if self.tell() >= self.size:
                    raise ValueError(OVERRUN)
                self._unchecked.read_ints(left if left < _NUMBERS_AT_A_TIME else _NUMBERS_AT_A_TIME)
                left -= _NUMBERS_AT_A_TIME

    def skip_counts(self) -> None:
        """Skip a map from numbers to numbers."""
        self.skip_numbers(2)

    def take_bounds(self) -> bytes:
        """A map from numbers to bytes, checked but not decoded: few are ever looked at."""
        start = self.tell()
        while left := self.next_count():
            while left:
                count, at = left if left < _PAIRS_AT_A_TIME else _PAIRS_AT_A_TIME, self.tell()
                if found := _short_pairs(count)(self._block, at):
                    self.skip(found.end() - at)
                else:
                    for _ in range(count):
                        self.read_int()
                        self.read_bytes()
                left -= count
        if (end := self.tell()) > self.size:
            raise ValueError(OVERRUN)
        return self._block[start:end]


def as_dict(pairs: Any) -> dict[int, Any]:
    """Of what `take_bounds` gave, or of decoded pairs, or of None."""
    if not isinstance(pairs, bytes):
        return dict(pairs or ())
    found: dict[int, bytes] = {}
    unchecked: Any = new_decoder(pairs)
    while count := unchecked.read_int():
        if count < 0:
            unchecked.read_int()
        unchecked.read_int_bytes_dict(abs(count), found)
    return found


@cache
def _short_pairs(count: int) -> Any:
    """Matches keys with values of up to 36 bytes, several times as fast as a loop would."""
    likeliest_first = dict.fromkeys((8, 4, 16, *range(37)))
    values = b"|".join(rb"\x%02x.{%d}" % (2 * size, size) for size in likeliest_first)
    return re.compile(rb"(?:[\x80-\xff]*+.(?:%b)){%d}+" % (values, count), re.DOTALL).match
