"""Recognize folders whose files are listed elsewhere, so that replacing one would lose its rows."""

import logging
import re
from collections.abc import Iterable

from compaction_assets import storage
from compaction_assets.directory.stores.store import Folder, Store, inside
from compaction_assets.errors import UnsupportedTableError

_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the log of a Spark stream",
}
# Any folder may have one of these names, so a file in it must tell.
_LOGS_BY_FILE = {
    "metadata": (r".*\.metadata\.json(\.gz)?", "an Iceberg table"),
    "schema": (r"schema-\d+", "a Paimon table"),
    "_versions": (r".*\.manifest", "a Lance table"),
}
_SUMMARY = "_metadata"

logger = logging.getLogger(__name__)


def owner_of(store: Store, location: str, listed: Folder | None = None) -> str | None:
    """Without `listed`, each sign is looked for by name, since a parent may be huge."""
    names = listed.names if listed else {*_LOGS, *_LOGS_BY_FILE, _SUMMARY}
    for name, owner in _LOGS.items():
        if name in names and (listed or store.list_folder(inside(location, name)).names):
            return owner
    for name, (file, owner) in _LOGS_BY_FILE.items():
        if name in names and any(
            re.fullmatch(file, entry, re.DOTALL)
            for entry in store.list_folder(inside(location, name)).names
        ):
            return owner
    if _SUMMARY in names and store.identity(inside(location, _SUMMARY)):
        return f"the file list in its {_SUMMARY}"
    return None


def refuse_owned(store: Store, folders: Iterable[str]) -> None:
    """Raise if any of these folders is owned, or lies in one that is."""
    places = dict.fromkeys(at for folder in folders for at in (folder, *store.parents(folder)))

    def look(location: str) -> str | None:
        try:
            return owner_of(store, location)
        except storage.StorageError as error:
            if location.startswith(store.root) or "denied" not in str(error).lower():
                raise
            logger.warning("Cannot see whether a table owns %s, for lack of permission.", location)
            return None

    owners = list(storage.concurrently(look, places, store.requests_at_once))
    for location, owner in zip(places, owners, strict=True):
        if owner:
            raise UnsupportedTableError(
                f"{location} belongs to {owner}, which would lose the rows of a file that is "
                "replaced. Nothing was changed. Compact it as a table, or with its own tools."
            )
