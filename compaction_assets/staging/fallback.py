"""Stage in memory where a table's store allows no listing, or no files but Iceberg's.

Such a process cannot see another's intents, so it never shares a record with any. Commits are
validated as ever. Only crash recovery is lost: nobody can commit or sweep what a killed run wrote.
"""

import logging
from typing import TypeVar

from compaction_assets import storage
from compaction_assets.policy import Policy
from compaction_assets.staging.records import STARTED, StagingArea
from compaction_assets.storage.faults import is_expiry
from compaction_assets.target import Publisher

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


def staging_for(target: Publisher, policy: Policy) -> StagingArea:
    """A folder that was asked for must work, and a directory cannot do without its own."""
    is_required = storage.can_list(target.io) and (policy.staging_location or not target.is_atomic)
    return StagingArea(target) if is_required else _InStorageOrMemory(target)


class _InStorageOrMemory(StagingArea):
    def __init__(self, target: Publisher) -> None:
        super().__init__(target)
        self._files: dict[str, bytes] = {}
        self._has_stored = self._has_warned = False
        self._why_in_memory: str | None = None
        if not storage.can_list(target.io):
            self._why_in_memory = f"{type(target.io).__name__} cannot list files"

    def exists(self, rewrite_id: str, kind: str) -> bool:
        if self._why_in_memory:
            return self.location(rewrite_id, kind) in self._files
        return super().exists(rewrite_id, kind)

    def remove(self, rewrite_id: str, kind: str) -> None:
        if self._why_in_memory:
            self._files.pop(self.location(rewrite_id, kind), None)
        else:
            super().remove(rewrite_id, kind)

    def _write(self, location: str, data: bytes) -> None:
        if not self._why_in_memory:
            try:
                super()._write(location, data)
            except storage.StorageError as error:
                # Any other file is about a record that is in storage, and must lie beside it.
                if not (location.endswith(f".{STARTED}.json") and self._gives_way(error, "write")):
                    raise
            else:
                self._has_stored = True
                return
        self._warn_once()
        self._files[location] = data

    def _read(self, location: str) -> bytes | None:
        return self._files.get(location) if self._why_in_memory else super()._read(location)

    def _list(self) -> tuple[storage.ListedFile, ...]:
        if not self._why_in_memory:
            try:
                listed = super()._list()
            except storage.StorageError as error:
                if not self._gives_way(error, "list"):
                    raise
            else:
                self._has_stored |= any(file.location.endswith(".json") for file in listed)
                return listed
        return tuple(storage.ListedFile(location, float("inf")) for location in list(self._files))

    def _gives_way(self, error: Exception, verb: str) -> bool:
        """Never once a record has been seen in storage, which memory would then contradict."""
        folder = self.target.staging_folder
        is_denied = storage.is_denial(error) and not is_expiry(error)
        if is_denied and not self._has_stored and not storage.is_local(folder):
            self._why_in_memory = f"The store does not let us {verb} {folder}"
        return bool(self._why_in_memory)

    def _warn_once(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "%s, so the rewrite of %s is staged in memory. No row is at risk, but if this run "
                "is killed, its work is lost and its files stay as orphans. To avoid that, set "
                "staging_location to a folder that can be listed.",
                self._why_in_memory,
                self.target.name,
            )
