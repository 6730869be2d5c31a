"""What the branch's head holds of the files that staged rewrites care about.

Manifests never change, so what a plan or an earlier attempt learned from one stays true for as
long as the head lists it. Only manifests that are new to us are read, and of those only the
entries that matter are kept: memory does not grow with the size of the table.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from pyiceberg.io import FileIO

from compaction_assets.iceberg import notes
from compaction_assets.iceberg.delete_index import DeleteIndex, is_global
from compaction_assets.iceberg.entries import DATA, Entry, PartitionId, fetch_manifests
from compaction_assets.iceberg.manifest_list import Manifest
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.position_deletes import NamedFiles
from compaction_assets.target import RewrittenGroup, StagedRecord


@dataclass(frozen=True, slots=True, eq=False)
class StagedGroup:
    rewritten: RewrittenGroup
    notes: notes.GroupNotes

    @property
    def index(self) -> int:
        return self.rewritten.group.index


class Staged:
    """A staged record with its notes decoded."""

    def __init__(self, record: StagedRecord) -> None:
        self.record = record
        self.id = record.rewrite.id
        self.base = notes.shared_notes(record.rewrite.notes)
        self.groups = [StagedGroup(g, notes.group_notes(g.group.notes)) for g in record.groups]
        of_groups = (entry for g in self.groups for entry in (*g.notes.inputs, *g.notes.deletes))
        self.known_entries = list(dict.fromkeys(chain(of_groups, self.base.entries)))


@dataclass(slots=True)
class _Findings:
    entries: list[Entry] = field(default_factory=list)
    oldest_stranger: dict[PartitionId, int] = field(default_factory=dict)


class HeadView:
    """The head, as far as it concerns one record."""

    def __init__(
        self,
        entries: Iterable[Entry],
        strangers: Iterable[Mapping[PartitionId, int]],
        specs: Mapping[int, Partitioning],
        named_files: NamedFiles,
    ) -> None:
        self.named_files = named_files
        self.data_files: dict[str, list[Entry]] = {}
        self.deletes: list[Entry] = []
        for entry in entries:
            if entry.content == DATA:
                self.data_files.setdefault(entry.location, []).append(entry)
            else:
                self.deletes.append(entry)
        self.delete_index = DeleteIndex(self.deletes, specs)
        self.oldest_stranger: dict[PartitionId, int] = {}
        """By partition, the lowest sequence number among data files not in `data_files`."""
        for partition, oldest in chain.from_iterable(found.items() for found in strangers):
            self.oldest_stranger[partition] = min(
                oldest, self.oldest_stranger.get(partition, oldest)
            )


class HeadReader:
    def __init__(self, io: FileIO, records: Sequence[Staged]) -> None:
        self.manifests_read = 0
        self._io, self._records = io, records
        self._findings: dict[str, _Findings] = {}
        self._partitions = {group.notes.partition_id for r in records for group in r.groups}
        self._locations = {entry.location for r in records for entry in r.known_entries}
        self._locations |= {output.location for r in records for output in r.record.outputs}
        self._named_files = NamedFiles(io, self._locations)

    def views(
        self, manifests: Sequence[tuple[str, Manifest]], specs: Mapping[int, Partitioning]
    ) -> dict[str, HeadView]:
        """A view for each record, by its id, of the head that lists these (digest, manifest)."""
        times_listed: dict[str, int] = defaultdict(int)
        for digest, _ in manifests:
            times_listed[digest] += 1
        new_to = {r.id: times_listed.keys() - r.base.manifests for r in self._records}
        unread = set().union(*new_to.values()) - self._findings.keys()
        self._read({d: manifest for d, manifest in manifests if d in unread}, specs)

        views = {}
        for record in self._records:
            new = [self._findings[digest] for digest in sorted(new_to[record.id])]
            entries = chain(record.known_entries, *(findings.entries for findings in new))
            live = (entry for entry in entries for _ in range(times_listed.get(entry.manifest, 0)))
            strangers = (found.oldest_stranger for found in new)
            views[record.id] = HeadView(live, strangers, specs, self._named_files)
        return views

    def _read(self, manifests: Mapping[str, Manifest], specs: Mapping[int, Partitioning]) -> None:
        files = fetch_manifests(self._io, list(manifests.values()))
        for digest, file in zip(manifests, files, strict=True):
            found = _Findings()
            for stored in file.live_entries(specs[file.manifest.partition_spec_id]):
                entry = stored.entry
                nearby = entry.partition_id in self._partitions
                if entry.location in self._locations or (
                    entry.content != DATA
                    and (
                        nearby
                        or is_global(entry, specs)
                        or entry.referenced_location in self._locations
                    )
                ):
                    found.entries.append(entry)
                elif nearby:
                    oldest = found.oldest_stranger.get(entry.partition_id, entry.sequence_number)
                    found.oldest_stranger[entry.partition_id] = min(oldest, entry.sequence_number)
            self._findings[digest] = found
            self.manifests_read += 1
