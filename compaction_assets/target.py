"""What the pipeline asks of the thing it compacts, and the values that pass between the steps.

    inventory ──▶ plan ──▶ rewrite ──▶ stage ──▶ commit

Every value is frozen and can be pickled or stored as JSON, so each step may run in another
process. What only a target understands travels inside them as `notes`, which it alone decodes.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from msgspec import Raw
from pyiceberg.io import FileIO

from compaction_assets.engine.ordering import Arrangement
from compaction_assets.model import (
    FileGroup,
    InputFile,
    Kind,
    Partition,
    Publication,
    Rewrite,
    StagedRecord,
    Verdict,
)
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.source import Source
from compaction_assets.parquet.write.output import OutputFormat, WrittenFile


class Inventory(Protocol):
    """One consistent view of a target's files."""

    @property
    def kind(self) -> Kind: ...

    @property
    def warnings(self) -> Sequence[str]: ...

    @property
    def partitions(self) -> Sequence[Partition]: ...

    @property
    def target_file_bytes(self) -> int:
        """The size to aim for where the policy names none."""

    @property
    def columns(self) -> int:
        """Leaf columns in an output."""

    @property
    def arrangement(self) -> str:
        """Differs whenever the order that rows get does. Empty where they keep theirs."""

    def group_notes(self, partition: Partition, files: Sequence[InputFile]) -> Raw:
        """What rewriting and committing these files will need."""

    def shared_notes(self, partitions: Sequence[Partition]) -> Raw:
        """What a commit will need to know of this view, given the partitions to be rewritten."""


class GroupAccess(Protocol):
    """How to read one group, and what to make of it."""

    @property
    def output_format(self) -> OutputFormat: ...

    @property
    def arrangement(self) -> Arrangement: ...

    def sources(self, limits: Limits, heartbeat: Callable[[int], None]) -> Sequence[Source]:
        """With their deleted rows masked."""

    def describe(self, written: WrittenFile) -> Raw:
        """What publishing this output will need."""

    def describe_rows(self, *, in_order: bool) -> Raw:
        """What publishing will need to know of the rows that were dropped."""


class Target(Protocol):
    """A thing to compact, as of the moment it was opened, under one policy."""

    @property
    def kind(self) -> Kind: ...

    @property
    def name(self) -> str: ...

    @property
    def id(self) -> str:
        """Differs between two targets, even if one took the other's name and place."""

    @property
    def branch(self) -> str: ...

    @property
    def version(self) -> str:
        """Changes whenever the inventory may have. Reads no file."""

    @property
    def io(self) -> FileIO: ...

    @property
    def staging_folder(self) -> str: ...

    def inventory(self, keys: Collection[str] | None = None) -> Inventory:
        """The files of the partitions that the policy selects, and of those keys if given."""

    def check_writable(self, groups: Sequence[FileGroup]) -> None:
        """Refuse, before anything is rewritten, if these could never be published."""

    def output_locator(self, group: FileGroup) -> Callable[[str], str]:
        """Gives the location for a file name."""

    def open_group(self, group: FileGroup) -> AbstractContextManager[GroupAccess]: ...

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

    def reload(self) -> None:
        """Catch up with other writers."""
