"""Swap held originals back in for the outputs that replaced them, the newest first.

It is a swap like any other, so a kill at any step loses and doubles no row. Originals come back
only if all their outputs are still as they were written: otherwise rows that someone has deleted
since would return, or rows that were merged again would show twice.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from compaction_assets import storage
from compaction_assets.directory import naming, swap
from compaction_assets.directory.footers import tail_digest
from compaction_assets.directory.journal import Output, SwappedGroup
from compaction_assets.directory.listing import Listing
from compaction_assets.directory.originals import Held, Originals, location_beside
from compaction_assets.directory.ownership import refuse_owned
from compaction_assets.directory.stores.store import Identity, Store, inside
from compaction_assets.errors import CompactionError
from compaction_assets.report import NotRestored, Undone

_RESTORED = ".restored-"


class _Refusal(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _File:
    identity: Identity
    location: str
    """In a dry run, one that would have been restored is still among the originals."""


def undo(store: Store, originals: Originals, listing: Listing, *, dry_run: bool) -> Undone:
    # A folder above or below may have been compacted as a directory of its own.
    above = map(location_beside, (store.root, *store.parents(store.root)))
    by_folder, unreadable = defaultdict(list), list[str]()
    for location in dict.fromkeys(filter(None, (originals.location, *above, *listing.holding))):
        try:
            for held in originals.held_in(location, unreadable):
                by_folder[held.folder].append(held)
        except storage.StorageError:
            if location == originals.location:
                raise
    result = Undone(
        table=store.root,
        location=originals.location or "any folder",
        dry_run=dry_run,
        left=tuple(NotRestored(store.root, why) for why in unreadable),
    )
    for folder, own in sorted(by_folder.items()):
        own.sort(key=lambda held: -held.record.kept_at)
        try:
            result = _Folder(store, originals, folder, listing.linked, dry_run).undo(own, result)
        except CompactionError as error:
            result = replace(result, left=(*result.left, NotRestored(folder, str(error))))
    return result


class _Folder:
    def __init__(
        self, store: Store, originals: Originals, folder: str, linked: Container[str], dry_run: bool
    ) -> None:
        self._linked = linked
        self._store, self._originals, self._folder, self._dry_run = (
            store,
            originals,
            folder,
            dry_run,
        )
        self._files: dict[str, _File] = {}
        self._taken: set[str] = set()
        self._warnings: list[str] = []

    def undo(self, newest_first: Sequence[Held], result: Undone) -> Undone:
        refuse_owned(self._store, [self._folder])
        if self._dry_run or not self._store.look_into(self._folder):
            return self._undo_all(newest_first, result, None)
        with swap.locked(self._store, self._folder, self._warnings) as locked:
            return self._undo_all(newest_first, result, locked)

    def _undo_all(
        self, waiting: Sequence[Held], result: Undone, locked: swap.LockedFolder | None
    ) -> Undone:
        listed = self._store.list_folder(self._folder)
        self._taken = listed.names
        self._files = {
            name: _File(identity, inside(self._folder, name))
            for name, identity in listed.files.items()
            if naming.may_be_parquet(name) and not naming.is_hidden(name)
        }
        while True:
            refused: dict[str, tuple[Held, str]] = {}
            for held in waiting:
                try:
                    restored, removed = self._undo_one(held, locked)
                except _Refusal as refusal:
                    refused[held.location] = (
                        held,
                        f"{refusal}. Its originals stay in {held.location}",
                    )
                    continue
                result = replace(
                    result,
                    files_restored=result.files_restored + restored,
                    files_removed=result.files_removed + removed,
                )
            # Machines' clocks differ, so one that was tried too early gets another turn.
            if len(refused) in (0, len(waiting)):
                break
            waiting = [held for held, _ in refused.values()]
        left = (NotRestored(self._folder, why) for _, why in refused.values())
        return replace(
            result, left=(*result.left, *left), warnings=(*result.warnings, *self._warnings)
        )

    def _undo_one(self, held: Held, locked: swap.LockedFolder | None) -> tuple[int, int]:
        originals, merged = self._described(held), self._found(held.record.outputs)
        if len(merged) < len(held.record.outputs):
            # An earlier undo was cut short at its very end, or the swap never committed.
            if not merged and len(self._found(originals)) == len(originals):
                if locked:
                    self._originals.drop(held.location)
                return 0, 0
            name = next(each.name for each in held.record.outputs if each.name not in merged)
            raise _Refusal(
                f"{name} was changed, renamed, deleted or merged again without keep_originals"
            )
        if linked := [name for name in merged if inside(self._folder, name) in self._linked]:
            raise _Refusal(f"a symbolic link points to {linked[0]}")
        sources = {each.temporary: held.file(n) for n, each in enumerate(originals)}
        self._name(originals, merged, held)
        # One may replace an output only once all others are visible.
        originals.sort(key=lambda each: each.name in merged)
        if locked:
            group = SwappedGroup(held.record.id, dict(merged), originals)
            if objection := locked.restore(held.record.partition, group, sources):
                raise _Refusal(objection)
            self._originals.drop(held.location)
        for name in merged:
            del self._files[name]
            self._taken.discard(name)
        for each in originals:
            location = inside(self._folder, each.name) if locked else sources[each.temporary]
            if identity := self._store.identity(location):
                self._files[each.name] = _File(identity, location)
            self._taken.add(each.name)
        return len(originals), len(merged)

    def _described(self, held: Held) -> list[Output]:
        """The originals, as the outputs of the swap back."""

        def describe(number: int) -> Output:
            original, location = held.record.originals[number], held.file(number)
            found = self._store.identity(location)
            # A hard link changes with its file, if a writer overwrote that in place.
            if not (
                found
                and found.size_bytes == original.size_bytes
                and tail_digest(self._store, location) == original.digest
            ):
                raise _Refusal(f"the held copy of {original.name} is gone or has changed")
            temporary = naming.temporary(f"{held.record.id}-{number}.restored")
            return Output(temporary, original.size_bytes, original.name, original.digest)

        numbers = range(len(held.record.originals))
        return list(storage.concurrently(describe, numbers, self._store.requests_at_once))

    def _found(self, wanted: Iterable[Output]) -> dict[str, Identity]:
        """By name and bytes. A copy that someone has made is not the file that readers use."""
        found: dict[str, Identity] = {}
        for each in wanted:
            if each.name not in found and self._holds(each.name, each):
                names = [each.name]
            else:
                stem = f"{_stem(each.name)}{_RESTORED}"
                renamed = (n for n in self._files if n.startswith(stem) and n not in found)
                names = [name for name in renamed if self._holds(name, each)]
            if len(names) == 1:
                found[names[0]] = self._files[names[0]].identity
        return found

    def _holds(self, name: str, wanted: Output) -> bool:
        file = self._files.get(name)
        if file and file.identity.size_bytes == wanted.size_bytes:
            with suppress(storage.MissingFileError):
                return tail_digest(self._store, file.location) == wanted.digest
        return False

    def _name(
        self, originals: Sequence[Output], merged: Mapping[str, Identity], held: Held
    ) -> None:
        replaceable = next((each.name for each in originals if each.name in merged), None)
        for each in originals:
            if each.name in self._taken and each.name != replaceable:
                other = f"{_stem(each.name)}{_RESTORED}{held.record.id[:8]}{naming.EXTENSION}"
                self._warnings.append(
                    f"A later file has the name {inside(self._folder, each.name)}, so the original "
                    f"comes back as {other}."
                )
                each.name = other


def _stem(name: str) -> str:
    return name.removesuffix(naming.EXTENSION)[:150]
