"""The earliest that a delete file's rows can have been deleted.

It errs towards older, which purges a row too soon but never too late. Snapshots expire, so the
delete files that we write carry that time in their names.
"""

import re
from bisect import bisect_right

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot

from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry
from compaction_assets.iceberg.manifests.manifest_list import NEVER

_NAMED = re.compile(r"-since-(\d+)-deletes\.(?:parquet|puffin)$")


def name_ending(since_ms: int, extension: str) -> str:
    return f"-since-{since_ms}-deletes.{extension}"


def is_dated(delete: Entry) -> bool:
    return bool(_NAMED.search(delete.location))


class DeleteAges:
    def __init__(self, metadata: TableMetadata) -> None:
        self._by_id = {snapshot.snapshot_id: snapshot for snapshot in metadata.snapshots}
        in_order = sorted((s.sequence_number or 0, s.timestamp_ms) for s in metadata.snapshots)
        self._numbers = [number for number, _ in in_order]
        self._times = [time for _, time in in_order]
        with_row_ids = (s for s in metadata.snapshots if s.first_row_id is not None)
        self._version_3_from = min((s.sequence_number or 0 for s in with_row_ids), default=NEVER)

    def since_ms(self, delete: Entry, file: Entry | None = None) -> int:
        """For the rows that it deletes from this data file, or else from any."""
        if named := _NAMED.search(delete.location):
            return int(named[1])
        snapshot = self._by_id.get(delete.snapshot_id or 0)
        # A vector takes in the position files of version 2, and leaves those of a partition live.
        may_inherit = delete.is_vector and (not file or file.sequence_number < self._version_3_from)
        is_new = snapshot and not _replaces_deletes(snapshot) and not may_inherit
        if delete.content == EQUALITY_DELETES or is_new:
            return self.time_of(delete.sequence_number)
        # It may have taken in older deletes, as a writer's vector does.
        return self.time_of(file.sequence_number) if file else 0

    def time_of(self, sequence_number: int) -> int:
        """Of its snapshot. If that has expired, the last one before it will do."""
        at = bisect_right(self._numbers, sequence_number)
        # Version 1 numbered all its snapshots 0.
        return self._times[at - 1] if at and sequence_number else 0


def _replaces_deletes(snapshot: Snapshot) -> bool:
    summary = snapshot.summary
    # Counters are optional, so a writer that keeps none may have done anything.
    if not (summary and summary["added-delete-files"]) or summary.operation == Operation.REPLACE:
        return True
    return (summary["removed-delete-files"] or "0") != "0"
