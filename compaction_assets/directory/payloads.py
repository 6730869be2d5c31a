"""What a plan records of a batch, for the steps that rewrite it and swap it in."""

import msgspec

from compaction_assets.directory.stores.store import Identity
from compaction_assets.model import FileGroup


class BatchNotes(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    folder: str
    group: str
    parts: tuple[str, ...] | None
    inputs: dict[str, Identity]
    group_files: int
    """Usable files in the whole group."""

    def encoded(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self))


def notes_of(group: FileGroup) -> BatchNotes:
    return msgspec.json.decode(group.notes, type=BatchNotes)
