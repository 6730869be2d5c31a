"""Choose the snapshots and refs to expire: Java's rules, and two of our own that keep more."""

import difflib
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg import properties
from compaction_assets.iceberg.commits.history import lineage_of
from compaction_assets.iceberg.commits.summary import committed_rewrites, properties_of
from compaction_assets.policy import Maintenance
from compaction_assets.policy.table_properties import Retention
from compaction_assets.policy.times import cutoff_of

_DAY_MS = 86_400_000
# Flink takes a new job id at each deployment, so old ones must not hold history for ever.
_WRITER_RETIRED_MS = 7 * _DAY_MS
# High enough to tell two writers apart whose keys only end alike.
_ALIKE = 0.8
_FLINK_CHECKPOINT = "flink.max-committed-checkpoint-id"
_SPARK_QUERY = "spark.sql.streaming.queryId"
_KAFKA_OFFSETS = "kafka.connect.offsets."


@dataclass(frozen=True, slots=True)
class Expiring:
    snapshot_ids: frozenset[int]
    refs: frozenset[str]
    kept_for_checkpoints: int
    cutoff: str | None
    keys_not_found: frozenset[str]
    held_by: tuple[str, ...]


def of_table(metadata: TableMetadata) -> Retention:
    age_ms = _setting(metadata, "max-snapshot-age-ms", 5 * _DAY_MS)
    return Retention(age_ms, _setting(metadata, "min-snapshots-to-keep", 1, 1))


def _setting(metadata: TableMetadata, name: str, default: int, least: int = 0) -> int:
    return properties.number(metadata.properties, f"history.expire.{name}", default, least=least)


def choose(
    metadata: TableMetadata, options: Maintenance, staged: Container[str], now_ms: float
) -> Expiring:
    """`staged` holds the ids of rewrites that still have a record."""

    own = of_table(metadata)
    max_age: float = own.age_ms
    if options.expire_older_than is not None:
        max_age = now_ms - round(1000 * cutoff_of(options.expire_older_than, now_ms / 1000), 3)
    least = options.retain_last or own.snapshots
    max_ref_age = _setting(metadata, "max-ref-age-ms", 2**63 - 1)

    snapshots = {snapshot.snapshot_id: snapshot for snapshot in metadata.snapshots}
    refs = {
        name: ref
        for name, ref in metadata.refs.items()
        if name == MAIN_BRANCH
        or not options.expires_by_age
        or ref.snapshot_id not in snapshots
        or now_ms - snapshots[ref.snapshot_id].timestamp_ms <= (ref.max_ref_age_ms or max_ref_age)
    }
    kept = {ref.snapshot_id for ref in refs.values()} | {metadata.current_snapshot_id}
    referenced, for_checkpoints = set(kept), set[int]()
    keys_not_found = set(options.checkpoint_keys)
    holders: dict[str, set[int]] = defaultdict(set)
    retained: dict[str, set[int]] = defaultdict(set)
    for name, ref in refs.items():
        holders[f"the {ref.snapshot_ref_type.value} {name!r}"].add(ref.snapshot_id)
        if ref.snapshot_ref_type != SnapshotRefType.BRANCH:
            continue
        line = [snapshot for snapshot in lineage_of(metadata, ref.snapshot_id).values() if snapshot]
        referenced.update(snapshot.snapshot_id for snapshot in line)
        for count, snapshot in enumerate(line):
            is_young = now_ms - snapshot.timestamp_ms <= (ref.max_snapshot_age_ms or max_age)
            if count >= (ref.min_snapshots_to_keep or least) and not is_young:
                break
            kept.add(snapshot.snapshot_id)
            if count:
                rule = "max-snapshot-age-ms" if is_young else "min-snapshots-to-keep"
                rule = "retain_last" if options.retain_last and not is_young else rule
                retained[f"the {rule} of the branch {name!r}"].add(snapshot.snapshot_id)
        if options.keep_checkpoints:
            for_checkpoints.update(s.snapshot_id for s in line[: _checkpoint_depth(line)])
        # A writer that the user has named never counts as retired.
        for key in options.checkpoint_keys:
            if depth := next((n for n, s in enumerate(line, 1) if key in properties_of(s)), 0):
                for_checkpoints.update(s.snapshot_id for s in line[:depth])
                keys_not_found.discard(key)
    kept.update(
        snapshot_id
        for snapshot_id, snapshot in snapshots.items()
        if snapshot_id not in referenced and now_ms - snapshot.timestamp_ms <= max_age
    )
    if options.retain_last and (head := metadata.current_snapshot_id) in snapshots:
        # A snapshot that was expired by its id has cut the older ones off from the branch.
        line = [snapshot for snapshot in lineage_of(metadata, head).values() if snapshot]
        cut_off = sorted(
            (s.timestamp_ms, id)
            for id, s in snapshots.items()
            if id not in referenced and s.timestamp_ms <= line[-1].timestamp_ms
        )
        kept.update(id for _, id in cut_off[::-1][: max(least - len(line), 0)])
    # Without the snapshot that committed it, a staged rewrite could be committed again.
    committed = committed_rewrites(metadata).items()
    settling = {v.snapshot_id for id, v in committed if id in staged and v.snapshot_id is not None}
    kept |= settling
    holders |= {"a writer's checkpoint": for_checkpoints, "a staged rewrite's record": settling}
    old = {id for id, snapshot in snapshots.items() if now_ms - snapshot.timestamp_ms > max_age}
    old.discard(metadata.current_snapshot_id or 0)
    if not options.expires_by_age:
        kept, old = set(snapshots), set()
    named = snapshots.keys() & options.expire_snapshot_ids
    _refuse_if_held(named, holders)
    return Expiring(
        snapshot_ids=frozenset(snapshots.keys() - kept - for_checkpoints | named),
        refs=frozenset(metadata.refs.keys() - refs.keys()),
        kept_for_checkpoints=len(for_checkpoints - kept),
        cutoff=_as_date(now_ms - max_age) if options.expires_by_age else None,
        keys_not_found=frozenset(keys_not_found),
        held_by=tuple(holder for holder, ids in (holders | retained).items() if ids & old - named),
    )


