"""Where in a row group its decoded bytes lie, so that a batch ends before a run of large rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from compaction_assets.parquet.format import levels, pages, structs
from compaction_assets.parquet.format.leaves import LeafColumn
from compaction_assets.parquet.format.structs import ColumnMetaData, PageHeader
from compaction_assets.parquet.read.input_file import InputFile
from compaction_assets.parquet.read.sizes import headers_of

_RLE = 3
_LENGTH_BYTES = 4


class SizeProfile:
    """Exact at the ends of pages, and taken to be even within a page."""

    def __init__(
        self, file: InputFile, chunks: Sequence[tuple[LeafColumn, ColumnMetaData, int]], rows: int
    ) -> None:
        """Each chunk comes with the bytes that it decodes to."""
        curves = [_curve(file, *chunk, rows) for chunk in chunks]
        self._rows = np.unique(np.concatenate([[0, rows], *(ends for ends, _ in curves)]))
        self._bytes = sum((np.interp(self._rows, *curve) for curve in curves), self._rows * 1e-3)

    def rows_within(self, start: int, most_bytes: int) -> int:
        end_bytes = np.interp(start, self._rows, self._bytes) + most_bytes
        return max(1, round(float(np.interp(end_bytes, self._bytes, self._rows))) - start)


def _curve(
    file: InputFile, leaf: LeafColumn, meta: ColumnMetaData, decoded_bytes: int, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the decoded bytes up to the end of each page."""
    counts = np.array([(0, 0, 0), *_pages(file, leaf, meta, rows)], float)
    begun, values, plain_bytes = counts.cumsum(axis=0).T
    # What plain pages do not account for comes from a dictionary, or is structure.
    rest = max(decoded_bytes - plain_bytes[-1], 0) * values / max(values[-1], 1)
    # A row can go on through pages in which none begins.
    is_last = np.append(np.diff(begun) > 0, True)
    return begun[is_last], (plain_bytes + rest)[is_last]


def _pages(
    file: InputFile, leaf: LeafColumn, meta: ColumnMetaData, rows: int
) -> Iterator[tuple[float, int, int]]:
    """For each data page, the rows that begin in it, its values, and its bytes if it is plain."""
    for header, body_start in headers_of(file, meta):
        if page := header.data_page_header or header.data_page_header_v2:
            begun: float | None = page.num_values
            if leaf.is_repeated:
                begun = _rows_begun(file, leaf, meta.codec, header, body_start)
            is_plain = page.encoding not in structs.DICTIONARY_ENCODINGS
            yield (
                rows * page.num_values / meta.num_values if begun is None else begun,
                page.num_values,
                header.uncompressed_page_size * is_plain,
            )


def _rows_begun(
    file: InputFile, leaf: LeafColumn, codec: int, header: PageHeader, body_start: int
) -> int | None:
    if header.data_page_header_v2:
        return header.data_page_header_v2.num_rows
    page = header.data_page_header
    if not page or page.repetition_level_encoding != _RLE or codec not in structs.CODECS:
        return None
    stored = file.read(body_start, body_start + header.compressed_page_size)
    body = pages.decompress(stored, header.uncompressed_page_size, codec)
    length = int.from_bytes(body[:_LENGTH_BYTES], "little")
    greatest = leaf.repetitions.count(structs.REPEATED)
    return levels.count_zeros(bytes(body[_LENGTH_BYTES:][:length]), page.num_values, greatest)
