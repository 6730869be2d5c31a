"""One file group of the light tier: the delete files to write, and those that they replace.

It is worked out against the head, so that no writer's delete is lost and no undone one is kept:

1. Every equality delete whose hits are written must still be live.
2. What is deleted by position is taken from the head, and read again wherever it has changed.
3. A delete file leaves only if each live data file that it could apply to has its rows elsewhere.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from pyiceberg.io import FileIO
from pyiceberg.table.metadata import TableMetadata
from pyroaring import BitMap64

from compaction_assets.iceberg import payloads, properties
from compaction_assets.iceberg.commits.head import HeadView, StagedGroup
from compaction_assets.iceberg.commits.validation import positions_uncertain
from compaction_assets.iceberg.deletes.ages import DeleteAges, is_dated
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex, is_older
from compaction_assets.iceberg.deletes.position_deletes import is_readable, positions_by_file
from compaction_assets.iceberg.deletes.writing import NewDeletes
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry
from compaction_assets.iceberg.manifests.manifest_list import NEVER
from compaction_assets.parquet.limits import Limits

# A partition's positions are cut into a few files, so that each can be made in memory.
_POSITIONS_PER_FILE, _MOST_FILES = 2**24, 8

_Positions = tuple[BitMap64, BitMap64]
"""Those of a data file's own deletes, and those of shared ones."""
Reread = dict[tuple[str, frozenset[Entry], frozenset[Entry]], _Positions]
"""What earlier attempts have read, by data file and by the deletes that applied to it."""


