"""Judge from what lies in and around a folder whether something else keeps a list of its files.

Unlike a known table's log, what is found here is only likely to, so `assume_plain` overrides it.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from compaction_assets import storage
from compaction_assets.directory.stores.store import Folder, Store, folder_of, inside, name_of

_MARKER = re.compile(
    r"_(started|committed|commit)([_.-].*)?|\.hoodie_partition_metadata.*|_orc_acid_version"
)
_MANIFESTS = re.compile(r"(.*[_.-])?manifests?([_.-].*)?|.*manifest", re.IGNORECASE)
_TABLE_LOGS = ("_commits", "_transactions", "_versions", "_snapshots")
_LOG = re.compile("|".join((r"_\w+_log", *_TABLE_LOGS)))
# Ordinary folders have these names too, so their files must look like a table's.
_MAYBE_LOG = re.compile(r"[_.]?(meta|metadata|snapshots?|commits|versions)")
_LOG_ENTRY = re.compile(r"manifest|^snap(shot)?-\d|^version-hint|-m\d+\.avro$", re.IGNORECASE)
# A folder of shipping manifests, or of Kubernetes', lists no data files.
_NO_LISTS = (".parquet", ".yaml", ".yml", ".md")
_CARD = "README.md"
_ASKED_FOR = (
    *("manifest", "manifests", "_manifest", "_manifests", "_symlink_format_manifest"),
    *("manifest.json", "metadata", "snapshot", "snapshots", _CARD),
    *_TABLE_LOGS,
)
_AFTER_FOLDER_NAME = ("_manifest.json", "-manifest.json", "_manifest", ".manifest", "manifest")
_NUMBERED_FOLDER = re.compile(r"bucket-\d+|base_\d{7,}(_v\d+)?|(delete_)?delta_\d{7,}_\d{7,}.*")
_PARTITION = re.compile(r".*=.*|[\d_-]+")
# From `table/data/eu` up to `table`. Anything further away is more likely a stranger's.
_LEVELS_UP = 2
_READ_BYTES = 2**20
_READ_ENTRIES = 20
_LONGEST_NAME_BYTES = 255


def names_of_note(folder: Folder) -> list[str]:
    """Those that are worth a closer look."""
    kinds = (_MARKER, _MANIFESTS, _LOG, _MAYBE_LOG)
    names = (n for n in folder.names if not n.endswith(".parquet") or n.startswith("."))
    return sorted(n for n in names if n == _CARD or any(kind.fullmatch(n) for kind in kinds))


def _is_part_of_table(name: str) -> bool:
    return name == "data" or bool(_PARTITION.fullmatch(name))


@contextmanager
def _unless_denied() -> Iterator[None]:
    """What we may not read is no evidence, but a store that fails may be hiding some."""
    try:
        yield
    except storage.StorageError as error:
        if not re.search("denied|forbidden", str(error), re.IGNORECASE):
            raise


class Surroundings:
    def __init__(self, store: Store, noted: Mapping[str, Collection[str]]) -> None:
        """`noted` has the `names_of_note` of the folders under the store's root."""
        self._store, self._noted = store, noted
        self._found: dict[tuple[str, bool], str | None] = {}

    def seen(self, folder: str) -> str | None:
        if _NUMBERED_FOLDER.fullmatch(name_of(folder)):
            return f"its folder {name_of(folder)} is named like a table's bucket or transaction"
        return next(filter(None, (self._sign_in(*each) for each in self._nearby(folder))), None)

    def _nearby(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Each with whether it is the table's own, and not one that it may share with others."""
        parents, levels, is_own = self._store.parents(folder), 0, True
        yield folder, is_own
        while levels < _LEVELS_UP and folder_of(folder) in parents and folder != "/":
            levels += not _PARTITION.fullmatch(name_of(folder))
            is_own = is_own and _is_part_of_table(name_of(folder))
            folder = folder_of(folder)
            yield folder, is_own

    def _sign_in(self, folder: str, is_own: bool) -> str | None:
        if (folder, is_own) not in self._found:
            names = self._names_in(folder, is_own)
            if is_own and (marker := next(filter(_MARKER.fullmatch, names), None)):
                sign = f"the commit marker {marker} may decide which of its files count"
            else:
                places = [inside(folder, name) for name in names]
                look = partial(self._look, is_own=is_own)
                found = list(storage.concurrently(look, places, self._store.requests_at_once))
                sign = next(filter(None, found), "")
            self._found[folder, is_own] = sign or None
        return self._found[folder, is_own]

    def _names_in(self, folder: str, is_own: bool) -> Collection[str]:
        prefix, root = inside(folder, ""), inside(self._store.root, "")
        if prefix.startswith(root):
            return self._noted.get(folder, ())
        # A parent of the root may be huge, so only the table's own is listed.
        if is_own:
            with _unless_denied():
                return names_of_note(self._store.list_folder(folder))
        child = root.removeprefix(prefix).partition("/")[0]
        named = (child + ending for ending in _AFTER_FOLDER_NAME)
        return [*_ASKED_FOR, *(n for n in named if len(os.fsencode(n)) <= _LONGEST_NAME_BYTES)]

    def _look(self, location: str, is_own: bool) -> str | None:
        with _unless_denied():
            return self._as_folder(location, is_own) or self._as_file(location)
        return None

    def _as_folder(self, location: str, is_own: bool) -> str | None:
        name = name_of(location)
        if name == _CARD or _MARKER.fullmatch(name):
            return None
        listed = self._store.list_folder(location)
        if _MAYBE_LOG.fullmatch(name) and name not in _TABLE_LOGS:
            entries = set(filter(_LOG_ENTRY.search, listed.files))
        else:
            # Only a hidden folder is sure not to be a partitioned table of its own.
            entries = listed.names if name.startswith("_") else set(listed.files)
        lists = [
            e for e in entries if not (e.endswith(_NO_LISTS) or e.startswith((".", "_SUCCESS")))
        ]
        if not lists or (not is_own and name not in _TABLE_LOGS and self._unrelated(listed, lists)):
            return None
        return f"{location} looks like a folder of manifests, which may list its files"

    def _unrelated(self, folder: Folder, names: Collection[str]) -> bool:
        """Whether all are short texts, not named like a log's entries, that never say Parquet."""
        if len(names) > _READ_ENTRIES:
            return False
        for name in names:
            file = folder.files.get(name)
            if not file or not 0 < file.size_bytes <= _READ_BYTES:
                return False
            if _LOG_ENTRY.search(name) or re.search(r"\d", name):
                return False
            try:
                text = self._store.read_tail(inside(folder.location, name), _READ_BYTES).decode()
            except (storage.StorageError, UnicodeDecodeError):
                return False
            if "parquet" in text.lower() or "\0" in text:
                return False
        return True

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
