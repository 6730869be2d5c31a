"""Describe a snapshot's partitions for the planner, and choose a tier for their files."""

import math
import time
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import cast

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation

from compaction_assets.iceberg import properties, warnings
from compaction_assets.iceberg.commits.summary import REWRITES
from compaction_assets.iceberg.deletes.ages import DeleteAges, is_dated
from compaction_assets.iceberg.deletes.delete_counts import DeleteCounts
from compaction_assets.iceberg.deletes.delete_index import (
    DeleteIndex,
    is_global,
    is_older,
    with_two_vectors,
)
from compaction_assets.iceberg.deletes.light_tier import Candidate, LightTier, Obstacles
from compaction_assets.iceberg.deletes.position_deletes import is_readable
from compaction_assets.iceberg.deletes.purge import Purge
from compaction_assets.iceberg.live_files import LiveFiles
from compaction_assets.iceberg.manifests.entries import EQUALITY_DELETES, Entry, PartitionId
from compaction_assets.iceberg.manifests.manifest_list import NEVER, Manifest, oldest_data
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.model import Choice, InputFile, Partition
from compaction_assets.planning import size_band
from compaction_assets.planning.fingerprints import fingerprint_for, is_output
from compaction_assets.planning.rules import Rules, once_quiet
from compaction_assets.policy.resolution import ResolvedPolicy
from compaction_assets.policy.times import cutoff_of
from compaction_assets.report import format_count


@dataclass(frozen=True, slots=True, kw_only=True)
class TableFile(InputFile):
    entry: Entry
    only_if_deleted: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class TablePartition(Partition):
    id: PartitionId


def entries_of(files: Sequence[InputFile]) -> list[Entry]:
    return [cast(TableFile, file).entry for file in files]


