"""What a run over many tables did. Each table's part is small, since there may be thousands."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from compaction_assets.policy.resolution import Setting
from compaction_assets.report import MaintenanceReport, Report

Status = Literal["done", "due", "idle", "paused", "deferred", "busy", "conflict", "failed"]
Activity = Literal["compaction", "maintenance"]


@dataclass(frozen=True, slots=True, kw_only=True)
class TableRun:
    table: str
    status: Status = "idle"
    reason: str | None = None
    """Why work was left, short of a failure."""
    error: str | None = None
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0
    files_removed: int = 0
    """In a dry run, as in the other counts, those that would be."""
    files_added: int = 0
    bytes_removed: int = 0
    bytes_added: int = 0
    delete_files_removed: int = 0
    snapshot_ids: tuple[int, ...] = ()
    steps: tuple[str, ...] = ()
    """The steps of maintenance that had something to do."""
    snapshots_expired: int = 0
    files_freed: int = 0
    bytes_freed: int = 0
    requests: int = 0
    """To an object store, for its compaction and its maintenance."""
    options: dict[str, Setting] = field(default_factory=dict)
    """Only in a dry run."""

    @property
    def has_work(self) -> bool:
        return bool(self.files_removed or self.delete_files_removed or self.steps)

    def with_compaction(self, report: Report) -> "TableRun":
        work = report.work
        return replace(
            self.with_warnings(report.warnings),
            files_removed=work.files_removed,
            files_added=work.files_added,
            bytes_removed=work.bytes_removed,
            bytes_added=work.bytes_added,
            delete_files_removed=work.delete_files_removed,
            snapshot_ids=report.snapshot_ids,
            requests=self.requests + report.requests.total,
        )

    def with_maintenance(self, report: MaintenanceReport) -> "TableRun":
        merged, expiry, cleaned = report.manifests, report.expiry, report.cleaned
        stats, counts = report.stats, report.partition_stats
        worked = {
            "rewrite_manifests": merged and merged.after != merged.before,
            "compute_stats": stats and not stats.was_current,
            "compute_partition_stats": counts and counts.files_read and not counts.was_current,
            "expire": expiry and (expiry.snapshot_ids or expiry.refs),
            "clean_expired_metadata": cleaned and (cleaned.schema_ids or cleaned.spec_ids),
            "remove_orphans": report.orphans and report.orphans.files,
        }
        return replace(
            self.with_warnings(report.warnings),
            steps=tuple(step for step, has_worked in worked.items() if has_worked),
            snapshots_expired=len(expiry.snapshot_ids) if expiry else 0,
            files_freed=report.files_freed,
            bytes_freed=report.bytes_freed,
            requests=self.requests + report.requests.total,
        )

    def with_warnings(self, more: tuple[str, ...]) -> "TableRun":
        return replace(self, warnings=tuple(dict.fromkeys(self.warnings + more)))


@dataclass(frozen=True, slots=True, kw_only=True)
class LakeRun:
    run_id: str
    started_at: float
    dry_run: bool
    tables: tuple[TableRun, ...] = ()
    """In the order that they were taken: worst first."""
    seconds: float = 0.0
    peak_memory_bytes: int = 0
    skipped: str | None = None
    """Why no table was looked at."""
    warnings: tuple[str, ...] = ()

    @property
    def statuses(self) -> dict[str, int]:
        return dict(Counter(table.status for table in self.tables))

    @property
    def totals(self) -> dict[str, int]:
        names = *COUNTS, "requests"
        return {name: sum(getattr(table, name) for table in self.tables) for name in names}


COUNTS = (
    "files_removed",
    "files_added",
    "bytes_removed",
    "bytes_added",
    "delete_files_removed",
    "snapshots_expired",
    "files_freed",
    "bytes_freed",
)