@dataclass(eq=False)
class Conversion:
    group: StagedGroup
    head: HeadView
    metadata: TableMetadata

    @cached_property
    def files(self) -> list[Entry]:
        """Its data files that are still there. One that has gone needs no deletes."""
        return [file for file in self.group.payload.inputs if file.location in self.head.data_files]

    @cached_property
    def planned(self) -> set[Entry]:
        return {delete.anywhere for delete in self.group.payload.deletes}

    @cached_property
    def equalities(self) -> list[Entry]:
        """Those whose hits it has."""
        applying = self.head.delete_index.applying_to(self.files) if self.files else ()
        return [d for d in applying if d.content == EQUALITY_DELETES and d.anywhere in self.planned]

    @cached_property
    def positions(self) -> list[Entry]:
        """The position deletes that it takes in. A vector would hide any that it left out."""
        return [
            delete
            for delete in (self.head.delete_index.applying_to(self.files) if self.files else ())
            if delete.content != EQUALITY_DELETES
            and (self._has_vectors or delete.referenced_location or delete.anywhere in self.planned)
        ]

    def conflict(self) -> str | None:
        for file in self.files:
            if [_identity(live) for live in self.head.data_files[file.location]] != [
                _identity(file)
            ]:
                return f"another commit replaced, renumbered or doubled {file.location}"
        return self.equality_undone() or positions_uncertain(self.positions)

    def equality_undone(self) -> str | None:
        oldest = oldest_of(self.files)
        for delete in sorted(self.planned - {d.anywhere for d in self.equalities}, key=_location):
            if delete.content == EQUALITY_DELETES and is_older(oldest, delete):
                return f"the delete file {delete.location} was removed or converted meanwhile"
        return None

    def rewritten_deletes(
        self, io: FileIO, reread: Reread, *, keeps_number: bool
    ) -> tuple[list[NewDeletes], list[Entry]]:
        """The delete files to write, and the position deletes that are needless beside them."""
        index, ages = self._index(self.positions), DeleteAges(self.metadata)
        by_partition = not self._has_vectors and properties.deletes_by_partition(
            self.metadata.properties
        )
        found = payloads.deleted_rows(self.group.rewritten.payload)
        positions = self.positions_at_head(io, found, reread)
        # The first has the least time among those that are new enough for a data file.
        everywhere = sorted(
            (delete for delete in self.positions if not delete.referenced_location),
            key=ages.since_ms,
        )
        new: list[NewDeletes] = []
        needless: list[Entry] = []
        has_news = False
        for file in self.files:
            own, shared = positions[file.location]
            stored = found.get(file.location)
            hits = payloads.loaded_bitmap(stored.by_equality if stored else b"")
            scoped, named = index.file_scoped(file), self.head.delete_index.naming(file)
            has_news = has_news or bool(hits - own - shared)
            is_one = len(scoped) == 1 and scoped[0].is_vector == self._has_vectors
            if is_one and not by_partition and (hits | shared) <= own:
                needless += [delete for delete in named if delete != scoped[0]]
                continue
            needless += named
            if rows := hits | own | shared:
                others = (d for d in everywhere if is_older(file.sequence_number, d))
                sources = [*scoped, *(islice(others, 1) if shared else ())]
                times = [ages.since_ms(delete, file) for delete in sources]
                if hits:
                    times.append(ages.time_of(self.group.payload.reached_since[file.location]))
                new.append(NewDeletes(positions=[(file, rows)], since_ms=min(times)))
        # Without its age in its name, it would keep the same files under suspicion in every purge.
        needs_dating = self.head.purges and not all(map(is_dated, self.positions))
        if by_partition and not (has_news or needs_dating) and len(self.positions) < 2:
            return [], []
        number = (
            max((d.sequence_number for d in self.positions), default=-1) if keeps_number else -1
        )
        new = list(_joined(new)) if by_partition else new
        return [replace(deletes, sequence_number=number) for deletes in new], [
            *needless,
            *self.shared_positions_replaced(),
        ]

    def positions_at_head(
        self, io: FileIO, found: Mapping[str, payloads.DeletedRows], reread: Reread
    ) -> dict[str, _Positions]:
        then, now = self._index(self.planned), self._index(d.anywhere for d in self.positions)
        partition = self.group.payload.partition_id
        shared = frozenset(now.shared(partition))
        is_shared_alike = shared == frozenset(then.shared(partition))
        positions, keys = {}, {}
        for file in self.files:
            scoped = frozenset(now.file_scoped(file))
            if scoped == frozenset(then.file_scoped(file)) and (
                is_shared_alike or now.has_vector(file)
            ):
                positions[file.location] = _as_planned(found.get(file.location))
            else:
                keys[file.location] = file.location, scoped, shared
        stale = [f for f in self.files if f.location in keys and keys[f.location] not in reread]
        own, others = positions_by_file(io, stale, now, Limits())
        for path in map(_location, stale):
            reread[keys[path]] = own.get(path, BitMap64()), others.get(path, BitMap64())
        return positions | {path: reread[key] for path, key in keys.items()}

    def shared_positions_replaced(self) -> list[Entry]:
        """Those that hold no position which is not in a newer file, or hidden by a vector."""
        head, partition = self.head, self.group.payload.partition_id
        live = [f for same in head.data_files.values() for f in same if f.partition_id == partition]
        exposed = [file for file in live if not head.delete_index.has_vector(file)]
        covered, taken = set(map(_location, self.files)), set(self.positions)
        others = {file.location: file for file in exposed if file.location not in covered}
        oldest_exposed, oldest_other = oldest_of(exposed), oldest_of(others.values())
        replaced, undecided = [], []
        for delete in head.delete_index.shared(partition):
            if delete.content != EQUALITY_DELETES and head.sees_all_under(delete):
                if not is_older(oldest_other if delete in taken else oldest_exposed, delete):
                    replaced.append(delete)
                elif delete in taken and is_readable(delete):
                    undecided.append(delete)
        head.named_files.read(undecided)
        return replaced + [d for d in undecided if others.keys().isdisjoint(head.named_files[d])]

    @property
    def _has_vectors(self) -> bool:
        return self.metadata.format_version > 2

    def _index(self, deletes: Iterable[Entry]) -> DeleteIndex:
        return DeleteIndex((delete for delete in deletes if delete.content != EQUALITY_DELETES), {})


def _as_planned(stored: payloads.DeletedRows | None) -> _Positions:
    own, shared = (stored.by_own, stored.by_shared) if stored else (b"", b"")
    return payloads.loaded_bitmap(own), payloads.loaded_bitmap(shared)


def _joined(by_file: Sequence[NewDeletes]) -> Iterator[NewDeletes]:
    total = sum(len(deletes.positions[0][1]) for deletes in by_file)
    most, count = max(_POSITIONS_PER_FILE, total // _MOST_FILES), 0
    some: list[NewDeletes] = []
    for deletes in by_file:
        some.append(deletes)
        count += len(deletes.positions[0][1])
        if count >= most or deletes is by_file[-1]:
            positions = [each.positions[0] for each in some]
            yield NewDeletes(positions=positions, since_ms=min(each.since_ms for each in some))
            some, count = [], 0


def oldest_of(files: Iterable[Entry]) -> int:
    return min((file.sequence_number for file in files), default=NEVER)


def _identity(file: Entry) -> tuple[object, ...]:
    return file.partition_id, file.sequence_number, file.rows, file.size_bytes


def _location(entry: Entry) -> str:
    return entry.location
