"""Read from a snapshot's manifests all the files of the partitions in scope."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from pyiceberg.io import FileIO

from compaction_assets.engine.runs import KeyRange
from compaction_assets.iceberg.deletes.key_reach import KeyBounds, key_bounds
from compaction_assets.iceberg.deletes.passed_over import PassedOver
from compaction_assets.iceberg.key_ranges import key_range
from compaction_assets.iceberg.manifests.entries import (
    DATA,
    EQUALITY_DELETES,
    Entry,
    PartitionId,
    StoredEntry,
    fetch_manifests,
)
from compaction_assets.iceberg.manifests.list_checks import allows
from compaction_assets.iceberg.manifests.manifest_list import NEVER, Manifest, oldest_data
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.scope import Scope
from compaction_assets.iceberg.sorting import SortTerm


class LiveFiles:
    def __init__(
        self,
        io: FileIO,
        manifests: Sequence[Manifest],
        specs: Mapping[int, Partitioning],
        scope: Scope,
        sort_terms: Sequence[SortTerm],
        kinds: Mapping[int, str],
    ) -> None:
        """`kinds` are the types of the columns, by field id."""
        self.data: dict[PartitionId, list[Entry]] = {}
        """A partition in scope that holds only delete files is here too."""
        self.deletes: dict[PartitionId, list[Entry]] = defaultdict(list)
        """Also some of other partitions."""
        self.key_ranges: dict[str, KeyRange | None] = {}
        self.key_bounds: dict[str, KeyBounds] = {}
        self.oldest_unseen = NEVER
        """No data file that was left out has a lower sequence number."""
        self._io, self._specs, self._sort_terms, self._kinds = io, specs, sort_terms, kinds
        self._key_kinds: dict[int, str] = {}
        self.passed_over = self._read_in_scope(manifests, scope)

    def _read_in_scope(self, manifests: Sequence[Manifest], scope: Scope) -> PassedOver:
        likely: list[Manifest] = []
        others: list[Manifest] = []
        # Lists put their newest manifests first. Deletes say which columns' bounds are needed.
        for manifest in sorted(manifests, key=lambda row: row.holds_deletes)[::-1]:
            (likely if scope.may_include(manifest) else others).append(manifest)
        self._read(likely, scope.includes)

        # Whatever the filter made of the summaries, a partition is seen whole or not at all.
        may_hold = {
            spec_id: spec.may_hold([values for id, values in self.data if id == spec_id])
            for spec_id, spec in self._specs.items()
        }
        needed = [
            manifest
            for manifest in others
            if allows(may_hold[manifest.partition_spec_id], manifest.partitions)
            or (manifest.holds_deletes and self._specs[manifest.partition_spec_id].is_unpartitioned)
        ]
        self._read(needed, self.data.__contains__)

        read = {manifest.manifest_path for manifest in needed}
        unread = [row for row in others if row.manifest_path not in read]
        self.oldest_unseen = min(self.oldest_unseen, oldest_data(unread))
        unread = [row for row in unread if row.holds_deletes]
        files = chain.from_iterable(self.data.values()) if unread else ()
        return PassedOver(self._io, self._specs, unread, {entry.location for entry in files})

    def _read(
        self, manifests: Sequence[Manifest], is_wanted: Callable[[PartitionId], bool]
    ) -> None:
        for file in fetch_manifests(self._io, manifests):
            spec = self._specs[file.manifest.partition_spec_id]
            with_counts = bool(self._sort_terms or self._key_kinds or file.manifest.holds_deletes)
            for stored in file.live_entries(spec, with_counts=with_counts):
                entry, partition = stored.entry, stored.entry.partition_id
                files = self.data.setdefault(partition, []) if is_wanted(partition) else None
                if entry.content != DATA:
                    self._note_delete(stored)
                elif files is None:
                    self.oldest_unseen = min(self.oldest_unseen, entry.sequence_number)
                else:
                    files.append(entry)
                    if with_counts:
                        self._note_bounds(stored)

    def _note_delete(self, stored: StoredEntry) -> None:
        entry = stored.entry
        self.deletes[entry.partition_id].append(entry)
        if entry.content == EQUALITY_DELETES:
            kinds = {id: self._kinds[id] for id in entry.equality_ids if id in self._kinds}
            self._key_kinds |= kinds
            if bounds := key_bounds(stored, kinds):
                self.key_bounds[entry.location] = bounds

    def _note_bounds(self, stored: StoredEntry) -> None:
        entry = stored.entry
        if self._key_kinds and (bounds := key_bounds(stored, self._key_kinds)):
            self.key_bounds[entry.location] = bounds
        if self._sort_terms:
            lower, upper, nulls, nans = stored.metrics
            # Our outputs have no upper bound beside NaN. The range ends at NaN, so any will do.
            upper = {id: bound for id, bound in lower.items() if nans.get(id)} | upper
            found = key_range(self._sort_terms, entry.rows, lower, upper, nulls, nans)
            self.key_ranges[entry.location] = found
