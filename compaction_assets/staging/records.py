"""The staging folder: each rewrite's files there.

    <id>.started.json               the rewrite is under way; removed once it is staged
    <id>.staged.json                the record that a commit needs
    <id>.intent-<snapshot id>.json  someone may be committing it
    <id>.tombstone.json             someone is discarding it
    <id>.step-<token>.json          groups that one Dagster step hands to the next

This module only stores. Who may write or remove what, and when, is in `intents`.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeVar

from compaction_assets import storage
from compaction_assets.errors import CompactionError
from compaction_assets.staging import formats
from compaction_assets.storage import envelope
from compaction_assets.target import Publisher

STARTED = "started"
STAGED = "staged"
TOMBSTONE = "tombstone"
INTENT = "intent-"
STEP = "step-"

_KINDS = rf"{STARTED}|{STAGED}|{TOMBSTONE}|{INTENT}\d+|{STEP}[0-9a-f]+"
_NAME = re.compile(rf"([0-9a-f]{{32}})\.({_KINDS})\.json")

Content = TypeVar("Content")


class UnreadableRecordError(CompactionError):
    """A file in the staging folder is corrupt, or was written by a newer release."""


class NewerRecordError(UnreadableRecordError):
    pass


@dataclass(slots=True)
class Listed:
    """What a listing showed of one rewrite."""

    kinds: set[str] = field(default_factory=set)
    created_at: float = math.inf
    modified_at: float = 0.0

    @property
    def intents(self) -> set[str]:
        return {kind for kind in self.kinds if kind.startswith(INTENT)}

    @property
    def step_files(self) -> set[str]:
        return {kind for kind in self.kinds if kind.startswith(STEP)}


class StagingArea:
    """Records in the target's staging folder."""

    def __init__(self, target: Publisher) -> None:
        self.target = target

    def location(self, rewrite_id: str, kind: str) -> str:
        return f"{self.target.staging_folder}/{rewrite_id}.{kind}.json"

    def put(
        self,
        rewrite_id: str,
        kind: str,
        content: Content | None = None,
        content_type: type[Content] | None = None,
    ) -> None:
        self._write(self.location(rewrite_id, kind), formats.encode(content, content_type))

    def get(self, rewrite_id: str, kind: str, content_type: type[Content]) -> Content | None:
        location = self.location(rewrite_id, kind)
        if (data := self._read(location)) is None:
            return None
        try:
            return formats.decode(data, content_type)
        except envelope.NewerFormatError as error:
            raise NewerRecordError(
                f"{location} has {error}. It was left alone; upgrade to commit it."
            ) from None
        except ValueError as error:
            raise UnreadableRecordError(
                f"{location} is corrupt ({error}), so it was left alone. The data is not "
                "affected. Delete it to silence this; its outputs then count as orphans."
            ) from error

    def exists(self, rewrite_id: str, kind: str) -> bool:
        return storage.size_of(self.target.io, self.location(rewrite_id, kind)) is not None

    def remove(self, rewrite_id: str, kind: str) -> None:
        storage.delete(self.target.io, self.location(rewrite_id, kind))

    def remove_step_files(self, rewrite_id: str) -> None:
        for kind in self.list().get(rewrite_id, Listed()).step_files:
            self.remove(rewrite_id, kind)

    def list(self) -> dict[str, Listed]:
        """Every rewrite that has a file in the folder, by id. One request."""
        found: dict[str, Listed] = defaultdict(Listed)
        for file in self._list():
            if name := _NAME.fullmatch(file.location.rpartition("/")[2]):
                listed = found[name[1]]
                listed.kinds.add(name[2])
                listed.created_at = min(listed.created_at, file.modified_at)
                listed.modified_at = max(listed.modified_at, file.modified_at)
        return dict(found)

    def _write(self, location: str, data: bytes) -> None:
        # A record that a power cut takes costs its rewrite, and no row.
        storage.write_bytes(self.target.io, location, data, synced=False)

    def _read(self, location: str) -> bytes | None:
        try:
            return storage.read_bytes(self.target.io, location)
        except storage.MissingFileError:
            return None

    def _list(self) -> "tuple[storage.ListedFile, ...]":
        return tuple(storage.list_files(self.target.io, self.target.staging_folder))
