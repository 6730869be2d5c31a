"""What a plan records of a file group, for the steps that rewrite it and swap it in."""

import msgspec

from compaction_assets.directory.stores.store import Identity
from compaction_assets.model import FileGroup


class GroupPayload(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    folder: str
    partition: str = msgspec.field(name="group")
    """Its name, which the outputs take."""
    parts: tuple[str, ...] | None
    inputs: dict[str, Identity]
    usable_files: int = msgspec.field(name="group_files")
    """In the whole partition."""
    keep_seconds: float = 0
    """For how long its inputs are to be held, whichever process swaps it in."""
    originals_location: str | None = None


def payload_of(group: FileGroup) -> GroupPayload:
    return msgspec.json.decode(group.payload, type=GroupPayload)
