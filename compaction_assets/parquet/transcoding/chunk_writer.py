"""Build one output chunk: with a dictionary for as long as that pays, and plain from then on."""

from compaction_assets.parquet.format.chunks import Chunk
from compaction_assets.parquet.transcoding.dictionary import Dictionary
from compaction_assets.parquet.transcoding.page_writer import PageWriter
from compaction_assets.parquet.transcoding.values import Values

_SAMPLE_VALUES, _SAMPLE_BYTES = 10_000, 2**16
_CLEAR_REPEATS = 50
_HEAVY_REPEATS = 8
# A dictionary that outgrows the processor's cache is slow, if most values must be looked up.
_MANY_ENTRIES, _GAIN_WORTH_SLOWNESS = 2**16, 0.7
_MAX_DICTIONARY_BYTES = 2**29


class ChunkWriter:
    """While it has a dictionary, `write` must be called in order, on one thread at a time."""

    def __init__(
        self,
        pages: PageWriter,
        dictionary: Dictionary | None,
        *,
        dictionary_bytes: int,
        expected_rows: int,
        is_text: bool,
    ) -> None:
        self.dictionary = dictionary
        self._pages, self._is_text = pages, is_text
        self._most_bytes, self._expected_rows = dictionary_bytes, expected_rows
        self._dictionary_page: tuple[object, int] | None = None
        self._sample_ratio = 1.0
        self.dictionary_page_bytes = 0.0
        """What the dictionary will take on disk, as an estimate."""

    @property
    def memory_bytes(self) -> int:
        if self.dictionary:
            return self.dictionary.memory_bytes
        return int(self.dictionary_page_bytes / self._sample_ratio)

    def write(self, values: Values) -> Chunk:
        """The data pages that follow those of the last call."""
        if dictionary := self.dictionary:
            entries, size_bytes = dictionary.entries, len(dictionary.body)
            coded = dictionary.coded(values)
            if self._pays(values, coded, entries, size_bytes):
                self._dictionary_page = dictionary.body, dictionary.entries
                self.dictionary_page_bytes = self._sample_ratio * len(dictionary.body)
                return self._pages.data_pages(coded, is_coded=True)
            self.dictionary = None
            del dictionary, coded
        return self._pages.data_pages(values, is_coded=False)

    def finish(self, chunk: Chunk) -> None:
        """Given all that `write` returned, joined."""
        if self._dictionary_page:
            self._pages.put_first(chunk, *self._dictionary_page)

    def _pays(self, values: Values, coded: Values, old_entries: int, old_bytes: int) -> bool:
        size_bytes = len(coded.data)
        if size_bytes > self._most_bytes:
            # Long text that repeats a lot would take far more room, and memory, if written plain.
            return (
                self._is_text
                and size_bytes < _MAX_DICTIONARY_BYTES
                and self._pages.plain_bytes(values) >= _HEAVY_REPEATS * (size_bytes - old_bytes)
            )
        if old_entries or not size_bytes:
            return True
        tail = coded.data[-_SAMPLE_BYTES:]
        if size_bytes > 1024:
            self._sample_ratio = len(self._pages.compressed(tail)) / len(tail)
        if len(coded.spans) * _CLEAR_REPEATS <= len(coded.indices):
            return True
        return self._wins_a_trial(values, coded, size_bytes / len(coded.spans))

    def _wins_a_trial(self, values: Values, coded: Values, entry_bytes: float) -> bool:
        expected_values = len(coded.indices) * max(1.0, self._expected_rows / coded.rows)
        expected_entries = _expected_entries(coded, expected_values)
        # Once it is full, the rest of the chunk is plain, so only the values until then count.
        if (room := self._most_bytes / entry_bytes) < expected_entries:
            expected_values, expected_entries = room * len(coded.indices) / len(coded.spans), room
        count = max(1, min(_SAMPLE_VALUES, int(2 * _SAMPLE_BYTES / entry_bytes)))
        plain = self._pages.bytes_per_value(values, count, is_coded=False)
        indices = self._pages.bytes_per_value(coded, count, is_coded=True)
        entries = expected_entries / expected_values * entry_bytes * self._sample_ratio
        is_slow = expected_entries > _MANY_ENTRIES and 2 * len(values.spans) > len(values.indices)
        return indices + entries < plain * (_GAIN_WORTH_SLOWNESS if is_slow else 1)


def _expected_entries(coded: Values, expected_values: float) -> float:
    """Of the whole chunk, as foretold by its first values."""
    count, entries = len(coded.indices), len(coded.spans)
    rate = entries / count
    if not (late_count := count // 4):
        return rate * expected_values
    # Entries are numbered as they are met, so this is how often the last quarter brought one.
    late_rate = (entries - 1 - int(coded.indices[:-late_count].max())) / late_count
    to_come = late_rate * (expected_values - count)
    if late_rate < 0.9 * rate:
        # A rate that falls is that of draws from a limited set, of which this share is unseen.
        to_come = min(to_come, entries * late_rate / (1 - late_rate))
    return entries + to_come