def _refuse_if_held(named: Set[int], holders: Mapping[str, Set[int]]) -> None:
    for holder, ids in holders.items():
        if held := named & ids:
            raise InvalidPolicyError(
                f"expire_snapshot_ids cannot have {min(held)}: {holder} needs that snapshot. No "
                "snapshot was expired. Leave it out."
            )


def misspelled_keys(metadata: TableMetadata, keys: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each key that no snapshot holds, with a similar one that is held but was not named."""
    held = (
        {key for snapshot in metadata.snapshots for key in properties_of(snapshot)}
        if keys
        else set()
    )
    others = {key.casefold(): key for key in sorted(held.difference(keys))}
    for key in keys:
        if key not in held:
            for close in difflib.get_close_matches(key.casefold(), others, n=1, cutoff=_ALIKE):
                yield key, others[close]


def _as_date(time_ms: float) -> str:
    # A retention of "for ever" reaches back before any date, and no snapshot is older than 1970.
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=max(time_ms, 0))
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _checkpoint_depth(line: Sequence[Snapshot]) -> int:
    """A restarted writer walks from the head to its checkpoint, and repeats rows if it cannot."""
    depth, newest_ms, seen = 0, None, set[str]()
    for count, snapshot in enumerate(line, 1):
        if writers := _writers(snapshot) - seen:
            newest_ms = newest_ms or snapshot.timestamp_ms
            if newest_ms - snapshot.timestamp_ms > _WRITER_RETIRED_MS:
                break
            depth, seen = count, seen | writers
    return depth


def _writers(snapshot: Snapshot) -> set[str]:
    summary = properties_of(snapshot)
    writers = {key for key in summary if key.startswith(_KAFKA_OFFSETS)}
    if _FLINK_CHECKPOINT in summary:
        writers.add(f"flink {summary.get('flink.job-id')} {summary.get('flink.operator-id')}")
    if _SPARK_QUERY in summary:
        writers.add(f"spark {summary[_SPARK_QUERY]}")
    return writers
