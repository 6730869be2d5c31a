"""What a swap needs of storage, beyond reading and writing whole files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from pyiceberg.io import FileIO

from compaction_assets.errors import CompactionError

LOCK = ".compaction.lock"
LOCK_WAIT_SECONDS = 300


class BusyError(CompactionError):
    def __init__(self, folder: str) -> None:
        super().__init__(
            f"Another compactor holds or took over the lock on {folder}. No row was lost. "
            "Run again when it has ended."
        )


@dataclass(frozen=True, slots=True)
class Identity:
    """Differs once a file has been written to or replaced."""

    size_bytes: int
    version: str
    modified_at: float = field(default=0.0, compare=False)


@dataclass(frozen=True, slots=True)
class Folder:
    """What lies directly in a folder, by name."""

    location: str
    files: Mapping[str, Identity]
    folders: frozenset[str]
    links: Mapping[str, str] = field(default_factory=dict)
    """The location that each leads to."""

    @property
    def names(self) -> set[str]:
        return {*self.files, *self.folders, *self.links}

    def file(self, name: str) -> Identity | None:
        return self.files.get(name)

    def __contains__(self, name: object) -> bool:
        return name in self.files or name in self.folders or name in self.links

    def __bool__(self) -> bool:
        return bool(self.files or self.folders or self.links)


class Lookup(Protocol):
    """Answers for single names in a folder. It is false if the folder is gone."""

    def file(self, name: str) -> Identity | None: ...

    def __contains__(self, name: object) -> bool: ...


class Store(Protocol):
    io: FileIO
    root: str
    requests_at_once: int

    def parents(self, folder: str) -> list[str]:
        """Every folder that this one lies in."""

    def list_folder(self, location: str) -> Folder:
        """One that does not exist is empty."""

    def look_into(self, folder: str) -> Lookup:
        """For a few names. Listing a folder for each of its partitions would be quadratic."""

    def identity(self, location: str) -> Identity | None: ...

    def has_content(self, location: str) -> bool:
        """Whether it is a file, and not an empty one."""

    def why_undeletable(self, folder: str, names: Iterable[str]) -> str | None:
        """As far as can be told without changing anything."""

    def try_deleting(self, folder: str) -> None:
        """Raise if nothing may be deleted in it, although files may be written."""

    def read_tail(self, location: str, length: int) -> bytes:
        """That many bytes from the end, or all if there are fewer."""

    def seal(self, location: str, inputs: Sequence[str]) -> None:
        """Make a new file durable, and no more widely readable than its inputs."""

    def flush(self, folder: str) -> None:
        """Make the names in a folder durable."""

    def promote(self, source: str, location: str, expected: Identity | None) -> bool:
        """Put a file under a name in one step, if that holds what is expected, or nothing.

        The source may or may not remain.
        """

    def copy(self, source: str, location: str) -> None:
        """To a name of our own. The source remains, and the copy is durable."""

    def elsewhere(self, path: str) -> str:
        """The location of a folder that the user has named. Raises if it is in another store."""

    def make_folder(self, location: str) -> None:
        """With any above it. Only this account may look inside."""

    def remove_if_empty(self, folder: str) -> None: ...

    def delete(self, location: str, expected: Identity | None = None) -> bool:
        """Returns False, and leaves it, if it is there and is not the file expected."""

    def read_note(self, location: str) -> tuple[bytes, Identity] | None: ...

    def write_note(self, location: str, data: bytes, replacing: Identity | None) -> Identity | None:
        """Write a small file whole and durably, unless it is no longer as it was last seen."""

    def lock(self, folder: str) -> AbstractContextManager[Callable[[], None]]:
        """Gives a check that raises `BusyError` once the lock may have been lost."""


def inside(folder: str, name: str) -> str:
    return f"{folder.removesuffix('/')}/{name}"


def name_of(location: str) -> str:
    return location.rpartition("/")[2]


def folder_of(location: str) -> str:
    return location.rpartition("/")[0] or "/"
