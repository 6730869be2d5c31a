"""Turn a source into segments. It runs on any thread.

An input's row group is taken in one piece where it fits. Each of its columns is then copied, or
handed on as stored to be transcoded, or handed on decoded because it repeats, or encoded at once
with a few of its neighbours. Any other row group goes by batches of rows.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from compaction_assets.parquet import copying, page_copy, pages, structs
from compaction_assets.parquet.encoder import MAX_ROWS, Encoded, Encoder
from compaction_assets.parquet.input_file import InputFile
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.reader import SourceReader, span_of
from compaction_assets.parquet.row_group import Segment
from compaction_assets.parquet.sizes import has_dictionary, present_values
from compaction_assets.parquet.source import Source, reading
from compaction_assets.parquet.structs import ColumnMetaData
from compaction_assets.parquet.transcoding.scanner import ScannedFile, Scanner, StoredPages
from compaction_assets.report import TRANSCODED

COPIED = "copied"

_MANY_COLUMNS = 500
_ABSENT_VALUE_BYTES = 16
_LARGE_FILE_BYTES = 2**20

_Chunks = Mapping[int, Sequence[ColumnMetaData]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Segmenter:
    encoder: Encoder
    limits: Limits
    copy_pages: bool
    scanner: Scanner | None
    max_whole_bytes: float
    """A piece cannot be split between files, so a large one would miss the target size."""

    def segments(
        self,
        source: Source,
        file: InputFile,
        open_reader: Callable[[], SourceReader],
        fates: Counter[str],
    ) -> Iterator[Segment]:
        """`fates` gains the input's bytes, under `COPIED` or the reason why they were not."""
        # Errors in the caller's loop do not pass through here, so they are not blamed on the file.
        with reading(source.location):
            scanned = self.scanner.scan(source, file, open_reader) if self.scanner else None
            if not scanned and open_reader().is_tiny():
                fates[self._reason(page_copy.SMALL_PAGES)] += source.size_bytes
                yield from (Segment(*batch) for batch in open_reader().read_tiny())
                return
            for row_group, rows in enumerate((scanned or open_reader()).row_ranges):
                if not source.live_rows(rows):
                    continue
                stored = self._stored(scanned, row_group, rows) if scanned else None
                whole = self._transcoded(scanned, stored, rows) if scanned and stored else None
                if whole := whole or self._whole(open_reader(), row_group, stored, fates):
                    if whole.stored:
                        fates[TRANSCODED] += whole.stored.size_bytes
                    yield whole
                    del whole, stored
                else:
                    del stored
                    yield from self._batches(open_reader(), row_group, fates)

    def _reason(self, reason: str) -> str:
        return reason if self.copy_pages else copying.TURNED_OFF

    def _batches(
        self, reader: SourceReader, row_group: int, fates: Counter[str]
    ) -> Iterator[Segment]:
        chunks = _chunks_of(reader, row_group)
        fates[self._reason(copying.TOO_LARGE)] += sum(map(_stored_bytes, chunks))
        return (Segment(*batch) for batch in reader.read(row_group, range(len(chunks))))

    def _fits(self, size_bytes: int, rows: range) -> bool:
        format = self.encoder.format
        most = min(self.max_whole_bytes, 1.25 * format.row_group_bytes, self.limits.segment_bytes)
        return size_bytes <= most and len(rows) <= (format.row_group_rows or MAX_ROWS)

    def _stored(self, scanned: ScannedFile, row_group: int, rows: range) -> StoredPages | None:
        assert self.scanner
        start, end = scanned.span(row_group)
        if not self._fits(end - start, rows):
            return None
        scanned.file.hold(start, end)
        return self.scanner.pages_of(scanned, row_group, rows, start, end)

    def _transcoded(self, scanned: ScannedFile, stored: StoredPages, rows: range) -> Segment | None:
        """A row group for which pyarrow need not open the file, as most small ones are."""
        assert self.scanner
        absent = scanned.absent
        if (
            len(stored.columns) + len(absent) < len(self.encoder.fields)
            or _ABSENT_VALUE_BYTES * len(rows) * len(absent) > self.limits.batch_bytes
            or self.scanner.copyable(stored)
        ):
            return None
        self.scanner.select(stored, ())
        arrays = {column: mapping.convert(None, rows) for column, mapping in absent.items()}
        if stored.kept is not None:
            arrays = {column: array.filter(stored.kept) for column, array in arrays.items()}
        return Segment(stored.live_rows, arrays, stored=stored)

    def _whole(
        self, reader: SourceReader, row_group: int, stored: StoredPages | None, fates: Counter[str]
    ) -> Segment | None:
        rows, chunks = reader.row_ranges[row_group], _chunks_of(reader, row_group)
        start, end = span_of([meta for metas in chunks for meta in metas])
        if not self._fits(end - start, rows):
            return None
        if not reader.file.holds(start, end):
            reader.file.hold(start, end)

        transcodable = stored.columns if stored else frozenset()
        others = [column for column in range(len(chunks)) if column not in transcodable]
        live = reader.source.live_rows(rows)
        repeating = self._repeating(reader, {column: chunks[column] for column in others}, live)
        reasons = dict.fromkeys(others, self._reason(copying.DELETED_ROWS))
        copied: Encoded = {}
        if self.copy_pages and live == len(rows):
            candidates = {column for column in others if column not in repeating}
            candidates |= self.scanner.copyable(stored) if self.scanner and stored else set()
            copied, refusals = copying.copy_columns(
                reader, row_group, sorted(candidates), self.encoder
            )
            reasons = dict.fromkeys(repeating, page_copy.DICTIONARY)
            reasons |= {c: reason for c, reason in refusals.items() if c not in transcodable}

        decoded = {column: chunks[column] for column in sorted(reasons)}
        if not (segment := self._through_pyarrow(reader, row_group, decoded, repeating)):
            return None
        copied_bytes = sum(_stored_bytes(chunks[column]) for column in copied)
        if copied_bytes < 0.8 * (end - start):
            # A view of a few pages would keep all of the input's bytes in memory.
            for chunk in (chunk for column in copied.values() for chunk in column):
                chunk.parts = [bytes(part) for part in chunk.parts]
        segment.encoded |= copied
        segment.encoded_bytes = sum(c.size_bytes for cs in segment.encoded.values() for c in cs)
        if self.scanner and stored and not transcodable.issubset(copied):
            self.scanner.select(stored, copied)
            segment.stored = stored
        fates[COPIED] += copied_bytes
        for column, reason in reasons.items():
            fates[reason] += _stored_bytes(chunks[column])
        return segment

    def _can_batch(self) -> bool:
        columns = range(len(self.encoder.fields))
        return len(columns) < _MANY_COLUMNS or any(map(self.encoder.needs_one_piece, columns))

    def _repeating(self, reader: SourceReader, chunks: _Chunks, live: int) -> set[int]:
        # Rows too wide to wait decoded are encoded plain, so small chunks need not be looked at.
        is_wide = 4 * live * len(chunks) > self.limits.segment_bytes // 2
        least_bytes = page_copy.LEAST_PAGE_BYTES if is_wide and not self._can_batch() else 0
        repeating = {
            column
            for column, metas in chunks.items()
            for meta in metas
            if meta.total_uncompressed_size >= least_bytes and _repeats(reader, meta)
        }
        return repeating | {c for c in self.encoder.format.dictionary_columns if chunks[c]}

    def _through_pyarrow(
        self, reader: SourceReader, row_group: int, chunks: _Chunks, repeating: set[int]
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
            decoded[column] = pa.DictionaryArray.from_arrays(array.indices, entries)
        return decoded


def _chunks_of(reader: SourceReader, row_group: int) -> list[list[ColumnMetaData]]:
    columns = range(len(reader.mappings))
    return [[meta for _, meta in reader.stored(row_group, column)] for column in columns]


def _stored_bytes(chunks: Sequence[ColumnMetaData]) -> int:
    return sum(meta.total_compressed_size for meta in chunks)


def is_mostly_copied(reader: SourceReader, encoder: Encoder) -> bool:
    """By its first row group, whether the transcoder would have little to do for a file."""
    if reader.source.mask or reader.source.size_bytes < _LARGE_FILE_BYTES or not reader.source.rows:
        return False
    metas = [meta for metas in _chunks_of(reader, 0) for meta in metas]
    plain = [
        meta
        for meta in metas
        if meta.codec == encoder.codec
        and meta.total_uncompressed_size >= page_copy.LEAST_PAGE_BYTES
        and _distinct_share(reader, meta) >= 1
    ]
    return _stored_bytes(plain) >= 0.95 * _stored_bytes(metas)


def _repeats(reader: SourceReader, meta: ColumnMetaData) -> bool:
    return _distinct_share(reader, meta) <= 0.7


def _distinct_share(reader: SourceReader, meta: ColumnMetaData) -> float:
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
