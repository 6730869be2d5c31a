"""Look into the delete manifests that a plan of some partitions did not read.

A delete that names a file applies to it, even if it was filed under another partition, so rewriting
that file without it would bring rows back. Plans are made often and must stay cheap, so these
manifests are read only once something is about to be rewritten.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from pyiceberg.io import FileIO

from compaction_assets.errors import UnsupportedTableError
from compaction_assets.iceberg.manifests.entries import POSITION_DELETES, fetch_manifests
from compaction_assets.iceberg.manifests.manifest_list import Manifest
from compaction_assets.iceberg.partitions import Partitioning


@dataclass(frozen=True)
class PassedOver:
    io: FileIO
    specs: Mapping[int, Partitioning]
    manifests: Sequence[Manifest]
    in_scope: Set[str]
    """The data files of the plan's partitions."""

    def refuse_if_named(self, inputs: Iterable[str]) -> None:
        for location in inputs:
            if delete := self._misfiled.get(location):
                raise UnsupportedTableError(
                    f"{delete} deletes rows of {location}, but its writer filed it under another "
                    "partition, which this run does not read. Nothing was changed. Compact the "
                    "whole table once, with no filter or choice of partitions, to apply it."
                )

    @cached_property
    def _misfiled(self) -> dict[str | None, str]:
        return {
            stored.entry.referenced_location: stored.entry.location
            for file in fetch_manifests(self.io, self.manifests)
            for stored in file.live_entries(self.specs[file.manifest.partition_spec_id])
            if stored.entry.content == POSITION_DELETES
            and stored.entry.referenced_location in self.in_scope
        }
