"""Estimate, from manifests alone, how much of each data file is deleted and by how many files.

A delete that names one file counts in full. Any other is spread evenly over the rows old enough
for it, as if each of its rows removed one.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from compaction_assets.iceberg.deletes.delete_index import DeleteIndex
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry


@dataclass(frozen=True, slots=True)
class DeleteCounts:
    deleted_rows: int = 0
    delete_files: int = 0


class _Spread:
    """Deletes of one kind, as (the newest sequence number affected, the share of rows removed)."""

    def __init__(self, deletes: list[tuple[int, float]]) -> None:
        deletes.sort()
        self._newest = [newest for newest, _ in deletes]
        self._shares_from = [*accumulate((s for _, s in reversed(deletes)), initial=0.0)][::-1]

    def on(self, sequence_number: int) -> tuple[float, int]:
        first = bisect_left(self._newest, sequence_number)
        return self._shares_from[first], len(self._newest) - first


def delete_counts(
    files: Sequence[Entry], index: DeleteIndex, table_rows: int, compactions: Collection[int]
) -> Iterator[DeleteCounts]:
    """For the files of one partition, oldest first. `compactions` are snapshot ids."""
    ages = [file.sequence_number for file in files]
    rows_up_to = [0, *accumulate(file.rows for file in files)]
    shared = index.shared(files[0].partition_id)
    compacted_at = max(
        (f.sequence_number for f in files if f.snapshot_id in compactions), default=-1
    )
    # Deletes that a compaction left behind would seem to fall on the few files it left alone.
    weight = any(delete.sequence_number > compacted_at for delete in shared)

    def spread(deletes: list[Entry], lag: int) -> _Spread:
        pairs = []
        for delete in deletes:
            newest = delete.sequence_number - lag
            is_nearby = delete.partition_id == files[0].partition_id
            rows = rows_up_to[bisect_right(ages, newest)] if is_nearby else table_rows
            pairs.append((newest, weight * delete.rows / max(rows, 1)))
        return _Spread(pairs)

    equalities = spread([delete for delete in shared if delete.content == EQUALITY_DELETES], 1)
    positions = spread([delete for delete in shared if delete.content != EQUALITY_DELETES], 0)
    for file in files:
        named = index.file_scoped(file)
        share, count = equalities.on(file.sequence_number)
        if not (named and named[0].is_vector):
            # A compaction's output has its base's number, but is newer than that base's deletes.
            more = positions.on(file.sequence_number + (file.snapshot_id in compactions))
            share, count = share + more[0], count + more[1]
        deleted = sum(delete.rows for delete in named) + round(share * file.rows)
        yield DeleteCounts(min(deleted, file.rows), count + len(named))
