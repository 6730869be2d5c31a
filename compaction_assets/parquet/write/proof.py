"""Prove that pages which were copied can be decoded. Bad bytes raise `ValueError`."""

from collections import deque
from collections.abc import Collection

from compaction_assets.errors import describe
from compaction_assets.parquet.compiled.library import BadBytesError
from compaction_assets.parquet.format import pages
from compaction_assets.parquet.format.structs import ColumnMetaData
from compaction_assets.parquet.read.reader import SourceReader
from compaction_assets.parquet.transcoding.arrays import NO_BYTES
from compaction_assets.parquet.transcoding.scanner import Scanner
from compaction_assets.parquet.transcoding.stored_pages import StoredPages


def prove_decodable(
    reader: SourceReader,
    row_group: int,
    columns: Collection[int],
    scanner: Scanner | None,
    stored: StoredPages | None,
) -> None:
    """The compiled loops do it where they can, since they build no values."""
    by_pyarrow = []
    for column in sorted(columns):
        chunks = reader.stored(row_group, column)
        # Copying has checked the checksums, and has decoded floats and lists.
        is_decoded = any(leaf.is_float or leaf.is_repeated for leaf, _ in chunks)
        if is_decoded or all(_has_checksums(reader, meta) for _, meta in chunks):
            continue
        if scanner and stored and column in stored.columns:
            for position, (leaf, _) in zip(scanner.positions(column), chunks, strict=True):
                _decode(scanner, stored, position, b".".join(leaf.path).decode(errors="replace"))
        else:
            by_pyarrow.append(column)
    for part, size in reader.slices(row_group, by_pyarrow):
        deque(reader.read(row_group, part, size), maxlen=0)


def _has_checksums(reader: SourceReader, meta: ColumnMetaData) -> bool:
    found = pages.pages_in(reader.file.read(meta.start, meta.end))
    return all(page.header.crc is not None for page in found)


def _decode(scanner: Scanner, stored: StoredPages, position: int, name: str) -> None:
    chunk = stored.chunks[stored.chunks["leaf"] == position]
    try:
        scanner.decode(position, chunk, stored.pages, NO_BYTES)
    except (ValueError, OSError) as error:
        cause = "" if isinstance(error, BadBytesError) else f" ({describe(error).rstrip('.')})"
        raise ValueError(f"a page of its column {name!r} is damaged{cause}") from error
