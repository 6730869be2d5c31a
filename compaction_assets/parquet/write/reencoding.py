"""Take some columns of a whole row group through pyarrow.

A column that repeats is handed on decoded, to wait for its dictionary. The others are encoded at
once, with a few of their neighbours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from compaction_assets.parquet.format import pages, structs
from compaction_assets.parquet.format.structs import ColumnMetaData
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.reader import SourceReader
from compaction_assets.parquet.read.sizes import has_dictionary, present_values
from compaction_assets.parquet.write import page_copy
from compaction_assets.parquet.write.encoder import Encoder
from compaction_assets.parquet.write.row_group import Segment

_MANY_COLUMNS = 500
_REPEATING_SHARE = 0.7

Chunks = Mapping[int, Sequence[ColumnMetaData]]
"""By output column."""


@dataclass(frozen=True, slots=True)
class Reencoder:
    encoder: Encoder
    limits: Limits

    def _can_batch(self) -> bool:
        columns = range(len(self.encoder.fields))
        return len(columns) < _MANY_COLUMNS or any(map(self.encoder.needs_one_piece, columns))

    def repeating(self, reader: SourceReader, chunks: Chunks, live: int) -> set[int]:
        # Rows too wide to wait decoded are encoded plain, so small chunks need not be looked at.
        is_wide = 4 * live * len(chunks) > self.limits.segment_bytes // 2
        least_bytes = page_copy.LEAST_PAGE_BYTES if is_wide and not self._can_batch() else 0
        repeating = {
            column
            for column, metas in chunks.items()
            for meta in metas
            if meta.total_uncompressed_size >= least_bytes
            and distinct_share(reader, meta) <= _REPEATING_SHARE
        }
        return repeating | {c for c in self.encoder.format.dictionary_columns if chunks[c]}

    def segment(
        self, reader: SourceReader, row_group: int, chunks: Chunks, repeating: set[int]
    ) -> Segment | None:
        """These columns, decoded or encoded again. None if they are better read in batches."""
        rows = reader.row_ranges[row_group]
        live = reader.source.live_rows(rows)
        for meta in (meta for metas in chunks.values() for meta in metas):
            pages.check_counts(reader.file.read(meta.start, meta.end), meta.num_values)

        # A dictionary would keep the values of deleted rows.
        coded = {
            c for c in repeating if live == len(rows) and self._stays_coded(reader, c, chunks[c][0])
        }
        sizes = {c: reader.decoded_size(row_group, c) for c in chunks if c not in coded}
        held = {
            column
            for column, size in sizes.items()
            if column in repeating
            or not chunks[column]
            or size.total_bytes < page_copy.LEAST_PAGE_BYTES
            or self.encoder.needs_one_piece(column)
        }
        held_bytes = sum(sizes[column].total_bytes + 1000 for column in held)
        held_bytes += sum(4 * live + chunks[c][0].total_uncompressed_size + 2000 for c in coded)
        if held_bytes > self.limits.segment_bytes // 2 or any(sizes[c].is_guess for c in held):
            # Unless rows are very wide, batches of them lose nothing and keep their dictionaries.
            if self._can_batch():
                return None
            held, coded = set(), set()

        plain = [column for column in chunks if column not in held and column not in coded]
        if any(sizes[c].total_bytes > 8 * self.limits.segment_bytes for c in plain if c in sizes):
            # Encoded plain, it might not stay small.
            return None
        segment = Segment(live, self._decoded(reader, row_group, sorted(held), sorted(coded)))
        for part, size in reader.slices(row_group, plain):
            for _, arrays in reader.read(row_group, part, size):
                self.encoder.append(segment.encoded, self.encoder.encode(arrays))
        return segment

    def _stays_coded(self, reader: SourceReader, column: int, meta: ColumnMetaData) -> bool:
        """Text that repeats is cheaper to carry as a dictionary than to decode and hash again."""
        return (
            reader.mappings[column].verbatim
            and self.encoder.fields[column].type in (pa.large_string(), pa.large_binary())
            and all(
                stats.encoding in structs.DICTIONARY_ENCODINGS
                for stats in meta.encoding_stats or ()
                if stats.page_type != structs.DICTIONARY_PAGE
            )
        )

    def _decoded(
        self, reader: SourceReader, row_group: int, dense: list[int], coded: list[int]
    ) -> dict[int, pa.Array]:
        decoded = {}
        batches = list(reader.read(row_group, dense)) if dense else []
        for column in dense:
            arrays = [arrays.pop(column) for _, arrays in batches]
            decoded[column] = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
        for column, array in (reader.read_dictionaries(row_group, coded) if coded else {}).items():
            entries = array.dictionary.cast(self.encoder.fields[column].type)
            # For its checks: a verbatim mapping changes nothing.
            reader.mappings[column].convert(entries, range(len(entries)))
            decoded[column] = pa.DictionaryArray.from_arrays(array.indices, entries)
        return decoded


def distinct_share(reader: SourceReader, meta: ColumnMetaData) -> float:
    """Entries over values. It is 1 for a chunk whose writer gave up on a dictionary."""
    if not has_dictionary(meta):
        return 1
    header, _ = pages.read_header(reader.file.read(meta.start, meta.end))
    entries = header.dictionary_page_header and header.dictionary_page_header.num_values
    overflowed = any(
        stats.page_type != structs.DICTIONARY_PAGE and stats.encoding == structs.PLAIN
        for stats in meta.encoding_stats or ()
    )
    return 1 if overflowed else (entries or 0) / max(present_values(meta), 1)
