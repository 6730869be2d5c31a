"""Find the delete files that apply to nothing once a commit has swapped its files.

Keeping one too long is harmless and dropping one too soon brings rows back, so a delete goes only
where every file that it could apply to is in view. A vector must go with its data file.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from compaction_assets.iceberg.commits.head import HeadView
from compaction_assets.iceberg.deletes.delete_index import is_global, is_older
from compaction_assets.iceberg.deletes.position_deletes import is_readable
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry, PartitionId
from compaction_assets.iceberg.manifests.manifest_list import Manifest
from compaction_assets.iceberg.partitions import Partitioning

_NEVER = 2**63


def oldest_data(manifests: Iterable[Manifest]) -> int:
    """The lowest sequence number among the live data files of a snapshot's manifests."""

    def oldest(row: Manifest) -> int:
        # pyiceberg writes the manifest's own number where its existing entries have 0.
        is_suspect = (
            row.existing_files_count != 0 and row.min_sequence_number >= row.sequence_number
        )
        return 0 if is_suspect else row.min_sequence_number

    holding = (row for row in manifests if not row.holds_deletes and row.may_have_live_entries)
    return min(map(oldest, holding), default=_NEVER)


def find_dangling(
    head: HeadView,
    specs: Mapping[int, Partitioning],
    removed: Collection[str],
    outputs: Sequence[Entry],
    oldest_anywhere: int,
) -> list[Entry]:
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
    for delete in head.deletes:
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
    # A file that was committed twice has two entries, and removal by name would take both.
    needed = {delete.file_id for delete in set(head.deletes).difference(dangling)}
    return [delete for delete in dangling if delete.file_id not in needed]


def _oldest(entries: Iterable[Entry]) -> dict[PartitionId, int]:
    oldest: dict[PartitionId, int] = defaultdict(lambda: _NEVER)
    for entry in entries:
        oldest[entry.partition_id] = min(oldest[entry.partition_id], entry.sequence_number)
    return oldest
