"""What a run must say of files that are amiss, or that it cannot deal with."""

from collections.abc import Iterator, Mapping, Sequence

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType

from compaction_assets.iceberg.deletes.purge import Purge
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry
from compaction_assets.model import Partition
from compaction_assets.policy import Policy
from compaction_assets.report import format_count


def of_formats(partitions: Sequence[Partition], policy: Policy) -> Iterator[str]:
    count = sum(file.is_foreign for partition in partitions for file in partition.files)
    if count and not policy.convert_formats:
        yield (
            f"ORC or Avro keeps {format_count(count, 'data file')} from being compacted. Set "
            "convert_formats to rewrite them as Parquet."
        )


def of_sizes(sizes: Mapping[str, tuple[int, int]]) -> str:
    """`sizes` has the recorded and the true one, by location."""
    location, (recorded, found) = min(sizes.items())
    return (
        f"The manifests gave wrong sizes for files such as {location}, which has {found:,} bytes "
        f"and not {recorded:,}. The row counts were right, so the rows were rewritten. "
        "Check the writer that added them."
    )


def of_purge(
    purge: Purge,
    partitions: Sequence[Partition],
    staying: Sequence[Entry],
    metadata: TableMetadata,
    policy: Policy,
) -> Iterator[str]:
    """`staying` are the delete files that cannot leave."""
    if others := [
        repr(name)
        for name, ref in metadata.refs.items()
        if ref.snapshot_ref_type == SnapshotRefType.BRANCH and name != policy.branch
    ]:
        yield (
            f"Only the branch {policy.branch!r} is purged, and the same rows may lie in "
            f"{', '.join(others)}. Purge each branch."
        )
    due, stuck = purge.certain | purge.suspected, []
    for part in partitions:
        refusal = next((file.refusal for file in part.files if file.refusal), None)
        shared = refusal and policy.deduplicate_by and "deduplication needs all files"
        reasons = ((file.location, file.refusal or shared) for file in part.files)
        stuck += [(location, why) for location, why in reasons if why and location in due]
    if stuck:
        yield (
            f"{format_count(len(stuck), 'file')} may hold rows to purge, but cannot be "
            f"rewritten, such as {stuck[0][0]}: {stuck[0][1]}. Their rows stay in storage."
        )
    if keys := {
        d.location for d in staying if d.content == EQUALITY_DELETES and purge.is_overdue(d)
    }:
        yield (
            f"The deleted keys in {format_count(len(keys), 'equality delete file')}, such as "
            f"{min(keys)}, cannot be purged: they also apply to data files that are left alone, "
            "or that lie outside this run's partitions. Purge the whole table."
        )
