"""Turn a source into segments. It runs on any thread.

An input's row group is taken in one piece where it fits. Each of its columns is then copied, or
handed on as stored to be transcoded, or decoded. Any other row group goes by batches of rows.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from compaction_assets.parquet.format.structs import ColumnMetaData
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.input_file import InputFile
from compaction_assets.parquet.read.reader import SourceReader, span_of
from compaction_assets.parquet.read.source import Source, reading
from compaction_assets.parquet.transcoding.scanner import ScannedFile, Scanner
from compaction_assets.parquet.transcoding.stored_pages import StoredPages
from compaction_assets.parquet.write import copying, page_copy
from compaction_assets.parquet.write.encoder import MAX_ROWS, Encoded, Encoder
from compaction_assets.parquet.write.proof import prove_decodable
from compaction_assets.parquet.write.reencoding import Reencoder, distinct_share
from compaction_assets.parquet.write.row_group import Segment
from compaction_assets.report import TRANSCODED

COPIED = "copied"

_ABSENT_VALUE_BYTES = 16
_LARGE_FILE_BYTES = 2**20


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
                yield from self._tiny(open_reader(), fates)
                return
            for row_group, rows in enumerate((scanned or open_reader()).row_ranges):
                if not source.live_rows(rows):
                    continue
                stored = self._stored(scanned, row_group, rows) if scanned else None
                if scanned and not stored and open_reader().is_tiny():
                    yield from self._tiny(open_reader(), fates)
                    return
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

    def _tiny(self, reader: SourceReader, fates: Counter[str]) -> Iterator[Segment]:
        fates[self._reason(page_copy.SMALL_PAGES)] += reader.source.size_bytes
        return (Segment(*batch) for batch in reader.read_tiny())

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
        reencoder = Reencoder(self.encoder, self.limits)
        repeating = reencoder.repeating(reader, {column: chunks[column] for column in others}, live)
        reasons = dict.fromkeys(others, self._reason(copying.DELETED_ROWS))
        copied: Encoded = {}
        if self.copy_pages and live == len(rows):
            candidates = {column for column in others if column not in repeating}
            candidates |= self.scanner.copyable(stored) if self.scanner and stored else set()
            copied, refusals = copying.copy_columns(
                reader, row_group, sorted(candidates), self.encoder
            )
            if self.encoder.format.proves_copies:
                prove_decodable(reader, row_group, copied, self.scanner, stored)
            reasons = dict.fromkeys(repeating, page_copy.DICTIONARY)
            reasons |= {c: reason for c, reason in refusals.items() if c not in transcodable}

        decoded = {column: chunks[column] for column in sorted(reasons)}
        if not (segment := reencoder.segment(reader, row_group, decoded, repeating)):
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


def _chunks_of(reader: SourceReader, row_group: int) -> list[list[ColumnMetaData]]:
    columns = range(len(reader.mappings))
    return [[meta for _, meta in reader.stored(row_group, column)] for column in columns]


def _stored_bytes(chunks: Sequence[ColumnMetaData]) -> int:
    return sum(meta.total_compressed_size for meta in chunks)


def is_mostly_copied(reader: SourceReader, encoder: Encoder) -> bool:
    """By its first row group, whether the transcoder would have little to do for a file."""
    if encoder.format.proves_copies:
        return False
    if reader.source.mask or reader.source.size_bytes < _LARGE_FILE_BYTES or not reader.source.rows:
        return False
    metas = [meta for metas in _chunks_of(reader, 0) for meta in metas]
    plain = [
        meta
        for meta in metas
        if meta.codec == encoder.codec
        and meta.total_uncompressed_size >= page_copy.LEAST_PAGE_BYTES
        and distinct_share(reader, meta) >= 1
    ]
    return _stored_bytes(plain) >= 0.95 * _stored_bytes(metas)
