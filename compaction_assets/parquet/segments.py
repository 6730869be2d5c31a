"""Turn a source into segments. This is most of a rewrite's work, and runs on any thread.

An input's row group is taken in one piece where it fits. Each of its columns is then copied, or
handed on decoded because it repeats, or encoded at once with a few of its neighbours. Any other
row group goes by batches of rows.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from compaction_assets.parquet import copying, page_copy, pages, structs
from compaction_assets.parquet.encoder import MAX_ROWS, Encoded, Encoder
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.reader import SourceReader, span_of
from compaction_assets.parquet.row_group import Segment
from compaction_assets.parquet.sizes import has_dictionary, present_values
from compaction_assets.parquet.source import reading
from compaction_assets.parquet.structs import ColumnMetaData
from compaction_assets.parquet.tiny_files import TinyFile

COPIED = "copied"

_MANY_COLUMNS = 500


@dataclass(frozen=True, slots=True, kw_only=True)
class Segmenter:
    encoder: Encoder
    limits: Limits
    copy_pages: bool
    max_whole_bytes: float
    """A piece cannot be split between files, so a large one would miss the target size."""

    def segments(self, reader: SourceReader, fates: Counter[str]) -> Iterator[Segment | TinyFile]:
        """`fates` gains the input's bytes, under `COPIED` or the reason why they were not."""
        # Errors in the caller's loop do not pass through here, so they are not blamed on the file.
        with reading(reader.source.location):
            if reader.is_tiny():
                fates[self._reason(page_copy.SMALL_PAGES)] += reader.source.size_bytes
                source = reader.source
                if source.live_rows() < source.rows:
                    yield from (Segment(*batch) for batch in reader.read_tiny())
                elif source.rows:
                    yield TinyFile(source.location, reader.read_as_stored(), reader.mappings)
                return
            for row_group, rows in enumerate(reader.row_ranges):
                if not reader.source.live_rows(rows):
                    continue
                columns = range(len(reader.mappings))
                chunks = [[meta for _, meta in reader.stored(row_group, c)] for c in columns]
                if whole := self._whole(reader, row_group, chunks, fates):
                    yield whole
                    del whole
                else:
                    fates[self._reason(copying.TOO_LARGE)] += sum(map(_stored_bytes, chunks))
                    yield from (Segment(*batch) for batch in reader.read(row_group, columns))

    def _reason(self, reason: str) -> str:
        return reason if self.copy_pages else copying.TURNED_OFF

    def _whole(
        self,
        reader: SourceReader,
        row_group: int,
        chunks: Sequence[Sequence[ColumnMetaData]],
        fates: Counter[str],
    ) -> Segment | None:
        format, rows = self.encoder.format, reader.row_ranges[row_group]
        start, end = span_of([meta for metas in chunks for meta in metas])
        most = min(self.max_whole_bytes, 1.25 * format.row_group_bytes, self.limits.segment_bytes)
        if end - start > most or len(rows) > (format.row_group_rows or MAX_ROWS):
            return None
        reader.file.hold(start, end)

        live = reader.source.live_rows(rows)
        columns = range(len(chunks))
        can_batch = len(columns) < _MANY_COLUMNS or any(map(self.encoder.needs_one_piece, columns))
        # Rows too wide to wait decoded are encoded plain, so small chunks need not be looked at.
        is_too_wide = not can_batch and 4 * live * len(columns) > self.limits.segment_bytes // 2
        least_bytes = page_copy.LEAST_PAGE_BYTES if is_too_wide else 0
        repeating = {
            column
            for column in columns
            for meta in chunks[column]
            if meta.total_uncompressed_size >= least_bytes and _repeats(reader, meta)
        }
        repeating |= {column for column in format.dictionary_columns if chunks[column]}
        reasons = dict.fromkeys(columns, self._reason(copying.DELETED_ROWS))
        copied: Encoded = {}
        if self.copy_pages and live == len(rows):
            candidates = [column for column in columns if column not in repeating]
            copied, refusals = copying.copy_columns(reader, row_group, candidates, self.encoder)
            reasons = dict.fromkeys(repeating, page_copy.DICTIONARY) | dict(refusals)

        for meta in (meta for column in reasons for meta in chunks[column]):
            pages.check_counts(reader.file.read(meta.start, meta.end), meta.num_values)

        # A dictionary would keep the values of deleted rows.
        coded = {
            c for c in repeating if live == len(rows) and self._stays_coded(reader, c, chunks[c][0])
        }
        sizes = {c: reader.decoded_size(row_group, c) for c in sorted(reasons) if c not in coded}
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
            if can_batch:
                return None
            held, coded = set(), set()

        plain = [column for column in sorted(reasons) if column not in held and column not in coded]
        if any(sizes[c].total_bytes > 8 * self.limits.segment_bytes for c in plain if c in sizes):
            # Encoded plain, it might not stay small.
            return None
        segment = Segment(live, self._decoded(reader, row_group, sorted(held), sorted(coded)))
        for part, size in reader.slices(row_group, plain):
            for _, arrays in reader.read(row_group, part, size):
                self.encoder.append(segment.encoded, self.encoder.encode(arrays))

        copied_bytes = sum(_stored_bytes(chunks[column]) for column in copied)
        if copied_bytes < 0.8 * (end - start):
            # A view of a few pages would keep all of the input's bytes in memory.
            for chunk in (chunk for column in copied.values() for chunk in column):
                chunk.parts = [bytes(part) for part in chunk.parts]
        segment.encoded |= copied
        segment.encoded_bytes = sum(c.size_bytes for cs in segment.encoded.values() for c in cs)
        fates[COPIED] += copied_bytes
        for column, reason in reasons.items():
            fates[reason] += _stored_bytes(chunks[column])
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
            decoded[column] = pa.DictionaryArray.from_arrays(array.indices, entries)
        return decoded


def _stored_bytes(chunks: Sequence[ColumnMetaData]) -> int:
    return sum(meta.total_compressed_size for meta in chunks)


def _repeats(reader: SourceReader, meta: ColumnMetaData) -> bool:
    if not has_dictionary(meta):
        return False
    header, _ = pages.read_header(reader.file.read(meta.start, meta.end))
    entries = header.dictionary_page_header and header.dictionary_page_header.num_values
    overflowed = any(
        stats.page_type != structs.DICTIONARY_PAGE and stats.encoding == structs.PLAIN
        for stats in meta.encoding_stats or ()
    )
    return not overflowed and (entries or 0) <= 0.7 * present_values(meta)
