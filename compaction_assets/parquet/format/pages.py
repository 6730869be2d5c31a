"""Walk the pages of a column chunk. Bad bytes raise `ValueError`."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from compaction_assets.parquet.format import compact_protocol, levels, structs
from compaction_assets.parquet.format.structs import PageHeader

_MAX_HEADER_BYTES = 2**24
_ARROW_CODECS = {"lz4": "lz4_raw"}


@dataclass(frozen=True, slots=True)
class Page:
    header: PageHeader
    header_bytes: int
    data: memoryview
    """The header's bytes, then the body's."""

    @property
    def body(self) -> memoryview:
        return self.data[self.header_bytes :]


def read_header(data: memoryview, guess_bytes: int = 256) -> tuple[PageHeader, int]:
    try:
        header, length = compact_protocol.decode(PageHeader, bytes(data[:guess_bytes]))
    except ValueError:
        if guess_bytes >= min(len(data), _MAX_HEADER_BYTES):
            raise
        # Statistics can make a header long.
        return read_header(data, 16 * guess_bytes)
    if header.compressed_page_size < 0 or header.uncompressed_page_size < 0:
        raise ValueError("a page has a negative size")
    return header, length


def pages_in(chunk: memoryview) -> Iterator[Page]:
    while chunk:
        header, length = read_header(chunk)
        end = length + header.compressed_page_size
        if end > len(chunk):
            raise ValueError("a page runs past the end of its column chunk")
        yield Page(header, length, chunk[:end])
        chunk = chunk[end:]


def check_counts(chunk: memoryview, values: int) -> None:
    """pyarrow believes a page that claims too many values, and shifts all later ones."""
    found = 0
    for page in pages_in(chunk):
        if counted := page.header.data_page_header or page.header.data_page_header_v2:
            found += counted.num_values
        if found >= values:
            break
    if found != values:
        raise ValueError(
            f"the pages of a column hold {found:,} values where {values:,} are recorded"
        )


def level_bytes(header: PageHeader) -> int:
    """What a version 2 page keeps before its compressed values."""
    second = header.data_page_header_v2
    if second is None:
        return 0
    return second.repetition_levels_byte_length + second.definition_levels_byte_length


def fits_codec(page: Page, codec: int) -> bool:
    """Whether the body begins where, and as, its header and the codec say."""
    skipped, second = level_bytes(page.header), page.header.data_page_header_v2
    body, size = page.body[skipped:], page.header.uncompressed_page_size - skipped
    if size < 0:
        return False
    match "none" if second and second.is_compressed is False else structs.CODECS[codec]:
        case "none":
            return len(body) == size
        case "zstd":
            return bytes(body[:4]) == b"\x28\xb5\x2f\xfd"
        case "gzip":
            return bytes(body[:3]) == b"\x1f\x8b\x08"
        case "snappy":
            return levels.varint(bytes(body[:5]), 0)[0] == size
    # The others have no signature. Decompressing costs a fraction of compressing.
    try:
        decompress(body, size, codec)
    except OSError:
        return False
    return True


def decompress(body: memoryview, size_bytes: int, codec: int) -> memoryview:
    name = structs.CODECS[codec]
    if name == "none":
        return body
    return memoryview(pa.decompress(body, size_bytes, _ARROW_CODECS.get(name, name))).cast("B")
