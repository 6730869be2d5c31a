"""Which delete files apply to which data files, judged by metadata alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter

from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry, PartitionId
from compaction_assets.iceberg.partitions import Partitioning

_PARTITION = attrgetter("spec_id", "partition")


def is_global(delete: Entry, specs: Mapping[int, Partitioning]) -> bool:
    return delete.content == EQUALITY_DELETES and specs[delete.spec_id].is_unpartitioned


def is_older(file_sequence_number: int, delete: Entry) -> bool:
    """Whether rows of this age are old enough for the delete to apply to them."""
    if delete.content == EQUALITY_DELETES:
        return file_sequence_number < delete.sequence_number
    return file_sequence_number <= delete.sequence_number


def with_two_vectors(deletes: Iterable[Entry]) -> str | None:
    """A data file that has more than one vector, which means that the table is corrupt."""
    counts = Counter(delete.referenced_location for delete in deletes if delete.is_vector)
    return next((location for location, count in counts.items() if count > 1), None)


class DeleteIndex:
    def __init__(self, deletes: Iterable[Entry], specs: Mapping[int, Partitioning]) -> None:
        self.global_deletes: list[Entry] = []
        self._by_file: dict[str, list[Entry]] = defaultdict(list)
        self._by_partition: dict[PartitionId, list[Entry]] = defaultdict(list)
        for delete in deletes:
            if is_global(delete, specs):
                self.global_deletes.append(delete)
            elif delete.content != EQUALITY_DELETES and delete.referenced_location:
                self._by_file[delete.referenced_location].append(delete)
            else:
                self._by_partition[delete.partition_id].append(delete)

    def file_scoped(self, file: Entry) -> list[Entry]:
        """The deletes that name this file. A vector stands in for all position delete files."""
        deletes = self.naming(file)
        return [delete for delete in deletes if delete.is_vector] or deletes

    def has_vector(self, file: Entry) -> bool:
        return any(delete.is_vector for delete in self.file_scoped(file))

    def naming(self, file: Entry) -> list[Entry]:
        """Like `file_scoped`, but with those too that a vector hides."""
        named = self._by_file.get(file.location, ())
        return [delete for delete in named if is_older(file.sequence_number, delete)]

    def shared(self, partition: PartitionId) -> list[Entry]:
        """The deletes that may apply to any file of a partition that is old enough."""
        return [*self._by_partition.get(partition, ()), *self.global_deletes]

    def applying_to(self, files: Sequence[Entry]) -> list[Entry]:
        """The deletes that apply to at least one of these files."""
        found = [self._applying_in_partition(list(own)) for _, own in groupby(files, _PARTITION)]
        return found[0] if len(found) == 1 else list(dict.fromkeys(chain.from_iterable(found)))

    def _applying_in_partition(self, files: Sequence[Entry]) -> list[Entry]:
        scoped = [self.file_scoped(file) for file in files]
        oldest = min(file.sequence_number for file in files)
        oldest_without_vector = min(
            (
                file.sequence_number
                for file, deletes in zip(files, scoped, strict=True)
                if not (deletes and deletes[0].is_vector)
            ),
            default=2**63,
        )
        shared = (
            delete
            for delete in self.shared(files[0].partition_id)
            if is_older(
                oldest if delete.content == EQUALITY_DELETES else oldest_without_vector, delete
            )
        )
        return [*chain.from_iterable(scoped), *shared]
