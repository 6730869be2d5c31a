"""Sort text that has few distinct values as one byte for each row, which is far less to move."""

from collections.abc import Iterable, Sequence
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa

_MAX_LABELS, _MAX_BYTES = 127, 2**13
_LIKELY_LABELS, _TELLING_ROWS = 64, 1_000


class TooManyLabelsError(Exception):
    """The samples misled. The rows have to be sorted again, as they are."""


class Labels:
    def __init__(self, samples: Sequence[pa.RecordBatch] = (), columns: Iterable[int] = ()) -> None:
        """Takes those of the columns that seem to draw on one small set of values."""
        self._codes: dict[int, dict[bytes, int]] = {
            column: {} for column in columns if samples and _repeats([s[column] for s in samples])
        }
        self._lock = Lock()
        self._types = {column: samples[0][column].type for column in self._codes}

    def coded(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for column, codes in self._codes.items():
            own = batch[column].dictionary_encode()
            if len(own.dictionary) > _MAX_LABELS or own.dictionary.nbytes > _MAX_BYTES:
                raise TooManyLabelsError
            with self._lock:
                found = [codes.setdefault(label, len(codes)) for label in _as_bytes(own.dictionary)]
            if len(codes) > _MAX_LABELS:
                raise TooManyLabelsError
            name = batch.field(column).name
            batch = batch.set_column(column, name, pa.array(found, pa.int8()).take(own.indices))
        return batch

    def as_dictionaries(self, batch: pa.RecordBatch) -> list[pa.Array]:
        """A coded batch's columns. Readers skip by dictionaries, so those hold no unused label."""
        arrays = list(batch.columns)
        for column, codes in self._codes.items():
            is_used = np.bincount(arrays[column].drop_null().to_numpy(), minlength=len(codes)) > 0
            indices = pa.array(is_used.cumsum() - 1, pa.int32()).take(arrays[column])
            used = self._labels(column).filter(pa.array(is_used, pa.bool_()))
            arrays[column] = pa.DictionaryArray.from_arrays(indices, used, safe=False)
        return arrays

    def as_text(self, batch: pa.RecordBatch) -> list[pa.Array]:
        columns = enumerate(batch.columns)
        return [self._labels(n).take(array) if n in self._codes else array for n, array in columns]

    def _labels(self, column: int) -> pa.Array:
        return pa.array(list(self._codes[column]), pa.large_binary()).view(self._types[column])


def _as_bytes(labels: pa.Array) -> Any:
    return labels.view(pa.large_binary()).to_pylist()


def _repeats(samples: Sequence[Any]) -> bool:
    if samples[0].type not in (pa.large_string(), pa.large_binary()):
        return False
    distinct = [sample[:_TELLING_ROWS].drop_null().unique() for sample in samples]
    if sum(map(len, samples)) < _TELLING_ROWS or any(d.nbytes > _MAX_BYTES // 2 for d in distinct):
        return False
    sets = [set(_as_bytes(labels)) for labels in distinct]
    # With none in common, each file may bring its own.
    return len(set.union(*sets)) <= _LIKELY_LABELS and bool(set.intersection(*sets))
