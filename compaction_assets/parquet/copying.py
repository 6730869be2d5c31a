"""Decide which columns of an input's row group keep their pages, and prove that they may."""

from collections import Counter
from collections.abc import Mapping, Sequence

from compaction_assets.parquet import page_copy, structs
from compaction_assets.parquet.chunks import Chunk
from compaction_assets.parquet.encoder import Encoded, Encoder
from compaction_assets.parquet.leaves import count_nans, count_values
from compaction_assets.parquet.page_copy import NotCopiedError
from compaction_assets.parquet.reader import SourceReader

TURNED_OFF = "copy_pages is off"
DELETED_ROWS = "deleted rows"
TOO_LARGE = "row group too large to take whole"
_OTHER_TYPE = "type or schema changed"
_OTHER_CODEC = "another codec"
_BLOOM_FILTER = "Bloom filter wanted"
_NANS = "NaN values"


def copy_columns(
    reader: SourceReader, row_group: int, columns: Sequence[int], encoder: Encoder
) -> tuple[Encoded, Mapping[int, str]]:
    """The columns that were copied, and the reason for each of the others."""
    copied: Encoded = {}
    reasons = {}
    for column in columns:
        try:
            copied[column] = _copy(reader, row_group, column, encoder)
        except NotCopiedError as refusal:
            reasons[column] = str(refusal)

    # Only decoding shows a NaN, which some writers' bounds get wrong, or how many rows lists make.
    unproven = [
        column
        for column in copied
        if any(leaf.is_float or leaf.is_repeated for leaf in encoder.leaves[column])
    ]
    decoded = Counter[tuple[int, int]]()
    for part, size in reader.slices(row_group, unproven):
        for rows, arrays in reader.read(row_group, part, size):
            for column, array in arrays.items():
                for leaf, values in enumerate(count_values(array, rows)):
                    decoded[column, leaf] += values
                for leaf, nans in count_nans(array):
                    copied[column][leaf].nans = 0
                    if nans:
                        reasons[column] = _NANS
    # The reader stops at the row group's last row. Values past it would shift the rows that follow.
    if any(copied[column][leaf].values != values for (column, leaf), values in decoded.items()):
        raise ValueError("the pages of a list hold more values than its rows")
    return {column: chunks for column, chunks in copied.items() if column not in reasons}, reasons


def _copy(reader: SourceReader, row_group: int, column: int, encoder: Encoder) -> list[Chunk]:
    stored, wanted = reader.stored(row_group, column), encoder.leaves[column]
    if sum(meta.total_uncompressed_size for _, meta in stored) < page_copy.LEAST_PAGE_BYTES:
        raise NotCopiedError(page_copy.SMALL_PAGES)
    if not reader.mappings[column].verbatim or (
        [leaf.layout for leaf, _ in stored] != [leaf.layout for leaf in wanted]
    ):
        raise NotCopiedError(_OTHER_TYPE)
    if any(meta.codec != encoder.codec for _, meta in stored):
        raise NotCopiedError(_OTHER_CODEC)
    if encoder.needs_one_piece(column):
        raise NotCopiedError(
            page_copy.DICTIONARY if column in encoder.format.categories else _BLOOM_FILTER
        )
    if not reader.is_familiar or any(
        (leaf.element.logical_type or structs.LogicalType()).float16
        or meta.type != leaf.element.type
        for leaf, meta in stored
    ):
        raise NotCopiedError(page_copy.UNFAMILIAR)
    rows = len(reader.row_ranges[row_group])
    return [
        page_copy.copy_chunk(reader.file.read(meta.start, meta.end), meta, leaf, rows)
        for (_, meta), leaf in zip(stored, wanted, strict=True)
    ]
