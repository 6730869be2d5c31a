"""Sort a listing's files into partitions, and find out from their footers what can be merged."""

import math
import re
import sys
import uuid
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
from msgspec import Raw, json

from compaction_assets import storage
from compaction_assets.directory import naming, sorting
from compaction_assets.directory.evidence import Evidence
from compaction_assets.directory.listing import Listing
from compaction_assets.directory.payloads import GroupPayload, payload_of
from compaction_assets.directory.schema.shapes import ClashError
from compaction_assets.directory.stores.store import Identity, Store, inside, name_of
from compaction_assets.directory.surroundings import Surroundings
from compaction_assets.directory.survey import Described, Describer, Union
from compaction_assets.model import Choice, InputFile, Partition, RewrittenGroup, key_text
from compaction_assets.planning import bin_packing
from compaction_assets.planning.rules import Rules
from compaction_assets.policy.resolution import ResolvedPolicy

_Parts = tuple[str, ...]


@dataclass(slots=True)
class _Partition:
    folder: str
    name: str
    parts: _Parts | None
    evidence: Evidence | None
    files: list[InputFile] = field(default_factory=list)
    union: Union | None = field(default_factory=Union)
    refusal: str | None = None


class DirectoryInventory:
    snapshot_id: int | None = None
    arrangement = ""

    def __init__(
        self, store: Store, listing: Listing, policy: ResolvedPolicy, keys: Collection[str] | None
    ) -> None:
        self._rules = Rules.of(policy, sorting.signature(policy))
        self.warnings = list(listing.warnings)
        self.partitions: list[Partition] = []
        self.columns, self.may_expand = 1, False
        self.compacted_at: float | None = None
        self._store, self._listing, self._policy = store, listing, policy
        self._surroundings = Surroundings(store, listing.noted)
        self._by_key: dict[str, _Partition] = {}
        self._paths: dict[frozenset[str], frozenset[str]] = {}
        wanted = None if keys is None else set(keys)
        folder_keys = {k.rpartition("/")[0] if policy.name_pattern else k for k in wanted or ()}
        for folder, files in listing.files.items():
            prefix = _key(folder.removeprefix(store.root).strip("/"))
            if wanted is not None and prefix not in folder_keys and (prefix or "." not in wanted):
                continue
            for partition in self._partitions_in(folder, files):
                named = f"{prefix}/{_key(partition.name)}".lstrip("/")
                key = named if partition.parts else prefix or "."
                if wanted is None or key in wanted:
                    self._take(key, partition)
        if policy.name_pattern and listing.files and not self.partitions and keys is None:
            example = next(iter(next(iter(listing.files.values()))))
            self.warnings.append(f"name_pattern matches no whole file name, such as {example}.")

    def choose(self, held: Container[str], now: float) -> list[Choice]:
        return [
            Choice(part.refusal) if part.refusal else self._choose(part.files, held, now)
            for part in self.partitions
        ]

    def _choose(self, files: Sequence[InputFile], held: Container[str], now: float) -> Choice:
        return bin_packing.choose(files, self._rules, held, self._policy, now)

    def rows_from(self, groups: Sequence[RewrittenGroup], snapshot_ids: Sequence[int]) -> int:
        # The outputs have changed their names, but their footers name the group.
        ids = {payload_of(rewritten.group).id for rewritten in groups}
        return sum(f.rows for part in self.partitions for f in part.files if f.group_id in ids)

    def group_payload(self, partition: Partition | None, files: Sequence[InputFile]) -> Raw:
        assert partition
        found = self._by_key[partition.key]
        listed, names = self._listing.files[found.folder], [name_of(f.location) for f in files]
        kept_for, given = self._policy.keep_originals, self._policy.originals_location
        payload = GroupPayload(
            keep_seconds=kept_for.total_seconds() if kept_for else 0,
            originals_location=given and self._store.elsewhere(given),
            id=uuid.uuid4().hex,
            folder=found.folder,
            partition=found.name,
            parts=found.parts,
            inputs={name: listed[name] for name in names},
            usable_files=sum(not file.refusal for file in partition.files),
        )
        return Raw(json.encode(payload))

    def shared_payload(self, partitions: Sequence[Partition]) -> Raw:
        return Raw(b"{}")

    def _partitions_in(self, folder: str, files: Mapping[str, Identity]) -> list[_Partition]:
        pattern = self._policy.name_pattern
        found = ((name, pattern and re.fullmatch(pattern, name)) for name in files)
        matched = {name: match.groups("") for name, match in found if match}
        by_name = {naming.pattern_partition(parts): parts for parts in matched.values()}
        partitions: dict[str, _Partition] = {}
        for name, described in self._described(folder, files):
            stamp = described.stamp if isinstance(described, Described) else None
            stamped = stamp.parts if stamp else None
            parts = None
            if pattern:
                named = naming.partitions_named_by(name)
                is_ours = stamped and naming.pattern_partition(stamped) in named
                known = next(
                    (by_name[partition] for partition in named if partition in by_name), None
                )
                # A partition's name alone does not make a file that fails the pattern its own.
                if known and not (naming.is_dated(known) or (stamp and not stamped)):
                    known = None
                if not (parts := stamped if is_ours else matched.get(name, known)):
                    continue
            called = naming.pattern_partition(parts) if parts else naming.folder_partition(folder)
            if not (partition := partitions.get(called)):
                evidence = None if self._policy.assume_plain else Evidence(called)
                partition = partitions[called] = _Partition(folder, called, parts, evidence)
            if partition.parts != parts:
                partition.refusal = (
                    f"name_pattern gives both {partition.parts} and {parts} its name"
                )
            elif stamped and not pattern:
                partition.refusal = (
                    f"{name} was made with a name_pattern, so give one or tables may mix"
                )
            self._add(partition, name, files[name], described)
        return list(partitions.values())

    def _described(
        self, folder: str, files: Mapping[str, Identity]
    ) -> Iterator[tuple[str, Described | str]]:
        describer = Describer(self._store)

        def describe(name: str) -> tuple[str, Described | str]:
            if inside(folder, name) in self._listing.linked:
                return name, "a symbolic link points to it"
            if not files[name].size_bytes:
                return name, "it is empty"
            try:
                return name, describer.describe(inside(folder, name))
            except storage.MissingFileError:
                return name, "it was removed meanwhile"
            except ValueError as error:
                return name, str(error).rstrip(".")

        return storage.concurrently(describe, files, self._store.requests_at_once)

    def _add(
        self, partition: _Partition, name: str, listed: Identity, described: Described | str
    ) -> None:
        location = inside(partition.folder, name)
        if isinstance(described, str):
            partition.files.append(
                InputFile(
                    location=location,
                    size_bytes=listed.size_bytes,
                    rows=0,
                    written_at=listed.modified_at,
                    refusal=described,
                )
            )
            return
        if described.stamp:
            self.compacted_at = max(self.compacted_at or 0, listed.modified_at)
        if (paths := self._paths.get(described.layout.paths)) is None:
            paths = frozenset(map(sys.intern, described.layout.paths))
            self._paths[paths] = paths
        partition.files.append(
            InputFile(
                location=location,
                size_bytes=listed.size_bytes,
                rows=described.rows,
                # Our own outputs bring no new rows.
                written_at=0.0 if described.stamp else listed.modified_at,
                waiting_since=math.inf if described.stamp else listed.modified_at,
                fingerprint=described.stamp.fingerprint if described.stamp else "",
                group_id=described.stamp.group_id if described.stamp else "",
                columns=paths,
                is_part=naming.is_part(name, partition.name),
                is_whole=name == partition.name + naming.EXTENSION,
            )
        )
        if partition.evidence:
            partition.evidence.add(described)
        if partition.union and not partition.refusal:
            if column := sorting.missing_key_column(described.layout.shape, self._policy):
                partition.refusal = (
                    f"{name} has no plain top-level column {column!r} to deduplicate by"
                )
                return
            try:
                partition.union.add(described)
            except ClashError as clash:
                partition.refusal = f"{clash}. Fix one of them, or move it away"

    def _take(self, key: str, partition: _Partition) -> None:
        policy, shape = self._policy, partition.union.shape if partition.union else ()
        # Only the folder in hand keeps its schemas in memory.
        partition.union = None
        width = len(frozenset[str]().union(*{file.columns for file in partition.files}))
        refusal = partition.refusal
        if partition.folder in self._listing.swapping:
            refusal = "a swap is under way in its folder, or waits for the next run to end it"
        elif shape and not refusal and (column := sorting.missing_sort_column(shape, policy)):
            refusal = f"its files have no plain top-level column {column!r} to sort by"
        elif policy.deduplicate_by and width > policy.max_columns:
            refusal = (
                f"deduplication merges all its files, and their {width:,} columns are too many"
            )
        refusal = refusal or self._why_keep_files(partition)
        partition.evidence = None
        if refusal:
            self.warnings.append(
                f"The partition {partition.name} in {partition.folder} was refused: {refusal}."
            )
        else:
            widest = max(len(file.columns) for file in partition.files)
            self.columns = max(self.columns, widest, min(width, policy.max_columns))
            self.may_expand |= any(
                not column.leaf or column.leaf.carrier in (pa.large_string(), pa.large_binary())
                for column in shape or ()
            )
        self.warnings += (
            f"{f.location} was skipped: {f.refusal}." for f in partition.files if f.refusal
        )
        # Earlier outputs hold the older rows.
        files = sorted(
            partition.files,
            key=lambda f: (
                not (f.is_part or f.is_whole),
                naming.in_numeric_order(name_of(f.location)),
            ),
        )
        self._by_key[key] = partition
        self.partitions.append(Partition(key=key, files=files, refusal=refusal))

    def _why_keep_files(self, partition: _Partition) -> str | None:
        """Why its files should not, or cannot, be deleted."""
        groups = self._choose(partition.files, (), now=math.inf).groups
        # Where nothing would be deleted there is nothing to refuse.
        if not groups:
            return None
        evidence = partition.evidence
        if seen := evidence and (evidence.seen() or self._surroundings.seen(partition.folder)):
            return (
                f"{seen}. If these are plain files of one table, and nothing depends on their "
                "names, set assume_plain to merge and delete them"
            )
        names = (name_of(file.location) for group in groups for file in group)
        if reason := self._store.why_undeletable(partition.folder, names):
            return f"{reason}, so its rows would show twice. Run as an account that may delete it"
        return None


def _key(path: str) -> str:
    return re.sub(r"[^/=]+", lambda text: key_text(text[0]), path)
