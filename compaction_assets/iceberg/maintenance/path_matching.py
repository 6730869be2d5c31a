"""Match paths that may be written differently, erring towards "the same"."""

import os
import posixpath
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from urllib.parse import unquote

import numpy as np
from pyiceberg.io import FileIO

from compaction_assets.storage import is_local, is_relative, local_path
from compaction_assets.storage.schemes import readings, special_characters

# One container is written with the account's dfs host, with its blob host, or with neither.
_AZURE_ACCOUNT = re.compile(r"^(?:abfs|wasb)s?://(?:([^/@]*)@[^/]*|[^/]*\.dfs\.[^/]*)", re.I)
_ANY_FOLDER = "/"
_MOST_LINKS = 40


class FileKeys:
    """It remembers where folders lead, which links and `chdir` change. So each step has its own."""

    def __init__(self) -> None:
        self._last_folder = lru_cache(maxsize=4096)(_last_folder)

    def of(self, location: str) -> tuple[str, str]:
        """A file's folder and name. Schemes and hosts have too many aliases to tell files apart."""
        folder, _, name = location.rpartition("/")
        return self._last_folder(folder), _plain(name).partition("?")[0].partition("#")[0]


class KeySet:
    """Locations, and the files that they link to, in 8 bytes each. A collision spares a file."""

    def __init__(self, locations: Iterable[str]) -> None:
        self._keys, self._has_relative = FileKeys(), False
        keys = chain.from_iterable(map(self._keys_for, locations))
        self._hashes = np.sort(np.fromiter(map(hash, keys), np.int64)).data

    def __contains__(self, location: str) -> bool:
        key = self._keys.of(location)
        return self._has(key) or (self._has_relative and self._has((_ANY_FOLDER, key[1])))

    def _has(self, key: tuple[str, str]) -> bool:
        at = bisect_left(self._hashes, wanted := hash(key))
        return at < len(self._hashes) and self._hashes[at] == wanted

    def _keys_for(self, location: str) -> Iterator[tuple[str, str]]:
        yield from map(self._keys.of, readings(location))
        if is_local(location):
            yield from map(self._keys.of, _link_targets(local_path(location)))
            # Its writer may have stood in another folder than we do.
            if is_relative(location):
                self._has_relative = True
                yield _ANY_FOLDER, self._keys.of(location)[1]


def misread_among(io: FileIO, locations: Iterable[str], warnings: list[str]) -> set[str]:
    """Those for which the FileIO might delete another file."""
    misread = set(filter(special_characters(io).search, locations))
    if misread:
        warnings.append(
            f"Unused files left in place: {len(misread):,}, such as {min(misread)!r}. A special "
            "character in their names could make storage delete another file. Delete them by hand."
        )
    return misread


def folder_key(location: str) -> str:
    """The path, with its bucket and a final slash, so that `t/` is no prefix of `t2/`."""
    if is_local(location):
        path = os.path.realpath(local_path(location))
    else:
        path = _AZURE_ACCOUNT.sub(r"://\1", location).split("://")[1]
    return posixpath.normpath("/" + path.strip("/")).rstrip("/") + "/"


def _link_targets(path: str) -> Iterator[str]:
    """Each in a chain, since none may go."""
    for _ in range(_MOST_LINKS):
        try:
            path = os.path.join(os.path.dirname(path), os.readlink(path))
        except (OSError, ValueError):
            return
        yield path


def _last_folder(folder: str) -> str:
    return _plain(folder_key(folder)[:-1]).rpartition("/")[2]


def _plain(name: str) -> str:
    while "%" in name and (decoded := unquote(name)) != name:
        name = decoded
    name = name if name.isascii() else unicodedata.normalize("NFC", name)
    return name.lower().replace("+", " ")
