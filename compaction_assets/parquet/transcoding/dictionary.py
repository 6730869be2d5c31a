"""The dictionary of one output chunk. It only ever holds entries that a live row uses."""

from dataclasses import replace

import numpy as np

from compaction_assets.parquet.compiled import records
from compaction_assets.parquet.compiled.library import Loops
from compaction_assets.parquet.transcoding.arrays import NO_BYTES, Array, empty, zeros
from compaction_assets.parquet.transcoding.values import Values

_FIRST_ENTRIES = 256
# Up to here the table stays in the processor's cache, and a sparse one has fewer collisions.
_SPARSE_ENTRIES = 4096


class Dictionary:
    def __init__(self, loops: Loops, width: int) -> None:
        """`width` is 0 if entries differ in size."""
        self._width = width
        self._loops, self._counts = loops, np.zeros(1, records.COUNTS)
        self._data, self._spans = NO_BYTES, np.empty(0, records.SPAN)
        self._table = np.zeros(1, np.int64)

    @property
    def entries(self) -> int:
        return int(self._counts["entries"][0])

    @property
    def body(self) -> Array:
        """The entries, plain-encoded."""
        return self._data[: self._counts["size_bytes"][0]]

    @property
    def memory_bytes(self) -> int:
        return int(self._data.nbytes + self._spans.nbytes + self._table.nbytes)

    def coded(self, values: Values) -> Values:
        """The same values as indices into this dictionary, which gains those that it lacked."""
        call, spans = self._loops.call, values.spans
        numbers, done = values.marks, 0
        while done < len(spans):
            known = self._table, self._data, self._spans, self._counts
            done = call("intern", values.data, spans, numbers, done, self._width, *known)
            if done < len(spans):
                self._grow(int(spans["size"][done]))
        indices = empty(len(values.indices), np.uint32)
        call("renumber", values.indices, numbers, indices)
        return replace(values, indices=indices, spans=self._spans[: self.entries], data=self.body)

    def _grow(self, entry_bytes: int) -> None:
        body, entries = self.body, self.entries
        if entries == len(self._spans):
            spans = empty(
                max(_FIRST_ENTRIES, entries * (4 if entries < 2**16 else 2)), records.SPAN
            )
            spans[:entries] = self._spans
            table = zeros((4 if len(spans) <= _SPARSE_ENTRIES else 2) * len(spans), np.int64)
            self._loops.call("rehash", self._table, table)
            self._spans, self._table = spans, table
        if (needed := len(body) + entry_bytes) > len(self._data):
            self._data = empty(max(2 * needed, min(entry_bytes, 16) * len(self._spans)))
            self._data[: len(body)] = body
