"""The files that `keep_originals` holds after a swap.

They lie outside the directory. Inside it, no name hides them: given a folder, polars fails on a
file with another ending, and reads it under `**/*`.

    <location>/<group id>.until-<time>/<n>.original
    <location>/<group id>.until-<time>/record.json    written last, and removed first
"""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from compaction_assets import storage
from compaction_assets.directory.footers import tail_digest
from compaction_assets.directory.journal import Output, SwappedGroup
from compaction_assets.directory.stores.store import Store, folder_of, inside, name_of
from compaction_assets.errors import CompactionError, InvalidPolicyError
from compaction_assets.storage import envelope

FORMAT_VERSION = 1
_RECORD = "record.json"
_HELD = re.compile(r"[0-9a-f]{32}\.until-(\d+)")
_OWN_FILE = re.compile(r"\d+\.original|record\.json(\.tmp)?")
_SUFFIX = ".originals"


class Original(msgspec.Struct):
    name: str
    size_bytes: int
    digest: str


class Record(msgspec.Struct, kw_only=True):
    id: str
    folder: str
    """Below the base."""
    base: str
    """Whole if `originals_location` was given, else empty: the base is then beside the location."""
    partition: str
    kept_at: float
    originals: list[Original]
    outputs: list[Output]


@dataclass(frozen=True, slots=True)
class Held:
    """One file group's originals."""

    location: str
    folder: str
    record: Record

    def file(self, number: int) -> str:
        return _file(self.location, number)


def _file(location: str, number: int) -> str:
    return inside(location, f"{number}.original")


def location_beside(folder: str) -> str | None:
    """None for the top of a bucket or of the disk."""
    parent = folder_of(folder)
    return (
        None
        if parent == "s3:/" or folder == "/"
        else inside(parent, f".{name_of(folder)}{_SUFFIX}")
    )


def is_location(name: str) -> bool:
    return name.startswith(".") and name.endswith(_SUFFIX)


class Originals:
    def __init__(self, store: Store, given: str | None = None) -> None:
        self._store, self._base, self._is_given = store, store.root, bool(given)
        # A partition of a data set must not have them beside it, which is inside that data set.
        while not given and "=" in name_of(self._base) and location_beside(folder_of(self._base)):
            self._base = folder_of(self._base)
        self.location = store.elsewhere(given) if given else location_beside(self._base)
        if given and inside(self.location or "", "").startswith(inside(store.root, "")):
            raise InvalidPolicyError(
                f"originals_location cannot be {given!r}: readers of the directory would find the "
                "files there. Give a folder outside it."
            )

    def check_writable(self) -> None:
        try:
            self._store.make_folder(self._usable_location())
            self._store.try_deleting(self._usable_location())
        except storage.StorageError as error:
            raise CompactionError(
                f"{error} Nothing was changed. Give originals_location a folder that you may write."
            ) from error

    def keep(self, folder: str, partition: str, group: SwappedGroup, seconds: float) -> str:
        """Returns their location. Call it under the folder's lock, before the swap commits."""
        store, now = self._store, time.time()
        location = inside(self._usable_location(), f"{group.id}.until-{now + seconds:.0f}")
        store.make_folder(location)

        def hold(numbered: tuple[int, str]) -> Original:
            copy, name = _file(location, numbered[0]), numbered[1]
            store.copy(inside(folder, name), copy)
            return Original(name, group.inputs[name].size_bytes, tail_digest(store, copy))

        record = Record(
            id=group.id,
            folder=folder.removeprefix(self._base).strip("/"),
            base=self._base if self._is_given else "",
            partition=partition,
            kept_at=now,
            originals=[
                *storage.concurrently(hold, enumerate(group.inputs), store.requests_at_once)
            ],
            outputs=[
                Output("", o.size_bytes, o.name, tail_digest(store, inside(folder, o.temporary)))
                for o in group.outputs
            ],
        )
        store.flush(location)
        store.write_note(inside(location, _RECORD), envelope.wrap(record, FORMAT_VERSION), None)
        return location

    def drop(self, location: str) -> None:
        store = self._store
        store.delete(inside(location, _RECORD))
        own = filter(_OWN_FILE.fullmatch, store.list_folder(location).files)
        files = [inside(location, name) for name in own]
        list(storage.concurrently(store.delete, files, store.requests_at_once))
        store.remove_if_empty(location)

    def drop_expired(self) -> None:
        if not self.location:
            return
        try:
            listed = self._store.list_folder(self.location).folders
        except storage.StorageError:
            # Most directories have none, and their owners need not be allowed to look there.
            return
        expired = [
            n for n in listed if (held := _HELD.fullmatch(n)) and int(held[1]) <= time.time()
        ]
        for name in expired:
            self.drop(inside(self.location, name))

    def held_in(self, location: str, warnings: list[str]) -> Iterator[Held]:
        """Those of the store's root and of the folders below it."""
        beside = inside(folder_of(location), name_of(location)[1:].removesuffix(_SUFFIX))
        for name in filter(_HELD.fullmatch, self._store.list_folder(location).folders):
            if not (note := self._store.read_note(at := inside(location, f"{name}/{_RECORD}"))):
                continue
            try:
                record = envelope.unwrap(note[0], Record, FORMAT_VERSION)
                names = [each.name for each in record.originals] + [o.name for o in record.outputs]
                if ".." in record.folder.split("/") or any("/" in each for each in names):
                    raise ValueError("it names a file in another folder")
            except (ValueError, envelope.NewerFormatError) as error:
                warnings.append(f"{at} cannot be read: {error}")
                continue
            folder = inside(record.base or beside, record.folder).removesuffix("/")
            if inside(folder, "").startswith(inside(self._store.root, "")):
                yield Held(inside(location, name), folder, record)

    def _usable_location(self) -> str:
        if not self.location:
            raise InvalidPolicyError(
                f"keep_originals needs originals_location, since {self._base} has no folder above "
                "it. Give one in another bucket."
            )
        return self.location
