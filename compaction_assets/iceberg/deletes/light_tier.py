"""Choose where delete files are replaced while the data files that they apply to stay.

A delete file that covers many data files can leave only if all of them are dealt with. So it is
taken only then, and otherwise counts towards rewriting them.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass

from compaction_assets.iceberg import payloads
from compaction_assets.iceberg.deletes.delete_counts import DeleteCounts
from compaction_assets.iceberg.deletes.delete_index import DeleteIndex, is_global, is_older
from compaction_assets.iceberg.deletes.key_reach import KeyBounds, KeyReach
from compaction_assets.iceberg.deletes.position_deletes import is_readable
from compaction_assets.iceberg.deletes.purge import Purge
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry, PartitionId
from compaction_assets.iceberg.manifests.manifest_list import NEVER
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.model import DeleteFiles
from compaction_assets.report import format_count


class Obstacles:
    """The data files that cannot be dealt with, by the age of the oldest."""

    def __init__(self, specs: Mapping[int, Partitioning], oldest_unseen: int = NEVER) -> None:
        self._specs, self._oldest_anywhere = specs, oldest_unseen
        self._oldest: dict[PartitionId, int] = defaultdict(lambda: NEVER)

    def add(self, file: Entry) -> None:
        self.add_elsewhere(file.sequence_number)
        self._oldest[file.partition_id] = min(self._oldest[file.partition_id], file.sequence_number)

    def add_elsewhere(self, sequence_number: int) -> None:
        """One that is in the way only of deletes for the whole table."""
        self._oldest_anywhere = min(self._oldest_anywhere, sequence_number)

    def hold_back(self, delete: Entry) -> bool:
        if is_global(delete, self._specs):
            return is_older(self._oldest_anywhere, delete)
        is_shared = delete.content == EQUALITY_DELETES or not delete.referenced_location
        return is_shared and is_older(self._oldest[delete.partition_id], delete)


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """A partition, as it will be once the files that are chosen for it have been rewritten."""

    staying: Sequence[Entry]
    deletes: Sequence[Entry]
    """Those that are filed under it."""
    dangling: Sequence[Entry]
    is_rewritten: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class LightTier:
    index: DeleteIndex
    bounds: Mapping[str, KeyBounds]
    compactions: Collection[int]
    format_version: int
    base_sequence_number: int
    threshold: int | None
    """None if the user has asked for data files to be rewritten in its place."""
    by_partition: bool
    purge: Purge | None
    must_stay: Container[Entry]

    def choose(self, candidates: Sequence[Candidate]) -> list[tuple[DeleteFiles, str] | None]:
        """For each, what to replace and why."""
        movable = [self._movable(candidate) for candidate in candidates]
        reasons = [self._reason(*pair) for pair in zip(candidates, movable, strict=True)]
        everywhere = set(self.index.global_deletes)
        taken = {
            d for ds, why in zip(movable, reasons, strict=True) if why for d in ds
        } & everywhere
        chosen: list[tuple[DeleteFiles, str] | None] = []
        for candidate, deletes, reason in zip(candidates, movable, reasons, strict=True):
            if not reason and not taken.isdisjoint(deletes):
                reason = "equality deletes for the whole table are converted"
            if reason:
                chosen.append(
                    (self._files(candidate.staying, deletes), self._told(deletes, reason))
                )
            elif candidate.dangling and not candidate.is_rewritten:
                told = f"{format_count(len(candidate.dangling), 'dangling delete file')} to drop"
                chosen.append((self._files((), candidate.dangling), f"light tier: {told}"))
            else:
                chosen.append(None)
        return chosen

    def _movable(self, candidate: Candidate) -> list[Entry]:
        if not candidate.staying:
            return []
        applying = self.index.applying_to(candidate.staying)
        if not all(map(is_readable, applying)):
            return []
        if self.format_version > 2:
            # Those that vectors hide by now have only to be dropped.
            hidden = (
                d for d in candidate.deletes if _is_position_file(d) and not d.referenced_location
            )
            named = (d for file in candidate.staying for d in self.index.naming(file))
            applying = list(dict.fromkeys([*applying, *hidden, *named]))
        # A vector must hold all that is deleted by position, wherever else that stays.
        return [d for d in applying if d.content != EQUALITY_DELETES or d not in self.must_stay]

    def _reason(self, candidate: Candidate, deletes: Sequence[Entry]) -> str | None:
        leaving = [delete for delete in deletes if delete not in self.must_stay]
        if not leaving:
            return None
        if self.threshold:
            counts = DeleteCounts(candidate.staying, self.index, self.compactions)
            most = max(counts.delete_files(set(leaving).__contains__))
            if most >= self.threshold:
                return f"{most:,} of them apply to the same file"
            if candidate.is_rewritten and any(d.content == EQUALITY_DELETES for d in leaving):
                return "equality deletes slow down the files that stay"
        if self.format_version > 2 and any(map(_is_position_file, leaving)):
            return "format version 3 has vectors in place of position files"
        # An equality delete holds its keys itself, even if it reaches no file.
        if (purge := self.purge) and (
            any(file.location in purge.suspected for file in candidate.staying)
            or any(d.content == EQUALITY_DELETES and purge.is_overdue(d) for d in leaving)
        ):
            return "some of their deletes are older than purge_deletes_older_than"
        return None

    def _told(self, deletes: Sequence[Entry], reason: str) -> str:
        into = "one position file for " + (
            "the partition" if self.by_partition else "each data file"
        )
        into = "one vector for each data file" if self.format_version > 2 else into
        return f"light tier: {format_count(len(deletes), 'delete file')} into {into}, as {reason}"

    def _files(self, staying: Sequence[Entry], deletes: Sequence[Entry]) -> DeleteFiles:
        reach = KeyReach([d for d in deletes if d.content == EQUALITY_DELETES], self.bounds)
        payload = payloads.GroupPayload(
            format_version=self.format_version,
            base_sequence_number=self.base_sequence_number,
            inputs=tuple(staying),
            deletes=tuple(deletes),
            reached_since={f.location: n for f in staying if (n := reach.oldest(f)) is not None},
        )
        return DeleteFiles(
            locations=tuple(delete.location for delete in deletes),
            size_bytes=sum(delete.content_size_bytes or delete.size_bytes for delete in deletes),
            rows=sum(delete.rows for delete in deletes),
            payload=payloads.encode(payload),
        )


def _is_position_file(delete: Entry) -> bool:
    return delete.content != EQUALITY_DELETES and not delete.is_vector