class Selection:
    def __init__(
        self,
        metadata: TableMetadata,
        specs: dict[int, Partitioning],
        manifests: Sequence[Manifest],
        live: LiveFiles,
        policy: ResolvedPolicy,
        rules: Rules,
    ) -> None:
        self.index = DeleteIndex(chain.from_iterable(live.deletes.values()), specs)
        self._metadata, self._specs, self._manifests = metadata, specs, manifests
        self._live, self._policy, self._rules = live, policy, rules
        self._rewrites_for_deletes = "delete_file_threshold" in policy.sources
        self._commit_times = {s.snapshot_id: s.timestamp_ms / 1000 for s in metadata.snapshots}
        self._compactions = {
            s.snapshot_id
            for s in metadata.snapshots
            if s.summary and (s.summary.operation == Operation.REPLACE or s.summary[REWRITES])
        }
        self._listings = Counter(e.location for e in chain.from_iterable(live.data.values()))
        self._table_rows = sum(
            (manifest.added_rows_count or 0) + (manifest.existing_rows_count or 0)
            for manifest in manifests
            if not manifest.holds_deletes
        )
        self._purge = None
        if (age := policy.purge_deletes_older_than) is not None:
            # A writer whose clock runs fast must not put off a purge of everything.
            cutoff_ms = 1000 * cutoff_of(age, time.time()) if age else NEVER
            self._purge = Purge(self.index, DeleteAges(metadata), live.key_bounds, cutoff_ms)
        self._refusals = {key: self._partition_refusal(key) for key in live.data}
        self._obstacles = Obstacles(specs, live.oldest_unseen)
        for file in chain.from_iterable(live.data.values()) if live.deletes else ():
            if self._refusal(file):
                self._obstacles.add(file)
        self.partitions: list[Partition] = [self._describe(key) for key in live.data]

    def warnings(self) -> list[str]:
        found = list(warnings.of_formats(self.partitions, self._policy))
        if self._purge:
            own = (self._live.deletes.get(key, ()) for key in self._live.data)
            staying = list(
                filter(self._obstacles.hold_back, chain(self.index.global_deletes, *own))
            )
            found += warnings.of_purge(
                self._purge, self.partitions, staying, self._metadata, self._policy
            )
        return found

    def choose(self, held: Container[str], now: float, base_sequence_number: int) -> list[Choice]:
        choices = [self._choose_rewrites(part, held, now) for part in self.partitions]
        choices = self._with_moves(choices, held, now)
        if not self._live.deletes:
            return choices
        waiting = Obstacles(self._specs)
        candidates = [
            self._candidate(cast(TablePartition, part), choice, held, waiting)
            for part, choice in zip(self.partitions, choices, strict=True)
        ]
        with_files = [part for part in self.partitions if part.files]
        # A delete for the whole table waits until all its partitions are quiet.
        for part in with_files if len(with_files) > 1 else ():
            if self._once_quiet(Choice(""), part, now).quiet_at:
                waiting.add_elsewhere(entries_of(part.files[:1])[0].sequence_number)
        tier = LightTier(
            index=self.index,
            bounds=self._live.key_bounds,
            compactions=self._compactions,
            format_version=self._metadata.format_version,
            base_sequence_number=base_sequence_number,
            threshold=None if self._rewrites_for_deletes else self._policy.delete_file_threshold,
            by_partition=properties.deletes_by_partition(self._metadata.properties),
            purge=self._purge,
            must_stay={
                delete
                for delete in chain.from_iterable(self._live.deletes.values())
                if self._obstacles.hold_back(delete) or waiting.hold_back(delete)
            },
        )
        for at, chosen in enumerate(tier.choose(candidates)):
            if chosen:
                (files, reason), choice = chosen, choices[at]
                reason = f"{choice.reason}; {reason}" if choice.groups or choice.moved else reason
                choice = replace(choice, reason=reason, light=files)
                choices[at] = self._once_quiet(choice, self.partitions[at], now)
        return choices

    def _with_moves(self, choices: list[Choice], held: Container[str], now: float) -> list[Choice]:
        for at, part in enumerate(self.partitions):
            if not (part.is_in_old_spec and part.files):
                continue
            if not self._policy.repartition:
                hint = "it lies in an old partition spec, which repartition would move it out of"
                choices[at] = replace(choices[at], reason=f"{choices[at].reason}; {hint}")
            elif free := [f for f in part.files if not (f.refusal or f.location in held)]:
                reason = f"{format_count(len(free), 'file')} to move out of an old partition spec"
                others = dict.fromkeys(file.refusal for file in part.files if file.refusal)
                choice = Choice("; ".join([reason, *others]), moved=free)
                choices[at] = self._once_quiet(choice, part, now)
        if any(choice.moved for choice in choices):
            # Rewritten apart, they would lie beside the moved rows as one more small file.
            for at, (part, choice) in enumerate(zip(self.partitions, choices, strict=True)):
                # Where a writer deletes, its next delete would cost all that is pooled.
                deletes = self._live.deletes.get(cast(TablePartition, part).id, ())
                if choice.groups and all(is_global(delete, self._specs) for delete in deletes):
                    files = cast(Iterable[TableFile], chain.from_iterable(choice.groups))
                    moved = [replace(file, only_if_deleted=False) for file in files]
                    choices[at] = Choice(choice.reason, moved=moved)
        return choices

    def _once_quiet(self, choice: Choice, partition: Partition, now: float) -> Choice:
        return once_quiet(choice, partition.files, self._policy, now)

    def _choose_rewrites(self, partition: Partition, held: Container[str], now: float) -> Choice:
        if partition.refusal or not partition.files:
            return Choice(partition.refusal or "it holds only delete files")
        choice = size_band.choose(partition.files, self._rules, held, self._policy, now)
        if not self._purge or choice.quiet_at:
            return choice
        chosen = {file.location for group in choice.groups for file in group}
        suspects = [
            [replace(cast(TableFile, file), only_if_deleted=True)]
            for file in partition.files
            if file.location in self._purge.suspected
            and not (file.refusal or file.location in chosen or file.location in held)
        ]
        if not suspects:
            due = self._purge.certain or self._purge.suspected
            is_early = partition.delete_files and not (chosen or due)
            hint = "; no file has deletes older than purge_deletes_older_than" if is_early else ""
            return replace(choice, reason=choice.reason + hint)
        count = format_count(len(suspects), "file")
        reason = f"{count} to search for rows to purge, and to rewrite only if one is found"
        choice = Choice(
            f"{choice.reason}; {reason}" if chosen else reason,
            [*choice.groups, *suspects],
            choice.fingerprint or fingerprint_for(partition.files, self._rules),
            self._rules.target_bytes,
        )
        return self._once_quiet(choice, partition, now)

    def _candidate(
        self, partition: TablePartition, choice: Choice, held: Container[str], waiting: Obstacles
    ) -> Candidate:
        deletes = self._live.deletes.get(partition.id, [])
        files = cast(Sequence[TableFile], partition.files)
        groups = cast(Sequence[Sequence[TableFile]], [*choice.groups, choice.moved])
        going = {file.location for group in groups for file in group if not file.only_if_deleted}
        # A conversion that awaits its commit has the partition to itself.
        is_busy = any(d.location in held for d in chain(deletes, self.index.global_deletes))
        staying = []
        for file in files:
            if is_busy or file.location in held:
                waiting.add(file.entry)
            elif not (file.refusal or file.location in going):
                staying.append(file.entry)
        return Candidate(
            staying=staying,
            deletes=deletes,
            dangling=[] if is_busy or partition.refusal else self._dangling(partition.id),
            is_rewritten=bool(going),
        )

    def _dangling(self, key: PartitionId) -> list[Entry]:
        """Those that metadata alone shows to apply to nothing, so that a commit will drop them."""
        deletes, files = self._live.deletes.get(key, []), self._live.data[key]
        oldest = min((file.sequence_number for file in files), default=NEVER)
        is_unpartitioned = bool(deletes) and self._specs[key[0]].is_unpartitioned
        oldest_anywhere = oldest_data(self._manifests) if is_unpartitioned else NEVER

        def applies(delete: Entry) -> bool:
            if delete.content != EQUALITY_DELETES and delete.referenced_location:
                return delete.referenced_location in self._listings
            return is_older(oldest_anywhere if is_global(delete, self._specs) else oldest, delete)

        needed = {delete.file_id for delete in deletes if applies(delete)}
        return [delete for delete in deletes if delete.file_id not in needed]

    def _describe(self, key: PartitionId) -> TablePartition:
        entries = self._live.data[key]
        # Version 1 has no sequence numbers, so the commits' times stand in for them.
        entries.sort(key=lambda entry: (entry.sequence_number, self._written_at(entry)))
        deletes = self._applying_in(key)
        deleted_at = max(map(self._written_at, deletes), default=0.0)
        deleted_since = min(map(self._waiting_since, deletes), default=math.inf)
        estimates = self._estimates(entries) if deletes else [(0, 0)] * len(entries)
        foreign = [0] * len(entries)
        if any(delete.is_foreign for delete in deletes):
            counts = DeleteCounts(entries, self.index, self._compactions)
            foreign = list(counts.delete_files(lambda delete: delete.is_foreign))
        files = [
            TableFile(
                location=entry.location,
                size_bytes=entry.size_bytes,
                rows=entry.rows,
                written_at=max(self._written_at(entry), deleted_at),
                waiting_since=self._waiting_since(entry),
                deleted_since=deleted_since,
                refusal=self._refusal(entry),
                deleted_rows=deleted_rows,
                delete_files=delete_files,
                needs_purge=bool(self._purge and entry.location in self._purge.certain),
                is_foreign=entry.is_foreign or bool(foreign_deletes),
                key_range=self._live.key_ranges.get(entry.location),
                entry=entry,
            )
            for entry, (deleted_rows, delete_files), foreign_deletes in zip(
                entries, estimates, foreign, strict=True
            )
        ]
        return TablePartition(
            id=key,
            key=self._specs[key[0]].key(key[1]),
            files=files,
            refusal=_corruption(deletes),
            delete_files=len(self._live.deletes.get(key, ())),
            is_in_old_spec=key[0] != self._metadata.default_spec_id,
        )

    def _estimates(self, entries: Sequence[Entry]) -> list[tuple[int, int]]:
        counts, must_stay = (
            DeleteCounts(entries, self.index, self._compactions),
            self._obstacles.hold_back,
        )
        if self._purge:
            self._purge.look_at(entries, counts, must_stay)
        rows = counts.deleted_rows(self._table_rows, self._live.key_bounds)
        files = counts.delete_files(lambda delete: self._rewrites_for_deletes or must_stay(delete))
        return list(zip(rows, files, strict=True))

    def _applying_in(self, key: PartitionId) -> list[Entry]:
        files = self._live.data[key]
        return self.index.applying_to(files) if files and self._live.deletes else []

    def _written_at(self, entry: Entry) -> float:
        is_compacted = entry.snapshot_id in self._compactions
        return 0.0 if is_compacted else self._commit_times.get(entry.snapshot_id or 0, 0.0)

    def _waiting_since(self, entry: Entry) -> float:
        """A file whose snapshot has expired has waited long enough, unless we wrote it."""
        if self._policy.max_wait is None or entry.snapshot_id in self._compactions:
            return math.inf
        is_ours = is_dated(entry) or is_output(entry.location)
        return self._commit_times.get(entry.snapshot_id or 0, math.inf if is_ours else 0.0)

    def _partition_refusal(self, key: PartitionId) -> str | None:
        if unknown := self._specs[key[0]].unknown_transforms:
            return f"its partition transform {unknown[0]} is unknown"
        for delete in (deletes := self._applying_in(key)):
            if not (is_readable(delete) or self._is_converted(delete)):
                kind = "encrypted" if delete.is_encrypted else delete.format
                return f"it has {kind} delete files, and is left alone"
        return _corruption(deletes)

    def _is_converted(self, entry: Entry) -> bool:
        return self._policy.convert_formats and entry.is_foreign and not entry.is_encrypted

    def _refusal(self, entry: Entry) -> str | None:
        if refusal := self._refusals[entry.partition_id]:
            return refusal
        if entry.format != "PARQUET" and not self._is_converted(entry):
            return f"{entry.format} files are left alone"
        if entry.is_encrypted:
            return "encrypted files are left alone"
        is_doubled = self._listings[entry.location] > 1
        return "files that the table lists twice are left alone" if is_doubled else None


def _corruption(deletes: Sequence[Entry]) -> str | None:
    if location := with_two_vectors(deletes):
        return (
            f"{location} has two deletion vectors, so it is unclear which of its rows are deleted; "
            "roll the table back to before the second one was added"
        )
    return None
