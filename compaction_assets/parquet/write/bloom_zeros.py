"""Make a float column's Bloom filter match both zeros if it matches either.

-0.0 equals 0.0 in a query, but they hash apart, and DataFusion looks up only the one it was given.
"""

from collections.abc import Iterator

from compaction_assets.parquet.format import compact_protocol, structs
from compaction_assets.parquet.format.chunks import Bytes

_BLOCK_BYTES = 32
# The format's multipliers, one for each word of a block.
_SALTS = (
    *(0x47B6137B, 0x44974D91, 0x8824AD5B, 0xA2B7289D),
    *(0x705495C7, 0x2DF1424B, 0x9EFC4947, 0x5C6BFB31),
)
# XXH64 of 0.0 and of -0.0.
_HASHES = {
    structs.FLOAT: (0x3AEFA6FD5CF2DEB4, 0x822E51211BF08373),
    structs.DOUBLE: (0x34C96ACDCADB1BBB, 0x3F425EACF01544E0),
}


def with_both_zeros(stored: Bytes, physical_type: int | None) -> Bytes:
    """`stored` is a filter with its header."""
    if physical_type not in _HASHES:
        return stored
    header, start = compact_protocol.decode(structs.BloomFilterHeader, bytes(stored[:64]))
    zeros = [list(_bits(h, start, header.num_bytes)) for h in _HASHES[physical_type]]
    if sum(all(stored[at] & bit for at, bit in bits) for bits in zeros) != 1:
        return stored
    changed = bytearray(stored)
    for at, bit in zeros[0] + zeros[1]:
        changed[at] |= bit
    return memoryview(changed)


def _bits(hashed: int, start: int, size_bytes: int) -> Iterator[tuple[int, int]]:
    """The offset and the mask of each bit that a value sets."""
    block = (hashed >> 32) * (size_bytes // _BLOCK_BYTES) >> 32
    for word, salt in enumerate(_SALTS):
        bit = (hashed * salt & 0xFFFFFFFF) >> 27
        yield start + block * _BLOCK_BYTES + 4 * word + bit // 8, 1 << bit % 8
