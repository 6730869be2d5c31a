"""Decide which columns of an input's row group keep their pages, and prove that they may."""

from collections.abc import Mapping, Sequence
from functools import partial

from compaction_assets.parquet.format import pages, structs
from compaction_assets.parquet.format.chunks import Bytes, Chunk
from compaction_assets.parquet.format.leaves import survey_floats, values_per_row
from compaction_assets.parquet.read.reader import SourceReader
from compaction_assets.parquet.write import page_copy
from compaction_assets.parquet.write.copied_index import RowCounter, StoredIndexes
from compaction_assets.parquet.write.encoder import Encoded, Encoder
from compaction_assets.parquet.write.page_copy import NotCopiedError

TURNED_OFF = "copy_pages is off"
DELETED_ROWS = "deleted rows"
TOO_LARGE = "row group too large to take whole"
_OTHER_TYPE = "type or schema changed"
_OTHER_CODEC = "another codec"
_BLOOM_FILTER = "Bloom filter wanted"
_NANS = "NaN values"
_SPLIT_ROWS = "rows span pages"


def copy_columns(
    reader: SourceReader, row_group: int, columns: Sequence[int], encoder: Encoder
) -> tuple[Encoded, Mapping[int, str]]:
    """The columns that were copied, and the reason for each of the others."""
    copied: Encoded = {}
    reasons = {}
    indexes = StoredIndexes(reader.file, reader.footer.row_groups[row_group].columns)
    for column in columns:
        try:
            copied[column] = _copy(reader, row_group, column, encoder, indexes)
        except NotCopiedError as refusal:
            reasons[column] = str(refusal)

    # Only decoding shows a NaN, which some writers' bounds get wrong, or how many rows lists make.
    unproven = [
        column
        for column in copied
        if any(leaf.is_float or leaf.is_repeated for leaf in encoder.leaves[column])
    ]
    counters = {
        (column, number): RowCounter(chunk.pages, [*map(_values_in, chunk.parts)])
        for column in unproven
        for number, chunk in enumerate(copied[column])
        if encoder.leaves[column][number].is_repeated
    }
    for part, size in reader.slices(row_group, unproven):
        for _, arrays in reader.read(row_group, part, size):
            for column, array in arrays.items():
                for leaf, counts in enumerate(values_per_row(array)):
                    if counter := counters.get((column, leaf)):
                        counter.add(counts)
                for leaf, nans, zeros in survey_floats(array):
                    chunk = copied[column][leaf]
                    chunk.zeros = zeros if chunk.nans is None else chunk.zeros | zeros
                    chunk.nans = (chunk.nans or 0) + nans
                    # Copied lists and maps have no bounds to get wrong.
                    if nans and (column, leaf) not in counters:
                        reasons[column] = _NANS
    for (column, leaf), counter in counters.items():
        # The reader stops at the row group's last row. Values past it would shift later rows.
        if copied[column][leaf].values != counter.values:
            raise ValueError("the pages of a list hold more values than its rows")
        if counter.splits_a_row:
            reasons[column] = _SPLIT_ROWS
    return {column: chunks for column, chunks in copied.items() if column not in reasons}, reasons


def _values_in(page: Bytes) -> int:
    header, _ = pages.read_header(memoryview(page))
    counted = header.data_page_header or header.data_page_header_v2
    assert counted
    return counted.num_values


def _copy(
    reader: SourceReader, row_group: int, column: int, encoder: Encoder, indexes: StoredIndexes
) -> list[Chunk]:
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
        page_copy.copy_chunk(
            reader.file.read(meta.start, meta.end),
            meta,
            leaf,
            rows,
            partial(indexes.entries, meta, rows),
        )
        for (_, meta), leaf in zip(stored, wanted, strict=True)
    ]
