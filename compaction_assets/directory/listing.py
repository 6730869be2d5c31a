"""Walk a directory, passing over what is hidden, linked to or owned by a table."""

import re
from dataclasses import dataclass, field
from hashlib import blake2b

from compaction_assets import storage
from compaction_assets.directory import naming
from compaction_assets.directory.journal import JOURNAL
from compaction_assets.directory.originals import is_location
from compaction_assets.directory.ownership import owner_of, refuse_owned
from compaction_assets.directory.stores.store import LOCK, Folder, Identity, Store, inside
from compaction_assets.directory.surroundings import names_of_note


@dataclass(slots=True)
class Listing:
    files: dict[str, dict[str, Identity]] = field(default_factory=dict)
    """The Parquet files, by folder and name."""
    swapping: set[str] = field(default_factory=set)
    """Folders with a journal."""
    locked: set[str] = field(default_factory=set)
    linked: set[str] = field(default_factory=set)
    """What symbolic links lead to."""
    noted: dict[str, list[str]] = field(default_factory=dict)
    """By folder, the names that may be those of commit markers or manifests."""
    holding: list[str] = field(default_factory=list)
    """The locations of the originals of folders that were compacted as directories of their own."""
    passed_over: str | None = None
    """One file that may be Parquet under another kind of name."""
    warnings: list[str] = field(default_factory=list)

    @property
    def digest(self) -> str:
        seen = (sorted(self.swapping), [(at, *sorted(f.items())) for at, f in self.files.items()])
        return blake2b(f"{seen!r}{self.noted or ''}".encode(), digest_size=8).hexdigest()


def walk(store: Store, name_pattern: str | None = None) -> Listing:
    refuse_owned(store, [store.root])

    def look(location: str) -> tuple[Folder, str | None]:
        """The folder, and why it must be skipped."""
        try:
            folder = store.list_folder(location)
            owner = owner_of(store, location, folder)
        except storage.StorageError as error:
            # Such as lost+found, at the top of every ext4 disk.
            if location == store.root or not isinstance(error.__cause__, PermissionError):
                raise
            return Folder(location, {}, frozenset()), "permission to list it is denied"
        return folder, owner and f"it belongs to {owner}"

    listing, level = Listing(), [store.root]
    while level:
        found, level = storage.concurrently(look, level, store.requests_at_once), []
        for folder, refusal in found:
            if refusal:
                listing.warnings.append(f"{folder.location} was skipped: {refusal}.")
            else:
                level += _note(listing, folder, name_pattern)
    if listing.passed_over and not listing.files:
        listing.warnings.append(
            f"No file is named *{naming.EXTENSION}. If those such as {listing.passed_over} are "
            "Parquet files, give a name_pattern that matches their whole names."
        )
    return listing


def _note(listing: Listing, folder: Folder, name_pattern: str | None) -> list[str]:
    """Returns the folders to go on to."""

    def is_wanted(name: str) -> bool:
        if name.encode(errors="replace").decode() != name:
            listing.warnings.append(
                f"{inside(folder.location, name)!r} was skipped: it is not UTF-8."
            )
            return False
        return not naming.is_hidden(name)

    def is_taken(name: str) -> bool:
        if name.endswith(naming.EXTENSION):
            return is_wanted(name)
        if naming.is_hidden(name) or not naming.may_be_parquet(name):
            return False
        if name_pattern and re.fullmatch(name_pattern, name):
            return is_wanted(name)
        if name.isprintable():
            listing.passed_over = listing.passed_over or inside(folder.location, name)
        return False

    if JOURNAL in folder.files:
        listing.swapping.add(folder.location)
    if LOCK in folder.files:
        listing.locked.add(folder.location)
    if noted := names_of_note(folder):
        listing.noted[folder.location] = noted
    listing.holding += (inside(folder.location, n) for n in folder.folders if is_location(n))
    listing.linked.update(folder.links.values())
    names = list(filter(is_taken, folder.files))
    if names:
        listing.files[folder.location] = {name: folder.files[name] for name in sorted(names)}
    return [inside(folder.location, name) for name in sorted(folder.folders) if is_wanted(name)]
