"""What a compaction did, as plain values that turn into JSON with `dataclasses.asdict`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass, field, replace

from compaction_assets import histogram
from compaction_assets.histogram import Histogram

TRANSCODED = "transcoded"

_NOT_SUMS = ("size_changes", "bytes_not_copied", "peak_fan_in", "peak_memory_bytes")


@dataclass(frozen=True, slots=True, kw_only=True)
class CommitCost:
    """The metadata work behind one or more commits."""

    attempts: int = 0
    manifests_read: int = 0
    manifests_written: int = 0
    manifests_reused: int = 0
    left_fast_path: tuple[str, ...] = ()
    """What happened to the table meanwhile, besides plain appends."""

    def __add__(self, other: "CommitCost") -> "CommitCost":
        return CommitCost(
            attempts=self.attempts + other.attempts,
            manifests_read=self.manifests_read + other.manifests_read,
            manifests_written=self.manifests_written + other.manifests_written,
            manifests_reused=self.manifests_reused + other.manifests_reused,
            left_fast_path=tuple(dict.fromkeys(self.left_fast_path + other.left_fast_path)),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Requests:
    """To an object store. Those of the catalog itself, and an SDK's own retries, are left out."""

    get: int = 0
    head: int = 0
    put: int = 0
    """With those that begin and complete a multipart upload, and copies."""
    list: int = 0
    delete: int = 0

    @property
    def total(self) -> int:
        return sum(astuple(self))

    def since(self, earlier: "Requests") -> "Requests":
        return Requests(**{name: n - getattr(earlier, name) for name, n in asdict(self).items()})

    def __str__(self) -> str:
        kinds = (f"{count:,} {name.upper()}" for name, count in asdict(self).items() if count)
        return ", ".join(kinds) or "none"


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """Counts over rewritten groups."""

    groups: int = 0
    files_removed: int = 0
    files_added: int = 0
    bytes_removed: int = 0
    bytes_added: int = 0
    rows_read: int = 0
    rows_deleted: int = 0
    rows_deduplicated: int = 0
    rows_written: int = 0
    rewrite_seconds: float = 0.0
    bytes_copied: int = 0
    """Input bytes whose pages were kept, and not encoded again."""
    bytes_not_copied: dict[str, int] = field(default_factory=dict)
    """The other input bytes, by the reason."""
    runs: int = 0
    peak_fan_in: int = 0
    """The most sorted runs that one group had open at once."""
    peak_memory_bytes: int = 0
    """The highest among the processes that rewrote them."""
    size_changes: Histogram = field(default=(), repr=False)
    delete_files_removed: int = 0
    delete_files_added: int = 0
    delete_bytes_added: int = 0

    @property
    def is_any(self) -> bool:
        """A repartitioned file group counts in one partition, but changes the files of many."""
        return bool(self.groups or self.files_removed or self.files_added)

    @property
    def bytes_transcoded(self) -> int:
        """Of the bytes not copied, those whose pages were merged without decoding their values."""
        return self.bytes_not_copied.get(TRANSCODED, 0)

    def __add__(self, other: "Work") -> "Work":
        counts = (name for name in Work.__slots__ if name not in _NOT_SUMS)
        return Work(
            **{name: getattr(self, name) + getattr(other, name) for name in counts},
            bytes_not_copied=dict(Counter(self.bytes_not_copied) + Counter(other.bytes_not_copied)),
            size_changes=histogram.plus(self.size_changes, other.size_changes),
            peak_fan_in=max(self.peak_fan_in, other.peak_fan_in),
            peak_memory_bytes=max(self.peak_memory_bytes, other.peak_memory_bytes),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionReport:
    """One partition, as it was when planned and with the committed work applied."""

    key: str
    files_before: int
    bytes_before: int
    work: Work = Work()
    snapshot_id: int | None = None
    skipped: str | None = None
    """Why the plan left it alone."""
    conflict: str | None = None
    """Why some or all of its rewritten groups were not committed."""
    failure: str | None = None
    """Under `partial_progress`, why one of its file groups could not be rewritten."""
    refused: bool = False
    """Whether it stays as it is until someone fixes what `skipped` names."""
    sizes: Histogram = field(default=(), repr=False)
    """Before the work."""
    delete_files_before: int = 0

    @property
    def delete_files_after(self) -> int:
        return (
            self.delete_files_before - self.work.delete_files_removed + self.work.delete_files_added
        )

    @property
    def files_after(self) -> int:
        return self.files_before - self.work.files_removed + self.work.files_added

    @property
    def bytes_after(self) -> int:
        return self.bytes_before - self.work.bytes_removed + self.work.bytes_added


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """The outcome for one table or directory. With no snapshot id, a table was not changed."""

    table: str
    partitions: tuple[PartitionReport, ...] = ()
    snapshot_ids: tuple[int, ...] = ()
    commit: CommitCost = CommitCost()
    seconds: float = 0.0
    peak_memory_bytes: int = 0
    """Resident in this process, since it started."""
    warnings: tuple[str, ...] = ()
    requests: Requests = Requests()

    def leading_to(self, later: "Report") -> "Report":
        """Counted back from a later "before", which also has the files that arrived meanwhile."""
        now = {part.key: part for part in later.partitions}
        parts = (
            replace(
                part,
                files_before=part.files_before + seen.files_before - part.files_after,
                bytes_before=part.bytes_before + seen.bytes_before - part.bytes_after,
                delete_files_before=part.delete_files_before
                + seen.delete_files_before
                - part.delete_files_after,
                sizes=histogram.minus(seen.sizes, part.work.size_changes),
            )
            if (seen := now.get(part.key))
            else part
            for part in self.partitions
        )
        return replace(self, partitions=tuple(parts))

    @property
    def snapshot_id(self) -> int | None:
        """The last snapshot committed."""
        return self.snapshot_ids[-1] if self.snapshot_ids else None

    @property
    def work(self) -> Work:
        return sum((partition.work for partition in self.partitions), Work())

    @property
    def conflicts(self) -> dict[str, str]:
        """The reason, by partition key, for each rewrite that was not committed."""
        return {part.key: part.conflict for part in self.partitions if part.conflict}

    @property
    def failures(self) -> dict[str, str]:
        """The error, by partition key, wherever a file group could not be rewritten."""
        return {part.key: part.failure for part in self.partitions if part.failure}

    @property
    def files_before(self) -> int:
        return sum(partition.files_before for partition in self.partitions)

    @property
    def files_after(self) -> int:
        return sum(partition.files_after for partition in self.partitions)

    @property
    def bytes_before(self) -> int:
        return sum(partition.bytes_before for partition in self.partitions)

    @property
    def bytes_after(self) -> int:
        return sum(partition.bytes_after for partition in self.partitions)

    @property
    def delete_files_before(self) -> int:
        return sum(partition.delete_files_before for partition in self.partitions)

    @property
    def delete_files_after(self) -> int:
        return sum(partition.delete_files_after for partition in self.partitions)


@dataclass(frozen=True, slots=True, kw_only=True)
class Freed:
    files: tuple[str, ...] = ()
    size_bytes: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Expired(Freed):
    snapshot_ids: tuple[int, ...] = ()
    refs: tuple[str, ...] = ()
    """Branches and tags that had outlived their own retention."""
    cutoff: str | None = None
    """In UTC, as ISO 8601. Older snapshots go unless a rule keeps them. None if none may go."""
    held_by: tuple[str, ...] = ()
    """The tags, branches and checkpoints that keep older snapshots, and so their files."""
    named_ids: tuple[int, ...] = ()
    """Those of `snapshot_ids` that were asked for by their id."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MergedManifests:
    """Counts for the branch's head. The old manifests are freed when their snapshots expire."""

    before: int = 0
    after: int = 0
    snapshot_id: int | None = None
    commit: CommitCost = CommitCost()


@dataclass(frozen=True, slots=True, kw_only=True)
class Statistics:
    """One kind of statistics for the branch's head."""

    snapshot_id: int | None = None
    location: str | None = None
    """Of the file that the snapshot has afterwards. None in a dry run that would write one."""
    files_read: int = 0
    """Data files, or for partition statistics, manifests."""
    is_incremental: bool = False
    """Whether it builds on those of an earlier snapshot."""
    was_current: bool = False
    distinct_values: dict[str, int] = field(default_factory=dict)
    """Estimates by column."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RemovedMetadata:
    schema_ids: tuple[int, ...] = ()
    spec_ids: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class MaintenanceReport:
    """What was done, or in a dry run would be. A step that was not asked for is None."""

    table: str
    dry_run: bool
    manifests: MergedManifests | None = None
    expiry: Expired | None = None
    orphans: Freed | None = None
    seconds: float = 0.0
    peak_memory_bytes: int = 0
    warnings: tuple[str, ...] = ()
    stats: Statistics | None = None
    partition_stats: Statistics | None = None
    cleaned: RemovedMetadata | None = None
    skipped: str | None = None
    """Why no step was run, such as a pause."""
    requests: Requests = Requests()

    @property
    def files_freed(self) -> int:
        return sum(len(step.files) for step in (self.expiry, self.orphans) if step)

    @property
    def bytes_freed(self) -> int:
        return sum(step.size_bytes for step in (self.expiry, self.orphans) if step)


@dataclass(frozen=True, slots=True)
class NotRestored:
    folder: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Undone:
    """What undoing a directory's compactions did, or in a dry run would."""

    table: str
    location: str
    """Where its originals are held."""
    dry_run: bool
    files_restored: int = 0
    files_removed: int = 0
    left: tuple[NotRestored, ...] = ()
    warnings: tuple[str, ...] = ()


def format_size(size_bytes: int) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >= 2**power:
            return f"{size_bytes / 2**power:,.1f} {unit}"
    return f"{size_bytes} B"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def combine(table: str, reports: Iterable[Report]) -> Report:
    """Add up reports. A partition's "before" is that of the first report which names it."""
    reports = list(reports)
    partitions: dict[str, PartitionReport] = {}
    for part in (part for report in reports for part in report.partitions):
        if earlier := partitions.get(part.key):
            work = earlier.work + part.work
            part = replace(
                earlier,
                work=work,
                snapshot_id=part.snapshot_id or earlier.snapshot_id,
                skipped=None
                if work.is_any or work.delete_files_removed
                else part.skipped or earlier.skipped,
                conflict=part.conflict or earlier.conflict,
                failure=earlier.failure or part.failure,
            )
        partitions[part.key] = part
    return Report(
        table=table,
        partitions=tuple(partitions[key] for key in sorted(partitions)),
        snapshot_ids=tuple(dict.fromkeys(id for report in reports for id in report.snapshot_ids)),
        commit=sum((report.commit for report in reports), CommitCost()),
        seconds=sum(report.seconds for report in reports),
        peak_memory_bytes=max((report.peak_memory_bytes for report in reports), default=0),
        warnings=tuple(dict.fromkeys(text for report in reports for text in report.warnings)),
    )
