"""Which data files hold a row that was deleted before some time, as far as metadata tells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from compaction_assets.iceberg.deletes.ages import DeleteAges
from compaction_assets.iceberg.deletes.delete_counts import DeleteCounts
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex
from compaction_assets.iceberg.deletes.key_reach import KeyBounds, KeyReach
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry


@dataclass(slots=True)
class Purge:
    index: DeleteIndex
    ages: DeleteAges
    bounds: Mapping[str, KeyBounds]
    cutoff_ms: float
    certain: set[str] = field(default_factory=set)
    suspected: set[str] = field(default_factory=set)
    """Reached by an overdue delete that does not say which files it hits."""

    def is_overdue(self, delete: Entry, file: Entry | None = None) -> bool:
        return self.ages.since_ms(delete, file) <= self.cutoff_ms

    def look_at(
        self, files: Sequence[Entry], counts: DeleteCounts, must_stay: Callable[[Entry], bool]
    ) -> None:
        """Add those of one partition."""
        for file in files:
            if any(self.is_overdue(d, file) for d in self.index.file_scoped(file) if d.rows):
                self.certain.add(file.location)
        shared = self.index.shared(files[0].partition_id)
        overdue = [delete for delete in shared if self.is_overdue(delete)]
        # A delete that has to stay would keep the same files under suspicion in every run.
        for found, stays in ((self.certain, True), (self.suspected, False)):
            deletes = [delete for delete in overdue if must_stay(delete) == stays]
            found.update(file.location for file in self._reached(files, counts, deletes))

    def _reached(
        self, files: Sequence[Entry], counts: DeleteCounts, deletes: Sequence[Entry]
    ) -> list[Entry]:
        reach = KeyReach([d for d in deletes if d.content == EQUALITY_DELETES], self.bounds)
        positions = [delete for delete in deletes if delete.content != EQUALITY_DELETES]
        # The oldest rows that a position delete file can have depend on the data file, too.
        positions.sort(key=lambda delete: delete.sequence_number)
        numbers = [delete.sequence_number for delete in positions]
        return [
            file
            for file in files
            if reach.of(file).any()
            or any(
                self.is_overdue(delete, file)
                for delete in positions[counts.first_position_delete(numbers, file) :]
            )
        ]
