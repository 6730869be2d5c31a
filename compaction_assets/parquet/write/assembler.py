"""Place segments in full-size row groups, and those in files of the target size."""

import math
from collections.abc import Callable

from pyiceberg.io import FileIO

from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.transcoding.transcoder import Transcoder
from compaction_assets.parquet.write.encoder import MAX_ROWS, Encoder
from compaction_assets.parquet.write.output import WrittenFile
from compaction_assets.parquet.write.output_file import OutputFile
from compaction_assets.parquet.write.row_group import (
    SAMPLE_BYTES,
    ColumnHabits,
    RowGroupBuilder,
    Segment,
    sample_of,
)

_BYTES_PER_FOOTER_ENTRY = 1200


class Assembler:
    def __init__(
        self,
        io: FileIO,
        encoder: Encoder,
        limits: Limits,
        next_location: Callable[[], str],
        transcoder: Transcoder | None,
        *,
        target_file_bytes: int,
        expected_rows: int,
    ) -> None:
        self.files: list[WrittenFile] = []
        self._io, self._encoder, self._limits = io, encoder, limits
        self._next_location, self._transcoder = next_location, transcoder
        self._target_bytes, self._rows_to_come = target_file_bytes, expected_rows
        self._max_rows = min(encoder.format.row_group_rows or MAX_ROWS, MAX_ROWS)
        self._rows_written = self._bytes_written = self._first_bytes = 0
        self._footer_bytes = 0
        self._first: list[Segment] | None = []
        self._file: OutputFile | None = None

    def add(self, segment: Segment) -> None:
        if not segment.rows:
            return
        if self._first is None:
            self._place(segment)
            return
        self._first.append(segment)
        self._first_bytes += segment.memory_bytes
        if self._first_bytes >= SAMPLE_BYTES:
            self._begin(self._first)

    def shed(self) -> None:
        """Free memory by ending the row group early, unless that would gain little."""
        if self._first is None and self._group.memory_bytes > self._limits.row_group_bytes / 4:
            self._end_row_group()

    def finish(self) -> None:
        if self._first:
            self._begin(self._first)
        if self._first is None:
            self._end_file()

    def abort(self) -> None:
        if self._file:
            self._file.abort()

    def _begin(self, first: list[Segment]) -> None:
        self._first = None
        self._habits = ColumnHabits(self._encoder, sample_of(first, SAMPLE_BYTES))
        self._group = self._new_row_group()
        while first:
            self._place(first.pop(0))

    def _new_row_group(self) -> RowGroupBuilder:
        return RowGroupBuilder(self._encoder, self._habits, self._limits, self._transcoder)

    def _place(self, segment: Segment) -> None:
        self._habits.learn(segment)
        if not self._group.make_room(segment.memory_bytes):
            self._end_row_group()
        if segment.encoded or segment.stored:
            self._place_whole(segment)
        else:
            self._place_by_rows(segment)

    def _place_whole(self, segment: Segment) -> None:
        if self._fills_file(segment) or self._fills_row_group(segment):
            self._group.catch_up()
            if self._fills_file(segment):
                self._end_file()
            elif self._fills_row_group(segment):
                self._end_row_group()
        self._append(segment)

    def _fills_file(self, segment: Segment) -> bool:
        return self._room_in_file(segment) < self._group.expected_bytes(segment) / 2

    def _fills_row_group(self, segment: Segment) -> bool:
        group, most_bytes = self._group, 1.05 * self._encoder.format.row_group_bytes
        size_bytes = group.size_bytes + group.expected_bytes(segment)
        return size_bytes > most_bytes or group.rows + segment.rows > self._max_rows

    def _place_by_rows(self, segment: Segment) -> None:
        # A file may overrun so that a key stays in one piece. A larger key is split after all.
        slack, overrun = 0.05 * self._target_bytes, 0.5 * self._target_bytes
        while True:
            group = self._group
            room = self._room_in_file(segment)
            is_full = self._file and room < slack
            is_sorted = segment.may_start_file is not None
            is_tied = is_sorted and not segment.may_start_file[0] and room > slack - overrun
            if is_full and not is_tied and (is_sorted or not group.rows):
                self._end_file()
                continue
            row_bytes = max(group.expected_bytes(segment), 1e-3) / segment.rows
            rows = int(max(0, min(room / row_bytes, segment.rows)))
            if is_sorted and rows < segment.rows:
                rows = int(min(_next_key_at(segment, rows), (room + overrun) / row_bytes))
            in_group = int((self._encoder.format.row_group_bytes - group.size_bytes) / row_bytes)
            rows = max(min(rows, in_group), 0 if group.rows else 1)
            rows = min(rows, self._max_rows - group.rows)
            if rows >= segment.rows:
                self._append(segment)
                return
            if rows:
                self._append(segment.slice(0, rows))
                segment = segment.slice(rows, segment.rows - rows)
            self._end_row_group()

    def _append(self, segment: Segment) -> None:
        self._group.add(segment)
        self._rows_to_come -= segment.rows

    def _room_in_file(self, segment: Segment) -> float:
        group = self._group
        room = self._target_bytes - (self._file.size_bytes if self._file else 0) - group.size_bytes
        size_so_far = self._bytes_written + group.size_bytes + group.expected_bytes(segment)
        rest = self._rows_to_come * size_so_far / (self._rows_written + group.rows + segment.rows)
        # A small remainder joins this file instead of becoming a tiny one.
        is_small = rest <= max(room + 0.1 * self._target_bytes, 0.05 * self._target_bytes)
        return math.inf if is_small and room > -0.5 * self._target_bytes else room

    def _end_row_group(self) -> None:
        if not self._group.rows:
            return
        chunks = self._group.finish()
        self._file = self._file or OutputFile(
            self._io, self._next_location(), self._encoder, overlap=self._limits.threads > 1
        )
        self._file.write_row_group(self._group.rows, chunks)
        self._rows_written += self._group.rows
        self._bytes_written += int(self._group.size_bytes)
        self._group = self._new_row_group()
        self._footer_bytes += len(chunks) * _BYTES_PER_FOOTER_ENTRY
        del chunks
        if self._footer_bytes + self._file.index_bytes > self._limits.footer_bytes:
            self._end_file()

    def _end_file(self) -> None:
        self._end_row_group()
        if self._file:
            self.files.append(self._file.close())
            self._file, self._footer_bytes = None, 0


def _next_key_at(segment: Segment, row: int) -> int:
    """The first row from this one on that starts a key, or else the segment's end."""
    starts = segment.may_start_file[row:]
    return row + int(starts.argmax()) if starts.any() else segment.rows
