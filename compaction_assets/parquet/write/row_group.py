"""Build one row group from segments, holding as little as possible decoded.

A chunk may have one dictionary, and only at its start. So a column that repeats waits decoded
until the row group ends, unless the transcoder has it. The others are encoded plain, a piece at a
time.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from compaction_assets.parquet.format.chunks import Chunk
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.transcoding.stored_pages import StoredPages
from compaction_assets.parquet.transcoding.transcoder import Transcoder
from compaction_assets.parquet.write.encoder import Encoded, Encoder

SAMPLE_BYTES = 2**20

_TELLING_ROWS = 1_000
_PIECE_BYTES = 2 * 2**20
_ARRAY_OVERHEAD_BYTES = 700
_PART_OVERHEAD_BYTES = 64
_RESPECTABLE_ROWS = 100_000
# Encoding a nested column in one piece also holds two levels and an index for every value.
_NESTED_WEIGHT = 1.75


@dataclass(slots=True)
class Segment:
    """Consecutive output rows. Each column is decoded, encoded plain, or still as stored."""

    rows: int
    arrays: dict[int, Any]
    encoded: Encoded = field(default_factory=dict)
    encoded_bytes: int = 0
    stored: StoredPages | None = None
    may_start_file: Any = None
    """By row, where rows are sorted. Files that share no key do not overlap."""

    @property
    def decoded_bytes(self) -> int:
        return sum(map(_memory_of, self.arrays.values()))

    @property
    def memory_bytes(self) -> int:
        stored_bytes = self.stored.memory_bytes if self.stored else 0
        return self.decoded_bytes + self.encoded_bytes + stored_bytes

    def slice(self, start: int, rows: int) -> "Segment":
        arrays = {n: array.slice(start, rows) for n, array in self.arrays.items()}
        starts = None if self.may_start_file is None else self.may_start_file[start : start + rows]
        return Segment(rows, arrays, may_start_file=starts)


class ColumnHabits:
    """What a trial showed: which leaves gain from a dictionary, and how large a row comes out."""

    def __init__(self, encoder: Encoder, sample: Segment) -> None:
        self.bytes_per_row = [0.0] * len(encoder.fields)
        self.dictionaries: dict[int, list[int]] = {}
        self._encoder, self._tried = encoder, set[int]()
        self._try_out(sample)

    def learn(self, segment: Segment) -> None:
        """Try out the columns that have not come decoded before."""
        if not self._tried.issuperset(segment.arrays):
            new = {c: array for c, array in segment.arrays.items() if c not in self._tried}
            self._try_out(sample_of([Segment(segment.rows, new)], SAMPLE_BYTES))
            if segment.rows < _TELLING_ROWS:
                # Too few to show repeats. A dictionary that does not pay falls back to plain pages.
                self.dictionaries |= {c: [*range(len(self._encoder.leaves[c]))] for c in new}

    def _try_out(self, sample: Segment) -> None:
        encoder = self._encoder
        self._tried.update(sample.arrays)
        for column in sample.arrays:
            self.bytes_per_row[column] = 0.0
        every = [(c, leaf) for c in sample.arrays for leaf in range(len(encoder.leaves[c]))]
        dense = {c: array for c, array in sample.arrays.items() if not _is_dictionary(array)}
        plain = encoder.encode(dense) if dense else {}
        coded = encoder.encode(sample.arrays, dictionaries=every) if every else {}
        for column, leaf in every:
            size = coded[column][leaf].size_bytes
            if column in plain and plain[column][leaf].size_bytes <= size:
                size = plain[column][leaf].size_bytes
            else:
                self.dictionaries.setdefault(column, []).append(leaf)
            self.bytes_per_row[column] += size / sample.rows
        self.dictionaries |= {column: [0] for column in encoder.format.dictionary_columns}

    def note(self, encoded: Encoded, rows: int) -> None:
        for column, chunks in encoded.items():
            self.bytes_per_row[column] = sum(chunk.size_bytes for chunk in chunks) / rows

    def expected_bytes(self, segment: Segment) -> float:
        per_row = sum(map(self.bytes_per_row.__getitem__, segment.arrays))
        return segment.encoded_bytes + per_row * segment.rows


@dataclass(slots=True)
class _Waiting:
    arrays: list[Any] = field(default_factory=list)
    rows: int = 0
    memory_bytes: int = 0
    expected_bytes: float = 0.0


class RowGroupBuilder:
    def __init__(
        self, encoder: Encoder, habits: ColumnHabits, limits: Limits, transcoder: Transcoder | None
    ) -> None:
        self.rows = self._memory_bytes = 0
        self._size_bytes = 0.0
        self._encoder, self._habits, self._limits = encoder, habits, limits
        self._transcoder = transcoder
        # The transcoder's own set, which changes as it opens and closes columns.
        self._transcoded = transcoder.columns if transcoder else set()
        self._encoded: Encoded = {}
        self._waiting: dict[int, _Waiting] = defaultdict(_Waiting)

    @property
    def size_bytes(self) -> float:
        """On disk. It is an estimate for the columns that wait."""
        return self._size_bytes + (self._transcoder.size_bytes if self._transcoder else 0)

    @property
    def memory_bytes(self) -> float:
        return self._memory_bytes + (self._transcoder.memory_bytes if self._transcoder else 0)

    def expected_bytes(self, segment: Segment) -> float:
        size_bytes = self._habits.expected_bytes(segment)
        if segment.stored and self._transcoder:
            size_bytes += self._transcoder.expected_bytes(segment.stored)
        return size_bytes

    def catch_up(self) -> None:
        """Make `size_bytes` and `memory_bytes` exact for the columns that are transcoded."""
        if self._transcoder:
            self._transcoder.catch_up()

    def add(self, segment: Segment) -> None:
        if segment.encoded:
            self._close(segment.encoded)
            self._take(segment.encoded, segment.rows)
        if segment.stored:
            self._transcode(segment.stored)
        ripe = []
        for column, array in segment.arrays.items():
            waiting, memory = self._waiting[column], _memory_of(array)
            memory = int(memory * _NESTED_WEIGHT) if array.type.num_fields else memory
            expected = self._habits.bytes_per_row[column] * segment.rows
            waiting.arrays.append(array)
            waiting.rows += segment.rows
            waiting.memory_bytes += memory
            waiting.expected_bytes += expected
            self._memory_bytes += memory
            self._size_bytes += expected
            if waiting.memory_bytes >= _PIECE_BYTES and not self._must_wait(column):
                ripe.append(column)
        self.rows += segment.rows
        self._encode(ripe)

    def make_room(self, needed_bytes: int) -> bool:
        """Try to fit this much more in memory. If that fails, the row group has to end."""
        limit = self._limits.row_group_bytes - needed_bytes
        if self.memory_bytes > limit:
            self.catch_up()
            self._encode([column for column in self._waiting if not self._must_wait(column)])
            if self.memory_bytes > 0.9 * limit and self.rows < _RESPECTABLE_ROWS:
                # Dictionaries that fall back to plain pages are better than tiny row groups.
                self._encode([c for c in self._waiting if not self._encoder.needs_one_piece(c)])
            return self.memory_bytes <= 0.9 * limit
        return True

    def finish(self) -> list[Chunk]:
        self._close(range(len(self._encoder.fields)))
        return [chunk for column in sorted(self._encoded) for chunk in self._encoded[column]]

    def _transcode(self, stored: StoredPages) -> None:
        assert self._transcoder
        earlier = {c: waiting for c, waiting in self._waiting.items() if c in stored.columns}
        for column in stored.columns - self._transcoded:
            if column in earlier and not self._transcoder.can_take(earlier[column].memory_bytes):
                self._encode([column])
                del earlier[column]
            self._transcoder.open(column, stored, is_first=column not in self._encoded)
        self._encode(earlier)
        self._transcoder.add(stored)

    def _close(self, columns: Container[int]) -> None:
        """Encode all that these columns have so far, so that other pages can follow."""
        self._encode([column for column in self._waiting if column in columns])
        if self._transcoder and (transcoded := [c for c in self._transcoded if c in columns]):
            self._append(self._transcoder.take(transcoded))

    def _must_wait(self, column: int) -> bool:
        is_begun = column in self._encoded or column in self._transcoded
        repeats = column in self._habits.dictionaries and not is_begun
        return repeats or self._encoder.needs_one_piece(column)

    def _encode(self, columns: Iterable[int]) -> None:
        """A few at a time, since encoding needs room for its input three times over."""
        part: list[int] = []
        part_bytes = 0
        for column in columns:
            part.append(column)
            part_bytes += self._waiting[column].memory_bytes
            if part_bytes >= 2 * self._limits.batch_bytes:
                self._encode_together(part)
                part, part_bytes = [], 0
        self._encode_together(part)

    def _encode_together(self, columns: Iterable[int]) -> None:
        by_length: dict[int, dict[int, Any]] = defaultdict(dict)
        for column in columns:
            waiting = self._waiting.pop(column)
            self._memory_bytes -= waiting.memory_bytes
            self._size_bytes -= waiting.expected_bytes
            if any(map(_is_dictionary, waiting.arrays)):
                coded = _one_dictionary(waiting.arrays, self._limits.segment_bytes)
                self._encode_dictionary(column, coded)
            else:
                by_length[waiting.rows][column] = pa.chunked_array(waiting.arrays)
        for rows, arrays in by_length.items():
            dictionaries = [
                (column, leaf)
                for column in arrays
                if column not in self._encoded
                for leaf in self._habits.dictionaries.get(column, ())
            ]
            self._take(self._encoder.encode(arrays, dictionaries=dictionaries), rows)

    def _encode_dictionary(self, column: int, array: Any) -> None:
        values = array.chunk(0).dictionary
        longest = (pc.max(pc.binary_length(values)).as_py() or 0) + 8
        worthwhile = values.nbytes <= self._encoder.format.dictionary_bytes
        worthwhile = worthwhile or len(array) >= 8 * len(values)
        if self._encoder.needs_one_piece(column) or (worthwhile and column not in self._encoded):
            self._take(
                self._encoder.encode({column: array}, dictionaries=[(column, 0)]), len(array)
            )
            return
        step = max(1, self._limits.batch_bytes // longest)
        for start in range(0, len(array), step):
            dense = array.slice(start, step).cast(values.type)
            self._take(self._encoder.encode({column: dense}), len(dense))

    def _take(self, encoded: Encoded, rows: int) -> None:
        self._habits.note(encoded, rows)
        if self._transcoder:
            for column in self._transcoded.intersection(encoded):
                self._transcoder.add_encoded(column, encoded.pop(column), rows)
        self._append(encoded)

    def _append(self, encoded: Encoded) -> None:
        size = sum(chunk.size_bytes for chunks in encoded.values() for chunk in chunks)
        self._encoder.append(self._encoded, encoded)
        self._size_bytes += size
        self._memory_bytes += size + _PART_OVERHEAD_BYTES * len(encoded)


def sample_of(segments: Sequence[Segment], size_bytes: int) -> Segment:
    """About this many decoded bytes from the start, in the columns that the first has decoded."""
    first = segments[0]
    alike = [segment for segment in segments if segment.arrays.keys() == first.arrays.keys()]
    if len(alike) > 1 and not any(_is_dictionary(a) for s in alike for a in s.arrays.values()):
        arrays = {c: pa.chunked_array([s.arrays[c] for s in alike]) for c in first.arrays}
        first = Segment(sum(segment.rows for segment in alike), arrays)
    rows = first.rows * size_bytes // max(first.decoded_bytes, size_bytes)
    return first.slice(0, max(rows, 1))


def _memory_of(array: Any) -> int:
    return int(array.get_total_buffer_size()) + _ARRAY_OVERHEAD_BYTES


def _is_dictionary(array: Any) -> bool:
    return isinstance(array, pa.DictionaryArray)


def _one_dictionary(arrays: list[Any], spare_bytes: int) -> Any:
    """Given a second dictionary, pyarrow's writer would fall back to plain pages."""
    for at, array in enumerate(arrays):
        arrays[at] = array if _is_dictionary(array) else array.dictionary_encode()
    if sum(map(_memory_of, arrays)) <= spare_bytes:
        return pa.chunked_array(arrays).unify_dictionaries()
    # Slower, but each array is freed as soon as it has been copied.
    entries = pa.chunked_array([array.dictionary for array in arrays])
    numbers, start = entries.dictionary_encode().combine_chunks(), 0
    for at, array in enumerate(arrays):
        indices = numbers.indices.slice(start, len(array.dictionary)).take(array.indices)
        arrays[at] = pa.DictionaryArray.from_arrays(indices, numbers.dictionary, safe=False)
        start += len(array.dictionary)
    return pa.chunked_array(arrays)
