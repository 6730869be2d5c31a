"""Turn a source into segments. This is most of a rewrite's work, and runs on any thread.

An input's row group is taken in one piece where it fits: its columns that do not repeat are encoded
at once, a few at a time, and the others are handed on decoded. Any other goes by batches of rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from compaction_assets.parquet import pages, structs
from compaction_assets.parquet.encoder import MAX_ROWS, Encoded, Encoder
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.reader import SourceReader, span_of
from compaction_assets.parquet.row_group import Segment
from compaction_assets.parquet.sizes import DecodedSize, has_dictionary
from compaction_assets.parquet.source import reading
from compaction_assets.parquet.structs import ColumnMetaData

_LEAST_PIECE_BYTES = 32 * 2**10


@dataclass(frozen=True, slots=True)
class Segmenter:
    encoder: Encoder
    limits: Limits
    max_whole_bytes: float
    """A piece cannot be split between files, so a large one would miss the target size."""

    def segments(self, reader: SourceReader) -> Iterator[Segment]:
        # Errors in the caller's loop do not pass through here, so they are not blamed on the file.
        with reading(reader.source.location):
            if reader.is_tiny():
                yield from (Segment(*batch) for batch in reader.read_tiny())
                return
            for row_group, rows in enumerate(reader.row_ranges):
                if not reader.source.live_rows(rows):
                    continue
                if whole := self._whole(reader, row_group):
                    yield whole
                else:
                    batches = reader.read(row_group, range(len(reader.mappings)))
                    yield from (Segment(*batch) for batch in batches)

    def _whole(self, reader: SourceReader, row_group: int) -> Segment | None:
        format, rows = self.encoder.format, reader.row_ranges[row_group]
        columns = range(len(reader.mappings))
        chunks = [[meta for _, meta in reader.stored(row_group, column)] for column in columns]
        start, end = span_of([meta for metas in chunks for meta in metas])
        most = min(self.max_whole_bytes, 1.25 * format.row_group_bytes, self.limits.segment_bytes)
        if end - start > most or len(rows) > (format.row_group_rows or MAX_ROWS):
            return None
        reader.file.hold(start, end)

        plain: dict[int, DecodedSize] = {}
        held: dict[int, DecodedSize] = {}
        coded = []
        live = reader.source.live_rows(rows)
        for column in columns:
            repeats = any(_repeats(reader, meta) for meta in chunks[column])
            # A dictionary would keep the values of deleted rows.
            if (
                repeats
                and live == len(rows)
                and self._stays_coded(reader, column, chunks[column][0])
            ):
                coded.append(column)
                continue
            size = reader.decoded_size(row_group, column)
            waits = repeats or not chunks[column] or size.total_bytes < _LEAST_PIECE_BYTES
            (held if waits or self.encoder.has_bloom_filter(column) else plain)[column] = size

        held_bytes = sum(size.total_bytes for size in held.values()) + 4 * len(rows) * len(coded)
        if held_bytes > self.limits.segment_bytes // 2 or any(s.is_guess for s in held.values()):
            # Unless rows are very wide, batches of them lose nothing and keep their dictionaries.
            if len(columns) < 500 or any(map(self.encoder.has_bloom_filter, columns)):
                return None
            plain |= held | {column: reader.decoded_size(row_group, column) for column in coded}
            held, coded = {}, []

        segment = Segment(live, {}, self._encoded(reader, row_group, plain))
        segment.encoded_bytes = sum(c.size_bytes for cs in segment.encoded.values() for c in cs)
        batches = list(reader.read(row_group, list(held), _total(held))) if held else []
        for column in held:
            arrays = [arrays[column] for _, arrays in batches]
            segment.arrays[column] = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
        for column, array in (reader.read_dictionaries(row_group, coded) if coded else {}).items():
            entries = array.dictionary.cast(self.encoder.fields[column].type)
            segment.arrays[column] = pa.DictionaryArray.from_arrays(array.indices, entries)
        return segment

    def _stays_coded(self, reader: SourceReader, column: int, meta: ColumnMetaData) -> bool:
        """Text that repeats is cheaper to carry as a dictionary than to decode and hash again."""
        arrow_type = self.encoder.fields[column].type
        data_pages = [
            s for s in meta.encoding_stats or () if s.page_type != structs.DICTIONARY_PAGE
        ]
        return (
            reader.mappings[column].verbatim
            and arrow_type in (pa.large_string(), pa.large_binary())
            and meta.total_uncompressed_size <= self.limits.segment_bytes // 2
            and all(stats.encoding in structs.DICTIONARY_ENCODINGS for stats in data_pages)
        )

    def _encoded(
        self, reader: SourceReader, row_group: int, sizes: Mapping[int, DecodedSize]
    ) -> Encoded:
        encoded: Encoded = {}
        for columns in _slices(sizes, self.limits.batch_bytes):
            size = _total({column: sizes[column] for column in columns})
            for _, arrays in reader.read(row_group, columns, size):
                self.encoder.append(encoded, self.encoder.encode(arrays))
        return encoded


def _repeats(reader: SourceReader, meta: ColumnMetaData) -> bool:
    if not has_dictionary(meta):
        return False
    header, _ = pages.read_header(reader.file.read(meta.start, meta.end))
    entries = header.dictionary_page_header and header.dictionary_page_header.num_values
    present = meta.num_values - ((meta.statistics and meta.statistics.null_count) or 0)
    overflowed = any(
        stats.page_type != structs.DICTIONARY_PAGE and stats.encoding == structs.PLAIN
        for stats in meta.encoding_stats or ()
    )
    return not overflowed and (entries or 0) <= 0.7 * present


def _total(sizes: Mapping[int, DecodedSize]) -> DecodedSize:
    total = DecodedSize()
    for size in sizes.values():
        total += size
    return total


def _slices(sizes: Mapping[int, DecodedSize], limit_bytes: int) -> Iterator[Sequence[int]]:
    columns: list[int] = []
    room = limit_bytes
    for column, size in sizes.items():
        if columns and size.total_bytes > room:
            yield columns
            columns, room = [], limit_bytes
        columns.append(column)
        room -= size.total_bytes
    if columns:
        yield columns
