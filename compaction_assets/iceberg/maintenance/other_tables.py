"""Find the folders under a table's locations that are another table's."""

import gzip
import json
import math
import posixpath
import re
import time
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress

from pyiceberg.catalog import Catalog
from pyiceberg.io import FileIO
from pyiceberg.typedef import Identifier

from compaction_assets import storage
from compaction_assets.errors import CompactionError, UnsupportedTableError
from compaction_assets.iceberg.catalog.catalogs import Listing, UnknownTableError, load_table
from compaction_assets.iceberg.catalog.denials import is_closed
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.locations import folders_at, folders_of
from compaction_assets.iceberg.maintenance.path_matching import folder_key
from compaction_assets.iceberg.relative_paths import is_adrift
from compaction_assets.storage.schemes import without_dropped

_OTHER_FORMATS = re.compile(r"/(?:_delta_log|\.hoodie|_spark_metadata)/")
_UUID = re.compile(rb'"table-uuid"\s*:\s*"([^"]+)"')
_HEAD_BYTES = 4096
_LISTING_LASTS_SECONDS = 60
_LAST = chr(0x10FFFF)


def is_metadata(location: str) -> bool:
    return location.endswith((".metadata.json", ".metadata.json.gz"))


def may_show_another_table(location: str) -> bool:
    return is_metadata(location) or bool(_OTHER_FORMATS.search(location))


def seen_in_listing(
    table: TableHandle, roots: Sequence[str], listed: Iterable[str], unreachable: Collection[str]
) -> set[str]:
    """By the logs and metadata files that lie among ours, whichever catalog they are in."""
    own = folder_key(folders_of(table.metadata)[1])
    found, suspects = set(), []
    for location in listed:
        if log := _OTHER_FORMATS.search(location):
            found.add(folder_key(location[: log.start()]))
        # Names such as v1.metadata.json recur, so another folder's may only seem reachable.
        elif is_metadata(location) and (location in unreachable or _folder_of(location) != own):
            suspects.append(location)
    suspects.sort()
    uuids = storage.concurrently(lambda location: _uuid_in(table.io, location), suspects)
    newest: dict[str, str] = {}
    for location, uuid in zip(suspects, uuids, strict=True):
        folder = _folder_of(location)
        if uuid is not None and uuid != str(table.uuid):
            if folder == own:
                raise CompactionError(
                    f"{location} belongs to another table in the same folder, so no orphan of "
                    f"{table.name} was removed. If that table was dropped, delete its metadata."
                )
            newest[uuid] = location
        is_our_old_folder = folder == folder_key(f"{table.metadata.location}/metadata")
        if folder != own and not (is_our_old_folder and uuid == str(table.uuid)):
            found.add(folder.removesuffix("metadata/") if folder.endswith("/metadata/") else folder)
    for location in newest.values():
        data = storage.read_bytes(table.io, location)
        with storage.accessing(location, "read"):
            other = json.loads(_unzipped(location, data))
            found |= _claims(other["location"], other.get("properties", {}), roots)
    return found


class UnknownOwnersError(CompactionError):
    """Another table could not be loaded, and may have files here."""


