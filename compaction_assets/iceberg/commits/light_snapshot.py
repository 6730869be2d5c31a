"""The snapshot of the light tier, which changes delete files alone.

Converted equality deletes go into a `delete` snapshot, and take its sequence number. Only there
does Java's rewrite look for new positions on its inputs. Were it to miss them, it would commit the
deleted rows again, under a number from before the equality delete that is gone by then.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain

from pyiceberg.io import FileIO
from pyiceberg.table.snapshots import Operation

from compaction_assets.iceberg.commits.conversion import Conversion, Reread, oldest_of
from compaction_assets.iceberg.commits.dangling_deletes import find_dangling, unless_listed_again
from compaction_assets.iceberg.commits.new_manifests import NewManifests, removals_of
from compaction_assets.iceberg.commits.snapshot_producer import Change, HeadList
from compaction_assets.iceberg.deletes.delete_index import is_global, is_older
from compaction_assets.iceberg.deletes.writing import NewDeletes
from compaction_assets.iceberg.manifests.entries import Entry, PartitionId
from compaction_assets.iceberg.manifests.manifest_list import oldest_data

_CONVERTING = Operation.DELETE


def equalities_replaced(conversions: Sequence[Conversion], listed: HeadList) -> set[Entry]:
    """Those for which every older data file at the head has had its hits found."""
    takers: dict[Entry, list[Conversion]] = defaultdict(list)
    for conversion in conversions:
        for delete in conversion.equalities:
            takers[delete].append(conversion)
    newest = max((d.sequence_number for d in takers if is_global(d, listed.specs)), default=0)
    anywhere = conversions[0].head.data_older_than(newest) if newest else []

    @cache
    def oldest_left_out(converting: tuple[Conversion, ...], partition: PartitionId | None) -> int:
        covered = {file.location for conversion in converting for file in conversion.files}
        seen = chain.from_iterable(converting[0].head.data_files.values())
        files = anywhere if partition is None else (f for f in seen if f.partition_id == partition)
        return oldest_of(file for file in files if file.location not in covered)

    def is_replaced(delete: Entry, converting: tuple[Conversion, ...]) -> bool:
        if is_global(delete, listed.specs):
            return not is_older(oldest_left_out(converting, None), delete)
        oldest = oldest_left_out(converting, delete.partition_id)
        return converting[0].head.sees_all_under(delete) and not is_older(oldest, delete)

    return {delete for delete, some in takers.items() if is_replaced(delete, tuple(some))}


def replace_deletes(
    io: FileIO,
    conversions: Sequence[Conversion],
    equalities: set[Entry],
    listed: HeadList,
    new_manifests: NewManifests,
    reread: Reread,
) -> Change | None:
    """None if no delete file would come or go. `equalities` are those that are replaced."""
    converts = any(conversion.equalities for conversion in conversions)
    wanted: list[NewDeletes] = []
    leaving = set(equalities)
    for conversion in conversions:
        new, needless = conversion.rewritten_deletes(io, reread, keeps_number=not converts)
        wanted += new
        leaving.update(needless)
    views = dict.fromkeys(conversion.head for conversion in conversions)
    oldest = oldest_data(listed.rows)
    for view in views:
        leaving.update(find_dangling(view, listed.specs, (), (), oldest, leaving))
    removed = unless_listed_again(leaving, list(dict.fromkeys(d for v in views for d in v.deletes)))
    if not (wanted or removed):
        return None
    added, removals = new_manifests.deleting(wanted), removals_of(removed)
    written = new_manifests.adding(added)
    written += new_manifests.removing(removals, dict(listed.live), deletes=True)
    return Change(
        written=written,
        replaced=removals.keys(),
        added=[file.entry for file in added],
        removed=removed,
        operation=_CONVERTING if converts else Operation.REPLACE,
    )
