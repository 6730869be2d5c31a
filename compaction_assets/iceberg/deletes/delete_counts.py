"""Estimate, from manifests alone, how much of each data file is deleted and by how many files.

A delete that names one file counts in full. Any other is spread evenly over the rows that it may
reach, as if each of its rows removed one.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from compaction_assets.iceberg.deletes.delete_index import DeleteIndex
from compaction_assets.iceberg.deletes.key_reach import KeyBounds, KeyReach
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry


class DeleteCounts:
    """For the files of one partition, oldest first. `compactions` are snapshot ids."""

    def __init__(
        self, files: Sequence[Entry], index: DeleteIndex, compactions: Collection[int]
    ) -> None:
        self._files, self._index, self._compactions = files, index, compactions
        self._shared = index.shared(files[0].partition_id)

    def delete_files(self, counts: Callable[[Entry], bool]) -> Iterator[int]:
        """Only those for which `counts` is true."""
        equalities, positions = (
            sorted(delete.sequence_number for delete in kind)
            for kind in _by_kind(filter(counts, self._shared))
        )
        for file in self._files:
            yield (
                sum(map(counts, self._index.file_scoped(file)))
                + len(equalities)
                - bisect_right(equalities, file.sequence_number)
                + len(positions)
                - self.first_position_delete(positions, file)
            )

    def deleted_rows(self, table_rows: int, bounds: Mapping[str, KeyBounds]) -> Iterator[int]:
        files = self._files
        compacted_at = max(
            (f.sequence_number for f in files if f.snapshot_id in self._compactions), default=-1
        )
        # Deletes that a compaction left behind would seem to fall on the few files it left alone.
        is_fresh = any(delete.sequence_number > compacted_at for delete in self._shared)
        equalities, positions = _by_kind(self._shared if is_fresh else ())
        shares = zip(
            self._equality_shares(equalities, table_rows, bounds),
            self._position_shares(positions),
            strict=True,
        )
        for file, both in zip(files, shares, strict=True):
            named = sum(delete.rows for delete in self._index.file_scoped(file))
            yield min(named + round(sum(both) * file.rows), file.rows)

    def first_position_delete(self, sequence_numbers: Sequence[int], file: Entry) -> int:
        """Of some shared position delete files, oldest first, where those that apply begin."""
        if self._index.has_vector(file):
            return len(sequence_numbers)
        # A compaction's output has its base's number, but is newer than that base's deletes.
        age = file.sequence_number + (file.snapshot_id in self._compactions)
        return bisect_left(sequence_numbers, age)

    def _equality_shares(
        self, deletes: Sequence[Entry], table_rows: int, bounds: Mapping[str, KeyBounds]
    ) -> list[float]:
        if not deletes:
            return [0.0] * len(self._files)
        reach, rows = KeyReach(deletes, bounds), np.zeros(len(deletes))
        for file in self._files:
            rows[reach.of(file)] += file.rows
        rows[[delete.partition_id != self._files[0].partition_id for delete in deletes]] = (
            table_rows
        )
        shares = np.array([delete.rows for delete in deletes]) / np.maximum(rows, 1)
        return [float(shares[reach.of(file)].sum()) for file in self._files]

    def _position_shares(self, deletes: list[Entry]) -> list[float]:
        deletes.sort(key=lambda delete: delete.sequence_number)
        numbers = [delete.sequence_number for delete in deletes]
        ages = [file.sequence_number for file in self._files]
        rows_up_to = [0, *accumulate(file.rows for file in self._files)]
        shares = [
            d.rows / max(rows_up_to[bisect_right(ages, d.sequence_number)], 1) for d in deletes
        ]
        onwards = [*accumulate(reversed(shares), initial=0.0)][::-1]
        return [onwards[self.first_position_delete(numbers, file)] for file in self._files]


def _by_kind(deletes: Iterable[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Equality deletes, and position deletes."""
    kinds: tuple[list[Entry], list[Entry]] = [], []
    for delete in deletes:
        kinds[delete.content != EQUALITY_DELETES].append(delete)
    return kinds
