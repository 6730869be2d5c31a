"""Walk the pages of a column chunk. Bad bytes raise `ValueError`."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from compaction_assets.parquet import compact_protocol, structs
from compaction_assets.parquet.structs import PageHeader

_USUAL_HEADER_BYTES, _MAX_HEADER_BYTES = 1024, 2**24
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


def read_header(data: memoryview) -> tuple[PageHeader, int]:
    try:
        header, length = compact_protocol.decode(PageHeader, bytes(data[:_USUAL_HEADER_BYTES]))
    except ValueError:
        # Statistics can make a header long.
        header, length = compact_protocol.decode(PageHeader, bytes(data[:_MAX_HEADER_BYTES]))
    sizes = header.compressed_page_size, header.uncompressed_page_size
    if header.type is None or None in sizes or min(sizes) < 0:
        raise ValueError("a page header lacks its type or its sizes")
    return header, length


def pages_in(chunk: memoryview) -> Iterator[Page]:
    while chunk:
        header, length = read_header(chunk)
        end = length + header.compressed_page_size
        if end > len(chunk):
            raise ValueError("a page runs past the end of its column chunk")
        yield Page(header, length, chunk[:end])
        chunk = chunk[end:]


def decompress(body: memoryview, size_bytes: int, codec: int) -> memoryview:
    name = structs.CODECS[codec]
    if name == "none":
        return body
    return memoryview(pa.decompress(body, size_bytes, _ARROW_CODECS.get(name, name))).cast("B")
