"""The values that pass between the steps.

Each is frozen and can be pickled, so that any step may run in another process. What only a target
understands travels inside them as a `payload`, which that target alone decodes.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Raw

from compaction_assets.engine.ordering import Position
from compaction_assets.histogram import Histogram
from compaction_assets.report import CommitCost, Work

Tier = Literal["rewrite", "light"]
"""The light tier replaces delete files, and leaves the data files as they are."""

Heartbeat = Callable[[int], None]
"""Called often, with the input bytes done since the last call. It raises to stop the work."""

# What Dagster's partition selector, a terminal or our own key syntax would misread.
_AWKWARD = re.compile(r"[%,|\[\]/=]|\.(?=\.\.)|^ | $|^n(?=ull$)|[^ -~]")


def key_text(text: str) -> str:
    """A name or a value as it is spelled in a partition's key."""

    def escape(found: re.Match[str]) -> str:
        character = found[0]
        if not character.isascii() and character.isprintable():
            return character
        return "".join(f"%{byte:02X}" for byte in character.encode())

    return _AWKWARD.sub(escape, text)


@dataclass(frozen=True, slots=True, kw_only=True)
class InputFile:
    """A file as the planner sees it."""

    location: str
    size_bytes: int
    rows: int
    written_at: float = 0.0
    """When it, or the newest delete in its partition, was."""
    waiting_since: float = math.inf
    """When a writer added it. A compaction's outputs do not wait."""
    deleted_since: float = math.inf
    """The same for the oldest delete in its partition."""
    refusal: str | None = None
    """Why it must not be rewritten."""
    deleted_rows: int = 0
    """An estimate."""
    delete_files: int = 0
    """Those that count towards rewriting it."""
    needs_purge: bool = False
    """Whether it holds a row that was deleted longer ago than the policy allows."""
    is_foreign: bool = False
    """Whether it, or a delete file that applies to it, is in another format than Parquet."""
    key_range: tuple[Position, Position] | None = None
    """Encloses its rows in the order that the policy asks for."""
    fingerprint: str = ""
    """That of the group which wrote it, where its name does not carry one."""
    group_id: str = ""
    """The id of that group, likewise."""
    columns: frozenset[str] = frozenset()
    """Its leaf columns, where files have schemas of their own."""
    is_part: bool = False
    """Whether it has the name of one of several outputs, and so may keep it."""
    is_whole: bool = False
    """Whether it has the name of a partition's only output."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Partition:
    """Files that may share an output, oldest first. Partitions of two specs can share a key."""

    key: str
    files: Sequence[InputFile]
    refusal: str | None = None
    """Why it cannot be compacted until someone fixes it."""
    delete_files: int = 0
    is_in_old_spec: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class DeleteFiles:
    """Those of one partition that the light tier is to replace."""

    locations: tuple[str, ...]
    size_bytes: int
    rows: int
    payload: Raw


@dataclass(frozen=True, slots=True)
class Choice:
    """The files of one partition to rewrite, and why those or none."""

    reason: str
    groups: Sequence[Sequence[InputFile]] = ()
    fingerprint: str = ""
    cut_bytes: int = 0
    """The size at which an output ends and the next begins."""
    quiet_at: float | None = None
    light: DeleteFiles | None = None
    moved: Sequence[InputFile] = ()
    """Those whose rows go to other partitions. They are pooled with those of other choices."""
    is_deferred: bool = False
    """Whether a limit leaves some of its work to a later run."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionSize:
    files: int
    size_bytes: int
    sizes: Histogram = ()
    delete_files: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class FileGroup:
    """The unit of rewriting: files of one partition, in the order that their rows keep.

    In the light tier they are delete files.
    """

    index: int
    partition: str
    locations: tuple[str, ...]
    size_bytes: int
    rows: int
    target_file_bytes: int
    fingerprint: str
    """Ends each output's name, so that the next plan can tell that nothing has changed."""
    payload: Raw = field(repr=False)
    runs: int = 0
    """Sorted runs, by the files' metadata. 0 where rows are not sorted."""
    sizes: Histogram = field(default=(), repr=False)
    tier: Tier = "rewrite"
    moved_from: dict[str, PartitionSize] = field(default_factory=dict, repr=False)
    """If it is repartitioned, its files by their partitions. `partition` is the first of these."""

    @property
    def partitions(self) -> Collection[str]:
        return self.moved_from or (self.partition,)


@dataclass(frozen=True, slots=True, kw_only=True)
class OutputFile:
    location: str
    size_bytes: int
    rows: int
    payload: Raw = field(repr=False)
    moved_to: str | None = None
    """Its partition, if its group is repartitioned."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RewrittenGroup:
    group: FileGroup
    outputs: tuple[OutputFile, ...]
    work: Work
    payload: bytes = field(default=b"{}", repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Owner:
    """Who is rewriting: a process, which can be seen to be dead, or a Dagster run."""

    machine: str | None = None
    process_id: int | None = None
    process_started_at: float | None = None
    run_id: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Rewrite:
    """A rewrite under way. It is stored before any output, so that a sweep can find them all."""

    id: str
    """Part of every output's name."""
    target_id: str
    branch: str
    started_at: float
    owner: Owner
    all_or_nothing: bool
    output_folders: tuple[str, ...]
    partitions: dict[str, PartitionSize]
    payload: Raw = field(repr=False)
    changes_rows: bool = False
    """It drops duplicates, so it never shares a snapshot with work that only moves rows."""
    commit_batch: int = 0
    """Its place among its run's commits. Only rewrites of the same place share a snapshot."""
    tier: Tier = "rewrite"
    repartitions: bool = False

    @property
    def batch_id(self) -> tuple[float, Owner, int]:
        """Shared by a commit batch and the parts of it that are staged one by one."""
        return self.started_at, self.owner, self.commit_batch


@dataclass(frozen=True, slots=True, kw_only=True)
class StagedRecord:
    """A finished rewrite that waits for its commit, with its groups in plan order."""

    rewrite: Rewrite
    groups: tuple[RewrittenGroup, ...]

    @property
    def outputs(self) -> list[OutputFile]:
        return [output for rewritten in self.groups for output in rewritten.outputs]


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """What became of a record: its groups are in the snapshot, except those that conflict."""

    snapshot_id: int | None
    conflicts: Mapping[int, str] = field(default_factory=dict)
    """The reason, by group index."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Publication:
    verdicts: Mapping[str, Verdict]
    """By rewrite id."""
    cost: CommitCost
    warnings: tuple[str, ...] = ()
    delete_changes: Mapping[str, Work] = field(default_factory=dict)
    """By partition key. Only a commit knows which delete files come and go."""
