"""Which equality deletes may match a row of a data file, by their age and their keys' bounds.

It rules out what Iceberg Java does, or less. A missing or doubtful bound rules nothing out.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compaction_assets.iceberg import values
from compaction_assets.iceberg.manifests.entries import Entry, StoredEntry

Flags = NDArray[np.bool_]
KeyBounds = dict[int, tuple[Any, Any, bool]]
"""By field id: the least and the greatest value, and whether there may be a null."""

_WIDTHS = {"boolean": (1,), "int": (4,), "date": (4,), "long": (4, 8), "uuid": (16,)}


def key_bounds(stored: StoredEntry, kinds: Mapping[int, str]) -> KeyBounds:
    """For the fields in `kinds`, of an entry that was read with its counts."""
    lower, upper, nulls, _ = stored.metrics
    found = {}
    for field_id in kinds.keys() & lower.keys() & upper.keys():
        if ends := _ends(kinds[field_id], lower[field_id], upper[field_id]):
            found[field_id] = *ends, nulls.get(field_id) != 0
    return found


class KeyReach:
    def __init__(self, deletes: Sequence[Entry], bounds: Mapping[str, KeyBounds]) -> None:
        """`bounds` are by location, for data files and delete files alike."""
        self._bounds = bounds
        self._ages = np.array([delete.sequence_number for delete in deletes], np.int64)
        self._fields = {
            field_id: _Field(
                [
                    bounds.get(d.location, {}).get(field_id) if field_id in d.equality_ids else None
                    for d in deletes
                ]
            )
            for field_id in {field_id for delete in deletes for field_id in delete.equality_ids}
        }

    def of(self, file: Entry) -> Flags:
        """A flag for each delete."""
        reached = self._ages > file.sequence_number
        for field_id, own in self._bounds.get(file.location, {}).items():
            if field := self._fields.get(field_id):
                reached &= field.may_match(*own)
        return reached

    def oldest(self, file: Entry) -> int | None:
        """The lowest sequence number among the deletes that reach it."""
        ages = self._ages[self.of(file)]
        return int(ages.min()) if len(ages) else None


class _Field:
    """The deletes' bounds on one field, as ranks, so that numpy can compare any type."""

    def __init__(self, bounds: Sequence[tuple[Any, Any, bool] | None]) -> None:
        self._ends = sorted({end for known in bounds if known for end in known[:2]})
        rank = {end: number for number, end in enumerate(self._ends)}
        ranked = [(rank[b[0]], rank[b[1]]) if b else (-1, len(rank)) for b in bounds]
        self._lower, self._upper = np.array(ranked).T
        self._has_nulls = np.array([not known or known[2] for known in bounds])

    def may_match(self, least: Any, most: Any, has_nulls: bool) -> Flags:
        overlaps: Flags = self._upper >= bisect_left(self._ends, least)
        overlaps &= self._lower < bisect_right(self._ends, most)
        return overlaps | self._has_nulls if has_nulls else overlaps


def _ends(kind: str, lower: bytes, upper: bytes) -> tuple[Any, Any] | None:
    # Bounds leave NaN out. A date that became a timestamp has its old bounds in days.
    widths = _WIDTHS.get(kind, (8,) if kind.startswith("time") else None)
    if values.is_float(kind) or (widths and not {len(lower), len(upper)} <= set(widths)):
        return None
    try:
        least, most = values.from_bytes(kind, lower), values.from_bytes(kind, upper)
    except (ValueError, struct.error):
        return None
    is_sound = least <= most and values.readers_agree_on_order(kind, least, most)
    return (least, most) if is_sound else None
