"""What the pipeline asks of the thing that it compacts, split by the step that asks."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Raw
from pyiceberg.io import FileIO

from compaction_assets.engine.concatenation import FanOut
from compaction_assets.engine.ordering import Arrangement
from compaction_assets.model import (
    Choice,
    FileGroup,
    Heartbeat,
    InputFile,
    Partition,
    Publication,
    Rewrite,
    RewrittenGroup,
    StagedRecord,
    Verdict,
)
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.source import Source
from compaction_assets.parquet.write.output import OutputFormat, WrittenFile
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import ResolvedPolicy, Setting


class Inventory(Protocol):
    """For planning: one consistent view of a target's files."""

    partitions: list[Partition]
    warnings: list[str]
    columns: int
    """Leaf columns in an output."""
    may_expand: bool
    """Whether some are text, bytes or lists, whose decoded size no metadata tells."""
    snapshot_id: int | None
    arrangement: str
    """The signature of the order that moved rows get."""
    compacted_at: float | None
    """When it was last compacted, as far as it still shows."""

    def choose(self, held: Container[str], now: float) -> Sequence[Choice]:
        """Which files of each of `partitions` to rewrite, passing over those that are `held`."""

    def group_payload(self, partition: Partition | None, files: Sequence[InputFile]) -> Raw:
        """What rewriting and committing these files will need. With no partition, they move."""

    def shared_payload(self, partitions: Sequence[Partition]) -> Raw:
        """What a commit will need to know of this view, given the partitions to be rewritten."""

    def rows_from(self, groups: Sequence[RewrittenGroup], snapshot_ids: Sequence[int]) -> int:
        """After a commit: the rows in those of the groups' outputs that the target took in."""


@dataclass(frozen=True, slots=True, kw_only=True)
class OpenGroup:
    """For rewriting: what to read of one file group, and what to make of it."""

    sources: Sequence[Source]
    """With their deleted rows masked. There are none if the data files are to stay."""
    output_format: OutputFormat
    arrangement: Arrangement
    output_payload: Callable[[WrittenFile], Raw]
    """Gives what publishing an output will need."""
    row_payload: bytes = b"{}"
    """What publishing will need to know of the rows that are dropped."""
    fan_out: FanOut | None = None


class Publisher(Protocol):
    """For staging and committing."""

    name: str
    id: str
    """Differs between two targets, even if one took the other's name and place."""
    io: FileIO
    staging_folder: str
    is_atomic: bool
    """Whether a commit is one request, which can land after its sender has died. If not, the
    target publishes one partition at a time, under a lock that `delete_unused` takes too."""

    def publish(
        self,
        records: Sequence[StagedRecord],
        snapshot_id: int,
        deadline: float,
        was_tried: Callable[[str], bool] = ...,
    ) -> Publication:
        """Commit what still can be, in one snapshot, sending nothing after the deadline.

        `was_tried` says, by rewrite id, whether another commit may have sent that record.
        Any `CompactionError` but `CommitOutcomeUnknownError` means that nothing landed or will.
        """

    def landed(self, record: StagedRecord) -> Verdict | None:
        """The record's verdict, if the target as it is now shows that it was committed."""

    def delete_unused(self, rewrite: Rewrite, locations: Collection[str]) -> None:
        """Delete those of a rewrite's outputs that no retained version holds now."""

    def repair(self) -> list[str]:
        """Finish or undo what a killed publisher left half done. Returns warnings."""


class Target(Publisher, Protocol):
    """For the driver: a table or a directory, as of the moment that it was last loaded."""

    kind: str
    """A label for plans. Nothing may branch on it."""

    def version(self) -> str:
        """Changes whenever the inventory may have. Reads no file."""

    def reload(self) -> None:
        """Catch up with other writers."""

    def own_options(self) -> Mapping[str, str]:
        """Its `compaction.*` properties, as they are spelled."""

    def default_settings(self) -> dict[str, Setting]:
        """Those of `policy_defaults` that it declares itself, for a plan to show."""

    def policy_defaults(self, given: Policy) -> Mapping[str, Any]:
        """For the sizes, and for any other option whose default is the target's own."""

    def inventory(self, policy: ResolvedPolicy, keys: Collection[str] | None = None) -> Inventory:
        """The files of the partitions that the policy selects, and of those keys if given."""

    def check_writable(self, groups: Sequence[FileGroup]) -> None:
        """Refuse, before anything is rewritten, if these could never be published."""

    def output_locator(self, group: FileGroup) -> Callable[[str], str]:
        """Gives the location for a file name."""

    def open_group(
        self, group: FileGroup, policy: Policy, limits: Limits, heartbeat: Heartbeat
    ) -> AbstractContextManager[OpenGroup]: ...