class OtherTables:
    """The folders of a catalog's tables, each of which is loaded once.

    A table whose metadata lies elsewhere leaves no sign beside its data.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._listed_at = catalog, -math.inf
        self._unseen: list[Identifier] = []
        self._seen: dict[Identifier, tuple[str, ...] | CompactionError] = {}
        """The key of its location, then those of the folders that it writes to."""
        self._sorted: list[tuple[str, bool, Identifier]] = []
        """Each key, whether the table writes there, and the table."""
        self._adrift: dict[Identifier, str] = {}
        """Data folders that are relative to wherever a table's writers run."""
        self._errors: dict[Identifier, CompactionError] = {}
        self._closed: list[CompactionError] = []
        self._homes: set[Identifier] = set()
        """The namespaces of the tables that asked, which a closed one above them would hide."""

    def claims(self, table: TableHandle, roots: Sequence[str], warnings: list[str]) -> set[str]:
        """Their folders in and around the roots."""
        self._catch_up(own := table.table.name())
        doubt = f"Whether it shares a location with {table.name} is unknown"
        for error in (error for name, error in self._errors.items() if name != own):
            # A passing fault stops the run. A lasting one would stop every run, so it only warns.
            if not _is_lasting(error):
                raise UnknownOwnersError(f"{error} {doubt}, so no orphan was removed.") from error
            warnings.append(f"{error} Whether it shares a location with other tables is unknown.")
        warnings += (
            f"{error} Whether a table in it shares a location with other tables is unknown."
            for error in self._closed
        )
        found = set()
        for root in map(folder_key, roots):
            found |= {key for key, _, name in self._from(root, root + _LAST) if name != own}
            for end in (at + 1 for at, character in enumerate(root) if character == "/"):
                same = self._from(root[:end], root[:end] + "\0")
                found |= {key for key, is_written, name in same if is_written and name != own}
                found |= {root[:end] + at for name, at in self._adrift.items() if name != own}
        return found

    def has_unknown(self, table: TableHandle) -> bool:
        """Whether `claims` had to pass over a table or a namespace."""
        return bool(self._closed or self._errors.keys() - {table.table.name()})

    def _from(self, first: str, end: str) -> list[tuple[str, bool, Identifier]]:
        return self._sorted[bisect_left(self._sorted, (first,)) : bisect_left(self._sorted, (end,))]

    def _catch_up(self, own: Identifier) -> None:
        """A long run lists the names again, since a new table may take in old files."""
        is_hidden = self._closed and own not in self._seen and own not in self._unseen
        is_new_home = own[:-1] not in self._homes
        self._homes.add(own[:-1])
        is_old = time.monotonic() > self._listed_at + _LISTING_LASTS_SECONDS
        if is_old or (is_hidden and is_new_home):
            # Should the listing fail, the next table must not go by the one before.
            self._listed_at = -math.inf
            closed: list[CompactionError] = []
            names = Listing(self._catalog, None, closed.append).all_below([(), *self._homes])
            self._closed, self._listed_at = closed, time.monotonic()
            kept = (self._seen.keys() - self._errors.keys()) & set(names)
            self._seen = {name: self._seen[name] for name in kept}
            self._unseen = [name for name in names if name not in self._seen]
        elif self._unseen in ([], [own]):
            return
        names = [name for name in self._unseen if name != own]
        loaded = storage.read_ahead(self._load, names, lambda _: 1, 8, is_slow=False)
        self._seen |= zip(names, loaded, strict=True)
        self._errors = {n: s for n, s in self._seen.items() if isinstance(s, CompactionError)}
        self._unseen = [own] if own in self._unseen else []
        self._sorted = sorted(
            (key, place > 0, name)
            for name, keys in self._seen.items()
            if isinstance(keys, tuple)
            for place, key in enumerate(keys)
        )

    def _load(self, identifier: Identifier) -> tuple[str, ...] | CompactionError:
        try:
            other = load_table(self._catalog, identifier).metadata
        except UnknownTableError:
            return ()
        except CompactionError as error:
            return error
        if is_adrift(other, data := folders_of(other)[0]):
            steps = posixpath.normpath(storage.local_path(data)).split("/")
            self._adrift[identifier] = "".join(f"{step}/" for step in steps if step.strip("."))
        return folder_key(other.location), *_written_to(other.location, other.properties)


def _is_lasting(error: CompactionError) -> bool:
    is_lasting = is_closed(error) or isinstance(error.__cause__, FileNotFoundError)
    return is_lasting or isinstance(error, UnsupportedTableError)


def _written_to(location: str, properties: Mapping[str, str]) -> set[str]:
    folders = folders_at(location, properties)
    return set(map(folder_key, (*folders, *map(without_dropped, folders))))


def _claims(location: str, properties: Mapping[str, str], roots: Sequence[str]) -> set[str]:
    """Another table's folders. One that merely encloses ours has only those that it writes to."""
    claims = _written_to(location, properties)
    if folder_key(location).startswith(tuple(map(folder_key, roots))):
        claims.add(folder_key(location))
    return claims


def _folder_of(location: str) -> str:
    return folder_key(location.rpartition("/")[0])


def _unzipped(location: str, data: bytes) -> bytes:
    return gzip.decompress(data) if location.endswith((".gz", ".gz.metadata.json")) else data


def _uuid_in(io: FileIO, location: str) -> str | None:
    """None if the file is gone, or was cut off before it said."""

    def read() -> str | None:
        with closing(io.new_input(location).open()) as stream:
            data = stream.read(_HEAD_BYTES)
            if not _UUID.search(data):
                data = _unzipped(location, data + stream.read())
        return found[1].decode().lower() if (found := _UUID.search(data)) else None

    with suppress(storage.MissingFileError):
        return storage.request(io, location, "read", read)
    return None
