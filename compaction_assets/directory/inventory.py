"""Sort a listing's files into groups, and find out from their footers what can be merged."""

import math
import re
import sys
import uuid
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Raw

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
class _Group:
    folder: str
    name: str
    parts: _Parts | None
    evidence: Evidence | None
    files: list[InputFile] = field(default_factory=list)
    union: Union | None = field(default_factory=Union)
    refusal: str | None = None


class DirectoryInventory:
    snapshot_id: int | None = None

    def __init__(
        self, store: Store, listing: Listing, policy: ResolvedPolicy, keys: Collection[str] | None
    ) -> None:
        self._rules = Rules.of(policy, sorting.signature(policy))
        self.warnings = list(listing.warnings)
        self.partitions: list[Partition] = []
        self.columns = 1
        self._store, self._listing, self._policy = store, listing, policy
        self._surroundings = Surroundings(store, listing.noted)
        self._groups: dict[str, _Group] = {}
        self._paths: dict[frozenset[str], frozenset[str]] = {}
        wanted = None if keys is None else set(keys)
        folder_keys = {k.rpartition("/")[0] if policy.name_pattern else k for k in wanted or ()}
        for folder, files in listing.files.items():
            prefix = _key(folder.removeprefix(store.root).strip("/"))
            if wanted is not None and prefix not in folder_keys and (prefix or "." not in wanted):
                continue
            for group in self._groups_in(folder, files):
                key = f"{prefix}/{_key(group.name)}".lstrip("/") if group.parts else prefix or "."
                if wanted is None or key in wanted:
                    self._take(key, group)
        if policy.name_pattern and listing.files and not self.partitions and keys is None:
            example = next(iter(next(iter(listing.files.values()))))
            self.warnings.append(f"name_pattern matches no whole file name, such as {example}.")

    def choose(self, files: Sequence[InputFile], held: Container[str], now: float) -> Choice:
        return bin_packing.choose(files, self._rules, held, self._policy, now)

    def rows_from(self, groups: Sequence[RewrittenGroup], snapshot_ids: Sequence[int]) -> int:
        # The outputs have changed their names, but their footers name the group.
        ids = {payload_of(rewritten.group).id for rewritten in groups}
        return sum(f.rows for part in self.partitions for f in part.files if f.group_id in ids)

    def group_payload(self, partition: Partition, files: Sequence[InputFile]) -> Raw:
        group = self._groups[partition.key]
        listed, names = self._listing.files[group.folder], [name_of(f.location) for f in files]
        return GroupPayload(
            id=uuid.uuid4().hex,
            folder=group.folder,
            group=group.name,
            parts=group.parts,
            inputs={name: listed[name] for name in names},
            group_files=sum(not file.refusal for file in partition.files),
        ).encoded()

    def shared_payload(self, partitions: Sequence[Partition]) -> Raw:
        return Raw(b"{}")

    def _groups_in(self, folder: str, files: Mapping[str, Identity]) -> list[_Group]:
        pattern = self._policy.name_pattern
        found = ((name, pattern and re.fullmatch(pattern, name)) for name in files)
        matched = {name: match.groups("") for name, match in found if match}
        by_name = {naming.pattern_group(parts): parts for parts in matched.values()}
        groups: dict[str, _Group] = {}
        for name, described in self._described(folder, files):
            stamp = described.stamp if isinstance(described, Described) else None
            stamped = stamp.parts if stamp else None
            parts = None
            if pattern:
                named = naming.groups_named_by(name)
                is_ours = stamped and naming.pattern_group(stamped) in named
                known = next((by_name[group] for group in named if group in by_name), None)
                # A file that does not match needs more than a group's name to be taken for its own.
                if known and not (naming.is_dated(known) or (stamp and not stamped)):
                    known = None
                if not (parts := stamped if is_ours else matched.get(name, known)):
                    continue
            called = naming.pattern_group(parts) if parts else naming.folder_group(folder)
            if not (group := groups.get(called)):
                evidence = None if self._policy.assume_plain else Evidence(called)
                group = groups[called] = _Group(folder, called, parts, evidence)
            if group.parts != parts:
                group.refusal = f"name_pattern gives both {group.parts} and {parts} its name"
            elif stamped and not pattern:
                group.refusal = (
                    f"{name} was made with a name_pattern, so give one or tables may mix"
                )
            self._add(group, name, files[name], described)
        return list(groups.values())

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

    def _add(self, group: _Group, name: str, listed: Identity, described: Described | str) -> None:
        location = inside(group.folder, name)
        if isinstance(described, str):
            group.files.append(
                InputFile(
                    location=location,
                    size_bytes=listed.size_bytes,
                    rows=0,
                    written_at=listed.modified_at,
                    refusal=described,
                )
            )
            return
        if (paths := self._paths.get(described.layout.paths)) is None:
            paths = frozenset(map(sys.intern, described.layout.paths))
            self._paths[paths] = paths
        group.files.append(
            InputFile(
                location=location,
                size_bytes=listed.size_bytes,
                rows=described.rows,
                # Our own outputs bring no new rows.
                written_at=0.0 if described.stamp else listed.modified_at,
                fingerprint=described.stamp.fingerprint if described.stamp else "",
                group_id=described.stamp.batch if described.stamp else "",
                columns=paths,
                is_part=naming.is_part(name, group.name),
                is_whole=name == group.name + naming.EXTENSION,
            )
        )
        if group.evidence:
            group.evidence.add(described)
        if group.union and not group.refusal:
            if column := sorting.missing_key_column(described.layout.shape, self._policy):
                group.refusal = (
                    f"{name} has no column {column!r} of single values to deduplicate by"
                )
                return
            try:
                group.union.add(described)
            except ClashError as clash:
                group.refusal = f"{clash}. Mend one of them, or move it away"

    def _take(self, key: str, group: _Group) -> None:
        policy, shape = self._policy, group.union.shape if group.union else ()
        # Only the folder in hand keeps its schemas in memory.
        group.union = None
        width = len(frozenset[str]().union(*{file.columns for file in group.files}))
        refusal = group.refusal
        if group.folder in self._listing.swapping:
            refusal = "a swap is under way in its folder, or waits for the next run to end it"
        elif shape and not refusal and (column := sorting.missing_sort_column(shape, policy)):
            refusal = f"its files have no column {column!r} of single values to sort by"
        elif policy.deduplicate_by and width > policy.max_columns:
            refusal = (
                f"deduplication merges all its files, and their {width:,} columns are too many"
            )
        refusal = refusal or self._why_keep_files(group)
        group.evidence = None
        if refusal:
            self.warnings.append(
                f"The group {group.name} in {group.folder} was skipped: {refusal}."
            )
        else:
            widest = max(len(file.columns) for file in group.files)
            self.columns = max(self.columns, widest, min(width, policy.max_columns))
        self.warnings += (
            f"{f.location} was skipped: {f.refusal}." for f in group.files if f.refusal
        )
        # Earlier outputs hold the older rows.
        files = sorted(
            group.files,
            key=lambda f: (
                not (f.is_part or f.is_whole),
                naming.in_numeric_order(name_of(f.location)),
            ),
        )
        self._groups[key] = group
        self.partitions.append(Partition(key=key, files=files, refusal=refusal))

    def _why_keep_files(self, group: _Group) -> str | None:
        """Why its files should not, or cannot, be deleted."""
        batches = self.choose(group.files, (), now=math.inf).groups
        # Where nothing would be deleted there is nothing to refuse.
        if not batches:
            return None
        evidence = group.evidence
        if seen := evidence and (evidence.seen() or self._surroundings.seen(group.folder)):
            return (
                f"{seen}. If these are plain files of one table, and nothing depends on their "
                "names, set assume_plain to merge and delete them"
            )
        names = (name_of(file.location) for batch in batches for file in batch)
        if reason := self._store.why_undeletable(group.folder, names):
            return f"{reason}, so its rows would show twice. Run as an account that may delete it"
        return None


def _key(path: str) -> str:
    return re.sub(r"[^/=]+", lambda text: key_text(text[0]), path)
