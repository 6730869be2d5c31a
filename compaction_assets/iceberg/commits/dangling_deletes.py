"""Find the delete files that apply to nothing once a commit has swapped its files.

Keeping one too long is harmless and dropping one too soon brings rows back, so a delete goes only
where every file that it could apply to is in view. A vector must go with its data file.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence, Set

from compaction_assets.iceberg.commits.head import HeadView
from compaction_assets.iceberg.deletes.delete_index import is_global, is_older
from compaction_assets.iceberg.deletes.position_deletes import is_readable
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry, PartitionId
from compaction_assets.iceberg.manifests.manifest_list import NEVER
from compaction_assets.iceberg.partitions import Partitioning


def find_dangling(
    head: HeadView,
    specs: Mapping[int, Partitioning],
    removed: Collection[str],
    outputs: Sequence[Entry],
    oldest_anywhere: int,
    leaving: Container[Entry] = (),
) -> list[Entry]:
    """Those that are `leaving` anyway are passed over."""
    if not head.deletes:
        return []
    staying = {
        location: entries
        for location, entries in head.data_files.items()
        if location not in removed
    }
    oldest_staying = _oldest(entry for entries in staying.values() for entry in entries)
    oldest_output = _oldest(outputs)

    def is_gone(location: str, delete: Entry) -> bool:
        return location in removed or (head.sees_all_under(delete) and location not in staying)

    dangling, undecided, fileless = [], [], []
    for delete in (delete for delete in head.deletes if delete not in leaving):
        oldest = oldest_staying[delete.partition_id]
        if is_global(delete, specs):
            is_dangling = not is_older(oldest_anywhere, delete)
        elif delete.content == EQUALITY_DELETES:
            oldest = min(oldest, oldest_output[delete.partition_id])
            is_dangling = head.sees_all_under(delete) and not is_older(oldest, delete)
        elif delete.referenced_location:
            is_dangling = delete.referenced_location in removed
            if not is_dangling and is_gone(delete.referenced_location, delete):
                fileless.append(delete)
        else:
            # No delete names an output, whatever the sequence numbers say.
            is_dangling = head.sees_all_under(delete) and not is_older(oldest, delete)
            if not is_dangling and is_readable(delete) and delete.partition_id in head.partitions:
                undecided.append(delete)
        if is_dangling:
            dangling.append(delete)
    # Readers apply these by path, even if a writer filed one under another partition than its file.
    elsewhere = head.live_anywhere({delete.referenced_location or "" for delete in fileless})
    dangling += [delete for delete in fileless if delete.referenced_location not in elsewhere]
    head.named_files.read(undecided)
    dangling += [d for d in undecided if all(is_gone(path, d) for path in head.named_files[d])]
    return unless_listed_again(set(dangling), head.deletes)


def unless_listed_again(leaving: Set[Entry], deletes: Sequence[Entry]) -> list[Entry]:
    """A file that was committed twice has two entries, and removal by name would take both."""
    needed = {delete.file_id for delete in deletes if delete not in leaving}
    return [delete for delete in deletes if delete.file_id not in needed]


def _oldest(entries: Iterable[Entry]) -> dict[PartitionId, int]:
    oldest: dict[PartitionId, int] = defaultdict(lambda: NEVER)
    for entry in entries:
        oldest[entry.partition_id] = min(oldest[entry.partition_id], entry.sequence_number)
    return oldest
