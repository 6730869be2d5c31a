"""Our snapshot's summary: Java's counters, and the staged rewrites that it commits."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, Summary

from compaction_assets.iceberg.manifests.entries import DATA, EQUALITY_DELETES, Entry
from compaction_assets.model import Verdict

REWRITES = "compaction-assets.rewrites"
"""Rewrite ids, separated by commas. Each is followed by `!<index>` for each file group left out."""

_TOTALS = (
    "records",
    "data-files",
    "delete-files",
    "files-size",
    "position-deletes",
    "equality-deletes",
)


def summarize(
    parent: Snapshot,
    added: Sequence[Entry],
    removed: Sequence[Entry],
    manifests: Mapping[str, int],
    left_out: Mapping[str, Collection[int]],
    operation: Operation,
) -> Summary:
    gained, lost = _count(added), _count(removed)
    counters = {f"added-{name}": amount for name, amount in gained.items()}
    for name, amount in lost.items():
        counters[f"{'deleted' if name in ('records', 'data-files') else 'removed'}-{name}"] = amount
    counters["changed-partition-count"] = len({entry.partition_id for entry in (*added, *removed)})
    counters |= {f"manifests-{name}": amount for name, amount in manifests.items()}
    for name in _TOTALS:
        before = counter(parent, f"total-{name}")
        if before is not None and (total := before + gained[name] - lost[name]) >= 0:
            counters[f"total-{name}"] = total
    rewrites = ",".join("!".join([id, *map(str, groups)]) for id, groups in left_out.items())
    texts = {name: str(amount) for name, amount in counters.items()}
    return Summary(operation, **texts, **({REWRITES: rewrites} if rewrites else {}))


def properties_of(snapshot: Snapshot) -> Mapping[str, str]:
    return snapshot.summary.additional_properties if snapshot.summary else {}


def counter(snapshot: Snapshot, name: str) -> int | None:
    text = str(properties_of(snapshot).get(name))
    return int(text) if text.isdecimal() else None


def is_append(snapshot: Snapshot) -> bool:
    return snapshot.summary is not None and snapshot.summary.operation == Operation.APPEND


def keeps_rows(snapshot: Snapshot) -> bool:
    """Whether it says that it has exactly its parent's rows, as our converted deletes do."""
    operation = snapshot.summary.operation if snapshot.summary else None
    is_conversion = operation == Operation.DELETE and REWRITES in properties_of(snapshot)
    return is_conversion or operation == Operation.REPLACE


def last_compacted_at(metadata: TableMetadata) -> float | None:
    """By us or by another tool. A rewrite of manifests is a `replace` that removes no file."""
    times = (
        snapshot.timestamp_ms / 1000
        for snapshot in metadata.snapshots
        if REWRITES in properties_of(snapshot)
        or (keeps_rows(snapshot) and counter(snapshot, "deleted-data-files"))
    )
    return max(times, default=None)


def committed_rewrites(metadata: TableMetadata) -> dict[str, Verdict]:
    """The verdicts that retained snapshots record, by rewrite id."""
    verdicts = {}
    for snapshot in metadata.snapshots:
        for rewrite in filter(None, (properties_of(snapshot).get(REWRITES) or "").split(",")):
            rewrite_id, *left_out = rewrite.split("!")
            conflicts = dict.fromkeys(map(int, left_out), "it conflicted with another commit")
            verdicts[rewrite_id] = Verdict(snapshot_id=snapshot.snapshot_id, conflicts=conflicts)
    return verdicts


def _count(entries: Sequence[Entry]) -> Counter[str]:
    counts = Counter({"records": 0, "data-files": 0, "files-size": 0})
    for entry in entries:
        counts["files-size"] += entry.content_size_bytes or entry.size_bytes
        if entry.content == DATA:
            counts["records"] += entry.rows
            counts["data-files"] += 1
        else:
            kind = "equality" if entry.content == EQUALITY_DELETES else "position"
            counts["delete-files"] += 1
            counts["dvs" if entry.is_vector else f"{kind}-delete-files"] += 1
            counts[f"{kind}-deletes"] += entry.rows
    return counts
