"""What the branch's head holds of the files that staged rewrites care about.

Manifests never change, so what a plan or an earlier attempt learned from one stays true for as
long as the head lists it. Only manifests that are new to us are read, and of those only the
entries that matter are kept: memory does not grow with the size of the table.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain

from pyiceberg.io import FileIO
from pyroaring import BitMap64

from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex, is_global
from compaction_assets.iceberg.deletes.position_deletes import NamedFiles, rows_deleted_by_position
from compaction_assets.iceberg.manifests.entries import (
    DATA,
    EQUALITY_DELETES,
    Entry,
    PartitionId,
    fetch_manifests,
)
from compaction_assets.iceberg.manifests.manifest_list import NEVER, Manifest, oldest_data
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.payloads import RowPayload
from compaction_assets.model import RewrittenGroup, StagedRecord
from compaction_assets.parquet.limits import Limits


@dataclass(frozen=True, slots=True, eq=False)
class StagedGroup:
    rewritten: RewrittenGroup
    payload: payloads.GroupPayload
    changes_rows: bool

    @property
    def index(self) -> int:
        return self.rewritten.group.index

    @property
    def rows(self) -> RowPayload:
        return payloads.row_payload(self.rewritten.payload)

    def partition_of(self, output: payloads.OutputPayload) -> PartitionId:
        if self.payload.new_spec and output.partition is not None:
            return self.payload.new_spec[0], output.partition
        return self.payload.partition_id


class Staged:
    """A staged record with its payloads decoded."""

    def __init__(self, record: StagedRecord) -> None:
        self.record = record
        self.id = record.rewrite.id
        self.base = payloads.shared_payload(record.rewrite.payload)
        self.groups = [
            StagedGroup(g, payloads.group_payload(g.group.payload), record.rewrite.changes_rows)
            for g in record.groups
        ]
        of_groups = (
            entry for g in self.groups for entry in (*g.payload.inputs, *g.payload.deletes)
        )
        self.known_entries = list(dict.fromkeys(chain(of_groups, self.base.entries)))


class HeadView:
    """The head, as far as it concerns one record."""

    def __init__(
        self,
        record: Staged,
        entries: Iterable[Entry],
        specs: Mapping[int, Partitioning],
        reader: "HeadReader",
        listed: Sequence[tuple[str, Manifest]],
    ) -> None:
        self.partitions = {key for group in record.groups for key in group.payload.partition_ids}
        self.named_files, self.positions = reader.named_files, reader.positions
        self._record, self._reader, self._listed = record, reader, listed
        self._specs, self.purges = specs, record.base.purges
        self._whole = set(record.base.whole_partitions)
        self._last_sequence_number = record.base.last_sequence_number
        self.data_files: dict[str, list[Entry]] = {}
        self.deletes: list[Entry] = []
        for entry in entries:
            if entry.content == DATA:
                self.data_files.setdefault(entry.location, []).append(entry)
            else:
                self.deletes.append(entry)
        self.delete_index = DeleteIndex(self.deletes, specs)

    def changed_deletes(self, partition: PartitionId) -> set[Entry]:
        """Those added or removed since the base, in the partition or for the whole table."""
        known = (entry for entry in self._record.known_entries if entry.content != DATA)
        changed = {delete.anywhere for delete in known} ^ {d.anywhere for d in self.deletes}
        everywhere = {delete.anywhere for delete in self.delete_index.global_deletes}
        return {d for d in changed if d.partition_id == partition or d in everywhere}

    def sees_all_under(self, delete: Entry) -> bool:
        """Whether `data_files` has every file of its partition that this delete could apply to."""
        is_old = delete.sequence_number <= self._last_sequence_number
        return is_old and delete.partition_id in self._whole

    def data_older_than(self, sequence_number: int) -> list[Entry]:
        """In any partition. Reads the data manifests that may hold such a file."""
        return self._reader.data_older_than(sequence_number, self._listed, self._specs)

    def live_anywhere(self, locations: Set[str]) -> set[str]:
        """Those of these data files that any partition holds. Reads every data manifest."""
        return self._reader.live_among(locations, self._listed) if locations else set()


class HeadReader:
    def __init__(self, io: FileIO, records: Sequence[Staged]) -> None:
        self.manifests_read = 0
        self.named_files = NamedFiles(io)
        self._io, self._records = io, records
        self._findings: dict[str, list[Entry]] = {}
        self._older: dict[tuple[str, int], list[Entry]] = {}
        self._sought: set[str] = set()
        self._sought_in: dict[str, set[str]] = {}
        self._positions: dict[StagedGroup, tuple[frozenset[Entry], BitMap64]] = {}
        self._whole = {key for r in records for key in r.base.whole_partitions}
        groups = [group.payload for record in records for group in record.groups]
        self._partitions = self._whole.union(*(group.partition_ids for group in groups))
        self._moved_at = min((g.base_sequence_number for g in groups if g.new_spec), default=NEVER)
        self._last_sequence_number = max((r.base.last_sequence_number for r in records), default=0)
        self._locations = {entry.location for r in records for entry in r.known_entries}
        self._locations |= {output.location for r in records for output in r.record.outputs}

    def views(
        self, manifests: Sequence[tuple[str, Manifest]], specs: Mapping[int, Partitioning]
    ) -> dict[str, HeadView]:
        """A view for each record, by its id, of the head that lists these (digest, manifest)."""
        times_listed = Counter(digest for digest, _ in manifests)
        new_to = {r.id: times_listed.keys() - r.base.manifests for r in self._records}
        unread = set().union(*new_to.values()) - self._findings.keys()
        self._read({d: manifest for d, manifest in manifests if d in unread}, specs)

        views = {}
        for record in self._records:
            new = [self._findings[digest] for digest in sorted(new_to[record.id])]
            entries = chain(record.known_entries, *new)
            live = (entry for entry in entries for _ in range(times_listed.get(entry.manifest, 0)))
            views[record.id] = HeadView(record, live, specs, self, manifests)
        return views

    def live_among(self, locations: Set[str], listed: Sequence[tuple[str, Manifest]]) -> set[str]:
        """Those of these data files that the manifests hold. A retry reads only new manifests."""
        if not locations <= self._sought:
            self._sought.update(locations)
            self._sought_in.clear()
        holding = {digest: row for digest, row in listed if not row.holds_deletes}
        unread = {digest: row for digest, row in holding.items() if digest not in self._sought_in}
        files = fetch_manifests(self._io, list(unread.values()))
        for digest, file in zip(unread, files, strict=True):
            self._sought_in[digest] = self._sought.intersection(dict(file.live_files()))
            self.manifests_read += 1
        return {path for digest in holding for path in self._sought_in[digest] if path in locations}

    def data_older_than(
        self, number: int, listed: Sequence[tuple[str, Manifest]], specs: Mapping[int, Partitioning]
    ) -> list[Entry]:
        holding = [(digest, row) for digest, row in listed if oldest_data([row]) < number]
        unread = {digest: row for digest, row in holding if (digest, number) not in self._older}
        for digest, file in zip(unread, fetch_manifests(self._io, [*unread.values()]), strict=True):
            entries = (s.entry for s in file.live_entries(specs[file.manifest.partition_spec_id]))
            self._older[digest, number] = [e for e in entries if e.sequence_number < number]
            self.manifests_read += 1
        return [entry for digest, _ in holding for entry in self._older[digest, number]]

    def positions(self, group: StagedGroup, deletes: Sequence[Entry]) -> BitMap64:
        """The group's rows that these position deletes remove. Read again only if they change."""
        key = frozenset(delete.anywhere for delete in deletes)
        if group not in self._positions or self._positions[group][0] != key:
            rows = rows_deleted_by_position(self._io, group.payload.inputs, deletes, Limits())
            self._positions[group] = key, rows
        return self._positions[group][1]

    def _read(self, manifests: Mapping[str, Manifest], specs: Mapping[int, Partitioning]) -> None:
        files = fetch_manifests(self._io, list(manifests.values()))
        for digest, file in zip(manifests, files, strict=True):
            stored = file.live_entries(specs[file.manifest.partition_spec_id])
            self._findings[digest] = [s.entry for s in stored if self._matters(s.entry, specs)]
            self.manifests_read += 1

    def _matters(self, entry: Entry, specs: Mapping[int, Partitioning]) -> bool:
        if entry.location in self._locations:
            return True
        if entry.content == DATA:
            # Old enough for a delete that we might drop.
            is_old = entry.sequence_number <= self._last_sequence_number
            return is_old and entry.partition_id in self._whole
        return (
            entry.partition_id in self._partitions
            or is_global(entry, specs)
            or (entry.content == EQUALITY_DELETES and entry.sequence_number > self._moved_at)
            or entry.referenced_location in self._locations
        )
