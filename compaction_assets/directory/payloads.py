"""What a plan records of a batch, for the steps that rewrite it and swap it in."""

import msgspec

from compaction_assets.directory.stores.store import Identity
from compaction_assets.model import FileGroup


class GroupPayload(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    folder: str
    group: str
    parts: tuple[str, ...] | None
    inputs: dict[str, Identity]
    group_files: int
    """Usable files in the whole group."""

    def encoded(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self))


def payload_of(group: FileGroup) -> GroupPayload:
    return msgspec.json.decode(group.payload, type=GroupPayload)
