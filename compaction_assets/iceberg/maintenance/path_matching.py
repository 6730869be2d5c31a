"""Match paths that may be written differently, erring towards "the same"."""

import os
import posixpath
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from urllib.parse import unquote

import numpy as np
from pyiceberg.io import FileIO

from compaction_assets.storage import is_local
from compaction_assets.storage.schemes import readings, special_characters

# One container is written with the account's dfs host, with its blob host, or with neither.
_AZURE_ACCOUNT = re.compile(r"^(?:abfs|wasb)s?://(?:([^/@]*)@[^/]*|[^/]*\.dfs\.[^/]*)", re.I)


def file_key(location: str) -> tuple[str, str]:
    """A file's folder and name. Schemes and hosts have too many aliases to tell files apart."""
    folder, _, name = location.rpartition("/")
    return _last_folder(folder), _plain(name).partition("?")[0].partition("#")[0]


class KeySet:
    """Locations by the hash of their `file_key`, in 8 bytes each. A collision spares a file."""

    def __init__(self, locations: Iterable[str]) -> None:
        keys = map(file_key, chain.from_iterable(map(readings, locations)))
        self._hashes = np.sort(np.fromiter(map(hash, keys), np.int64)).data

    def __contains__(self, location: str) -> bool:
        wanted = hash(file_key(location))
        at = bisect_left(self._hashes, wanted)
        return at < len(self._hashes) and self._hashes[at] == wanted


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


def local_path(location: str) -> str:
    return "/" + location[5:].lstrip("/") if location.startswith("file:") else location


@lru_cache(maxsize=4096)
def _last_folder(folder: str) -> str:
    return _plain(folder_key(folder)[:-1]).rpartition("/")[2]


def _plain(name: str) -> str:
    while "%" in name and (decoded := unquote(name)) != name:
        name = decoded
    name = name if name.isascii() else unicodedata.normalize("NFC", name)
    return name.lower().replace("+", " ")
