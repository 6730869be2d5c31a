"""A compaction that takes its time, and is validated as Iceberg Java validates one.

Its outputs keep the sequence number that it started at, so it ignores new equality deletes. It
looks for new positions only in `overwrite` and `delete` snapshots, and only above that number.
"""

from collections import defaultdict
from dataclasses import replace

from pyiceberg.table.snapshots import Operation

from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.avro_files import POSITION_DELETES


class JavaRewrite:
    def __init__(self, rival, paths) -> None:
        self._rival, self._start = rival, rival.head
        self._inputs = [item for item in reader.scan(self._start) if item[0].location in paths]

    def commit(self):
        """The new snapshot, or None if validation fails."""
        rival, paths = self._rival, {file.location for file, _ in self._inputs}
        live = [file for file in rival.live() if file.location in paths]
        since = self.snapshots_since()
        if since is None or len(live) != len(paths) or any(map(self._deletes_from_inputs, since)):
            return None
        by_partition = defaultdict(list)
        for file, rows in self._inputs:
            by_partition[file.spec_id, file.partition] += rows.values()
        outputs = [
            replace(rival.write_data(rows, *where), sequence_number=self._start.sequence_number)
            for where, rows in by_partition.items()
            if rows
        ]
        return rival.commit("replace", outputs, live)

    def snapshots_since(self) -> list | None:
        """None if the history does not lead back to the start."""
        metadata, snapshot, since = self._rival.table.metadata, self._rival.head, []
        while snapshot and snapshot.snapshot_id != self._start.snapshot_id:
            since.append(snapshot)
            snapshot = metadata.snapshot_by_id(snapshot.parent_snapshot_id)
        return since if snapshot else None

    def _deletes_from_inputs(self, snapshot) -> bool:
        if snapshot.summary.operation not in (Operation.OVERWRITE, Operation.DELETE):
            return False
        return any(
            delete.content == POSITION_DELETES
            and delete.sequence_number > self._start.sequence_number
            and (delete.spec_id, delete.partition) == (file.spec_id, file.partition)
            and delete.referenced in (None, file.location)
            for manifest in reader.manifests(snapshot)
            if manifest["added_snapshot_id"] == snapshot.snapshot_id
            for delete in reader.files_in(manifest)
            for file, _ in self._inputs
        )
