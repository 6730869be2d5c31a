"""The state of many tables, from their metadata alone."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Literal

from pyiceberg.catalog import Catalog

from compaction_assets import histogram
from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg.catalog.catalogs import list_tables
from compaction_assets.iceberg.catalog.patterns import tables_of
from compaction_assets.iceberg.maintenance.upkeep import Upkeep, upkeep_of
from compaction_assets.lake import findings, history
from compaction_assets.lake.findings import Commands, Finding
from compaction_assets.lake.needs import excess_files
from compaction_assets.lake.scope import Scope
from compaction_assets.lake.tables import LakeTable
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.pipeline.maintenance import expirable, options_for, table_of
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import THIS_RUN
from compaction_assets.report import Expired

Status = Literal["unreadable", "failing", "unhealthy", "paused", "healthy"]
STATUSES: tuple[Status, ...] = ("unreadable", "failing", "unhealthy", "paused", "healthy")
"""Worst first."""

# These put work off, and do not make it needless.
WITHOUT_DELAYS = {
    "enabled": True,
    **dict.fromkeys(("min_interval", "max_files_per_run", "max_bytes_per_run")),
}
_LONGEST_WAIT = "1d"
_SUMMED = (
    "files",
    "small_files",
    "size_bytes",
    "delete_files",
    "deleted_rows",
    "manifests",
    "snapshots",
    "expirable_bytes",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class TableHealth:
    table: str
    status: Status
    error: str | None = None
    """Why it is unreadable. Its figures are 0 then."""
    files: int = 0
    small_files: int = 0
    excess_files: int = 0
    """The data and delete files that a compaction would take away now."""
    size_bytes: int = 0
    delete_files: int = 0
    deleted_rows: int = 0
    manifests: int = 0
    snapshots: int = 0
    expirable_bytes: int = 0
    files_in_old_specs: int = 0
    foreign_files: int = 0
    stale_statistics: bool = False
    last_compacted_at: float | None = None
    failed_runs: int = 0
    """In a row, by the history table."""
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    sizes: histogram.Histogram = field(default=(), repr=False)

    @property
    def is_healthy(self) -> bool:
        """A paused table raises no alarm."""
        return self.status in ("healthy", "paused")

    @property
    def command(self) -> str | None:
        """The one that would help most."""
        return next((finding.command for finding in self.findings if finding.command), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class LakeHealth:
    catalog: str
    checked_at: float
    tables: tuple[TableHealth, ...]
    """Worst first."""
    trend: tuple[history.Day, ...] = ()
    last_run_at: float | None = None
    """0 if the history table shows none, so that an alert on its age goes off."""
    warnings: tuple[str, ...] = ()

    @property
    def statuses(self) -> dict[str, int]:
        counts = Counter(table.status for table in self.tables)
        return {status: counts[status] for status in STATUSES}

    @property
    def totals(self) -> dict[str, int]:
        return {name: sum(getattr(table, name) for table in self.tables) for name in _SUMMED}


def health(
    catalog: Catalog,
    pattern: str | None = None,
    policy: Policy | None = None,
    *,
    history_table: str | None = None,
) -> LakeHealth:
    """The state of a table, of those of a namespace or a pattern, or of all in the catalog.

    >>> [table.table for table in health(catalog, "shop.*").tables if not table.is_healthy]
    """
    if not isinstance(catalog, Catalog):
        raise InvalidPolicyError("Give a pyiceberg Catalog, as in health(load_catalog('default')).")
    scope = scope_of(catalog, pattern).under(policy.given() if policy else {}, {})
    return health_of(scope, Commands(catalog.name), history_table)


def scope_of(catalog: Catalog, pattern: str | None) -> Scope:
    found = list_tables(catalog) if pattern is None else tables_of(catalog, pattern)
    return Scope.of_tables(catalog, found)


def health_of(
    scope: Scope,
    commands: Commands,
    history_table: str | None,
    known: history.Trends | None = None,
) -> LakeHealth:
    """`known` has what the caller has seen itself. A history table adds to it."""
    trends, warnings = known or history.Trends(), list[str]()
    if history_table:
        try:
            names = [*scope.lake.tables, *scope.unlisted]
            stored = history.read_trends(scope.connect(), history_table, names)
            trends = replace(stored, streaks=trends.streaks | stored.streaks)
        except Exception as error:
            warnings.append(f"There are no trends to show. {scope.explain(error)}")

    def unreadable(name: str, error: str) -> TableHealth:
        streak = trends.streaks.get(name)
        runs = streak.runs if streak else 0
        return TableHealth(table=name, status="unreadable", error=error, failed_runs=runs)

    tables = scope.visit(partial(_examine, commands, trends), unreadable)
    return LakeHealth(
        catalog=scope.lake.catalog,
        checked_at=time.time(),
        tables=tuple(sorted(tables, key=_badness)),
        trend=trends.days,
        last_run_at=(trends.last_run_at or 0.0) if history_table else None,
        warnings=tuple(warnings),
    )


def _badness(table: TableHealth) -> tuple[object, ...]:
    rank = STATUSES.index(table.status)
    return rank, -table.excess_files, -table.manifests, -table.expirable_bytes, table.table


def _examine(
    commands: Commands, trends: history.Trends, table: LakeTable, compaction: Compaction
) -> TableHealth:
    paused, given = compaction.paused, compaction.given
    if given.options.max_wait is None:
        # A table that is never quiet must not pass for healthy.
        given = given.under({"max_wait": _LONGEST_WAIT}, "health")
    eager = Compaction(compaction.target, given.under(WITHOUT_DELAYS, THIS_RUN, is_firm=True))
    inventory = eager.inventory()
    plan, streak = eager.plan(inventory=inventory), trends.streaks.get(table.name)
    upkeep, expiring = Upkeep(), Expired()
    if not table.path:
        upkeep = upkeep_of(table_of(compaction))
        expiring = expiring if paused else _expiring(table, compaction)
    found = [
        *findings.of_streak(streak),
        *findings.of_plan(plan, table, commands),
        *findings.of_upkeep(upkeep, expiring, table, commands),
    ]
    found.sort(key=lambda finding: not finding.is_problem)
    status: Status = "healthy"
    if paused:
        status = "paused"
        found = [Finding("paused", paused, False), *(replace(f, command=None) for f in found)]
    elif found and found[0].is_problem:
        status = "failing" if found[0].kind == "failing" else "unhealthy"
    parts = plan.partitions
    return TableHealth(
        table=table.name,
        status=status,
        files=sum(part.files for part in parts),
        small_files=sum(part.small_files for part in parts),
        excess_files=0 if paused else excess_files(plan),
        size_bytes=sum(part.size_bytes for part in parts),
        delete_files=sum(part.delete_files for part in parts),
        deleted_rows=upkeep.deleted_rows,
        manifests=upkeep.manifests,
        snapshots=upkeep.snapshots,
        expirable_bytes=expiring.size_bytes,
        files_in_old_specs=sum(part.files_in_old_specs for part in parts),
        foreign_files=sum(part.foreign_files for part in parts),
        stale_statistics=bool(upkeep.stale_statistics),
        last_compacted_at=inventory.compacted_at,
        failed_runs=streak.runs if streak else 0,
        findings=tuple(found),
        warnings=() if paused else plan.warnings,
        sizes=reduce(histogram.plus, (part.sizes for part in parts), histogram.of(())),
    )


def _expiring(table: LakeTable, compaction: Compaction) -> Expired:
    """By the lake's age or else the table's. Nothing, where expiry was turned off on purpose."""
    layers = table.maintenance
    if "expire" not in layers.options:
        layers = layers.under({"expire": True})
    options, _ = options_for(compaction, layers)
    return expirable(compaction, options) if options and options.expires else Expired()
