"""Take Avro values from one block, without ever reading past its end.

pyiceberg's C decoder is fast, but believes every length and count, so a damaged one would crash
the interpreter. Here each is checked before that decoder acts on it. Damage raises `ValueError`.
"""

import re
from functools import cache
from typing import Any

from compaction_assets.iceberg.compat import new_decoder

_NUMBERS_AT_A_TIME, _PAIRS_AT_A_TIME = 256, 32
# A zero ends a number, so a run of numbers that begins inside the block ends inside these.
_PADDING = bytes(_NUMBERS_AT_A_TIME + 8)

# A key and a value of up to 36 bytes, the likeliest sizes first. Faster than a loop would be.
_SHORT_PAIR = rb"(?:[\x80-\xff]*+.(?:%b))" % b"|".join(
    rb"\x%02x%b" % (2 * size, b".{%d}" % size) for size in dict.fromkeys((8, 4, 16, *range(37)))
)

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
        # `read`, written out: every entry has two strings.
        size, start = self.read_int(), self.tell()
        if not 0 <= size <= self.size - start:
            raise ValueError(OVERRUN)
        self.skip(size)
        return self._block[start : start + size].decode()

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

    def skip_numbers(self, per_item: int = 2) -> None:
        """Skip an array whose items are made of this many numbers, by default a map of counts."""
        unchecked = self._unchecked
        while count := unchecked.read_int():
            # A negative count is followed by the part's size.
            left = count * per_item if count > 0 else 1 - count * per_item
            while left > _NUMBERS_AT_A_TIME and unchecked.tell() < self.size:
                left -= len(unchecked.read_ints(_NUMBERS_AT_A_TIME))
            if unchecked.tell() >= self.size:
                raise ValueError(OVERRUN)
            unchecked.read_ints(left)

    def take_bounds(self) -> bytes:
        """A map from numbers to bytes, checked but not decoded: few are ever looked at."""
        unchecked, block = self._unchecked, self._block
        start = unchecked.tell()
        # Nearly every map is short and in one part, and then a single match takes all of it.
        if start < self.size and (found := _whole_map(block[start])(block, start)):
            taken: bytes = found[0]
            unchecked.skip(len(taken))
            return taken
        while left := self.next_count():
            while left:
                count, at = min(left, _PAIRS_AT_A_TIME), self.tell()
                if found := _pairs(count)(block, at):
                    self.skip(found.end() - at)
                else:
                    for _ in range(count):
                        self.read_int()
                        self.read_bytes()
                left -= count
        if (end := self.tell()) > self.size:
            raise ValueError(OVERRUN)
        return block[start:end]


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
def _whole_map(first_byte: int) -> Any:
    count, is_negative = divmod(first_byte, 2)
    if is_negative or not 0 < first_byte < 0x80:
        return lambda *_: None
    return re.compile(rb".%b{%d}+\x00" % (_SHORT_PAIR, count), re.DOTALL).match


@cache
def _pairs(count: int) -> Any:
    return re.compile(rb"%b{%d}+" % (_SHORT_PAIR, count), re.DOTALL).match
