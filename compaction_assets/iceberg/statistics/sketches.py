"""Feed whole columns to Apache DataSketches' Theta sketches."""

import struct
from collections.abc import Iterable
from typing import Any

import datasketches
import numpy as np

from compaction_assets.iceberg.statistics.hashing import SEED, hashes_of

BLOB_TYPE = "apache-datasketches-theta-v1"

# Twice Java's size, for a standard error of 1.1%.
_LOG_SIZE = 13
_SIZE, _NO_LIMIT = 2**_LOG_SIZE, 2**63 - 1
_SEED_HASH = datasketches.update_theta_sketch(seed=SEED).get_seed_hash()
# Three words of preamble, version 3, the compact family; read-only, compact and ordered.
_PREAMBLE = struct.pack("<BBBxxBH", 3, 3, 3, 0b11010, _SEED_HASH)


class ColumnSketch:
    """The least hashes of a column's values, which is all that a sketch keeps."""

    def __init__(self) -> None:
        self._hashes, self._limit = np.empty(0, np.uint64), _NO_LIMIT

    def add(self, column: Any) -> None:
        column = getattr(column, "storage", column)
        # Few values so far, so most will be repeats. Floats that are equal may differ in bytes.
        is_worth_it = self._limit == _NO_LIMIT and not str(column.type).startswith(
            ("float", "double")
        )
        hashes = hashes_of(column.unique() if is_worth_it else column)
        hashes = np.sort(np.concatenate([self._hashes, hashes[hashes < self._limit]]))
        self._hashes = hashes[np.append(True, np.diff(hashes) != 0)[: len(hashes)]]
        if len(self._hashes) > _SIZE:
            self._hashes, self._limit = self._hashes[:_SIZE].copy(), int(self._hashes[_SIZE])

    def serialized(self) -> bytes:
        if not len(self._hashes):
            return bytes(datasketches.update_theta_sketch().compact().serialize())
        counts = struct.pack("<IfQ", len(self._hashes), 1, self._limit)
        return _PREAMBLE + counts + self._hashes.astype("<u8").tobytes()


def merged(sketches: Iterable[bytes]) -> bytes:
    """Raises `ValueError` for bytes that are no sketch."""
    union = datasketches.theta_union(_LOG_SIZE)
    try:
        for sketch in sketches:
            union.update(datasketches.compact_theta_sketch.deserialize(sketch))
    except (IndexError, RuntimeError) as error:
        raise ValueError("a sketch in it is damaged") from error
    return bytes(union.get_result().serialize())


def estimate(sketch: bytes) -> int:
    return round(datasketches.compact_theta_sketch.deserialize(sketch).get_estimate())  # type: ignore[no-any-return]
