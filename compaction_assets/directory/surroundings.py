"""Judge from what lies in and around a folder whether something else keeps a list of its files.

Unlike a known table's log, what is found here is only likely to, so `assume_plain` overrides it.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from compaction_assets import storage
from compaction_assets.directory.store import Folder, Store, folder_of, inside, name_of

_MARKER = re.compile(
    r"_(started|committed|commit)([_.-].*)?|\.hoodie_partition_metadata.*|_orc_acid_version"
)
_MANIFESTS = re.compile(r"(.*[_.-])?manifests?([_.-].*)?|.*manifest", re.IGNORECASE)
_LOG = re.compile(r"_\w+_log|_(commits|transactions|versions|snapshots)")
# Ordinary folders have these names too, so their files must look like a table's.
_MAYBE_LOG = re.compile(r"[_.]?(meta|metadata|snapshots?|commits|versions)")
_LOG_ENTRY = re.compile(r"manifest|^snap(shot)?-\d|^version-hint|-m\d+\.avro$", re.IGNORECASE)
# A folder of shipping manifests, or of Kubernetes', lists no data files.
_NO_LISTS = (".parquet", ".yaml", ".yml", ".md")
_CARD = "README.md"
_ASKED_FOR = (
    *("manifest", "manifests", "_manifest", "_manifests", "_symlink_format_manifest"),
    *("manifest.json", "metadata", "snapshot", "snapshots", _CARD),
)
_NUMBERED_FOLDER = re.compile(r"bucket-\d+|base_\d{7,}(_v\d+)?|(delete_)?delta_\d{7,}_\d{7,}.*")
_PARTITION = re.compile(r".*=.*|[\d_-]+")
# From `table/data/eu` up to `table`. Anything further away is more likely a stranger's.
_LEVELS_UP = 2
_READ_BYTES = 2**20


def names_of_note(folder: Folder) -> list[str]:
    """Those that are worth a closer look."""
    kinds = (_MARKER, _MANIFESTS, _LOG, _MAYBE_LOG)
    names = (n for n in folder.names if not n.endswith(".parquet") or n.startswith("."))
    return sorted(n for n in names if n == _CARD or any(kind.fullmatch(n) for kind in kinds))


class Surroundings:
    def __init__(self, store: Store, noted: Mapping[str, Collection[str]]) -> None:
        """`noted` has the `names_of_note` of the folders under the store's root."""
        self._store, self._noted = store, noted
        self._found: dict[str, str | None] = {}

    def seen(self, folder: str) -> str | None:
        if _NUMBERED_FOLDER.fullmatch(name_of(folder)):
            return f"its folder {name_of(folder)} is named like a table's bucket or transaction"
        if marker := next(filter(_MARKER.fullmatch, self._noted.get(folder, ())), None):
            return f"the commit marker {marker} may decide which of its files count"
        return next(filter(None, map(self._list_in, self._nearby(folder))), None)

    def _nearby(self, folder: str) -> Iterator[str]:
        yield folder
        parents, levels = self._store.parents(folder), 0
        while levels < _LEVELS_UP and folder_of(folder) in parents and folder != "/":
            levels += not _PARTITION.fullmatch(name_of(folder))
            folder = folder_of(folder)
            yield folder

    def _list_in(self, folder: str) -> str | None:
        if folder not in self._found:
            # A parent of the root may be huge, so it is not listed.
            is_listed = inside(folder, "").startswith(inside(self._store.root, ""))
            names = self._noted.get(folder, ()) if is_listed else _ASKED_FOR
            places = [inside(folder, name) for name in names]
            found = list(storage.concurrently(self._look, places, self._store.requests_at_once))
            self._found[folder] = next(filter(None, found), None)
        return self._found[folder]

    def _look(self, location: str) -> str | None:
        try:
            return self._as_folder(location) or self._as_file(location)
        except storage.StorageError as error:
            # What we may not read is no evidence, but a store that fails may be hiding some.
            if not re.search("denied|forbidden", str(error), re.IGNORECASE):
                raise
            return None

    def _as_folder(self, location: str) -> str | None:
        name = name_of(location)
        if name == _CARD or _MARKER.fullmatch(name):
            return None
        listed = self._store.list_folder(location)
        if _MAYBE_LOG.fullmatch(name):
            entries = set(filter(_LOG_ENTRY.search, listed.files))
        else:
            # Only a hidden folder is sure not to be a partitioned table of its own.
            entries = listed.names if name.startswith("_") else set(listed.files)
        if any(not (e.endswith(_NO_LISTS) or e.startswith((".", "_SUCCESS"))) for e in entries):
            return f"{location} looks like a folder of manifests, which may list its files"
        return None

    def _as_file(self, location: str) -> str | None:
        is_card = name_of(location) == _CARD
        if not (is_card or _MANIFESTS.fullmatch(name_of(location))):
            return None
        with suppress(storage.MissingFileError):
            if not self._store.has_content(location):
                return None
            text = self._store.read_tail(location, _READ_BYTES)
            if is_card and re.search(rb"^\W*data_files:", text, re.MULTILINE):
                return f"the data set card {location} picks files by their names"
            if not is_card and b".parquet" in text:
                return f"the manifest {location} lists Parquet files by name"
        return None
