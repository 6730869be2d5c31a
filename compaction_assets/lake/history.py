"""An Iceberg table with a row for each table of each run, and the trends that it shows."""

import random
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.expressions import GreaterThanOrEqual
from pyiceberg.table import Table

from compaction_assets import api
from compaction_assets.errors import CompactionError, describe
from compaction_assets.iceberg.catalog.catalogs import UnknownTableError, load_table
from compaction_assets.iceberg.catalog.patterns import Pattern
from compaction_assets.lake.results import COUNTS, Activity, LakeRun
from compaction_assets.pipeline.maintenance import maintain
from compaction_assets.policy import Policy

FORMAT_VERSION = 1
VERSION_PROPERTY = "compaction-assets.history-version"
TREND_DAYS = 30

_SCHEMA = pa.schema(
    [
        ("run_id", pa.string()),
        ("started_at", pa.timestamp("us", "UTC")),
        ("table_name", pa.string()),
        ("status", pa.string()),
        ("files_removed", pa.int64()),
        ("files_added", pa.int64()),
        ("bytes_removed", pa.int64()),
        ("bytes_added", pa.int64()),
        ("delete_files_removed", pa.int64()),
        ("snapshots_expired", pa.int64()),
        ("files_freed", pa.int64()),
        ("bytes_freed", pa.int64()),
        ("seconds", pa.float64()),
        ("error", pa.string()),
    ]
)
_ATTEMPTS = 8
_MERGED_AFTER_RUNS = 20
# Under sensors there are thousands of runs a day, and every load of the table reads all snapshots.
_KEPT_PROPERTY = "history.expire.min-snapshots-to-keep"
_RETENTION = {_KEPT_PROPERTY: "100", "history.expire.max-snapshot-age-ms": "3600000"}
_STATUS_PREFIXES: dict[Activity, str] = {"compaction": "", "maintenance": "maintenance "}
# A run that did not get to the work says nothing of whether it would have failed.
_SUCCESSES = ("done", "idle")


@dataclass(frozen=True, slots=True, kw_only=True)
class Day:
    date: str
    """In UTC."""
    files_saved: int = 0
    """Data and delete files that compaction took away, less those that it added."""
    bytes_rewritten: int = 0
    bytes_freed: int = 0
    failures: int = 0


@dataclass(frozen=True, slots=True)
class Streak:
    """The runs in which a table has failed since it last succeeded."""

    runs: int
    last_error: str


@dataclass(frozen=True, slots=True)
class Trends:
    days: tuple[Day, ...] = ()
    streaks: dict[str, Streak] = field(default_factory=dict)
    last_run_at: float | None = None


def record(catalog: Catalog, name: str, run: LakeRun, activity: Activity = "compaction") -> None:
    """Runs that only maintain must say so, or their success would hide a failing compaction."""
    shared = {"run_id": run.run_id, "started_at": datetime.fromtimestamp(run.started_at, UTC)}
    own, prefix = (*COUNTS, "seconds", "error"), _STATUS_PREFIXES[activity]
    rows = pa.Table.from_pylist(
        [
            {**shared, "table_name": each.table, "status": prefix + each.status}
            | {key: getattr(each, key) for key in own}
            for each in run.tables
        ],
        _SCHEMA,
    )
    try:
        table = _append(catalog, name, rows)
    except CompactionError:
        raise
    except Exception as error:
        raise CompactionError(f"{describe(error)}. Check that you may write to it.") from error
    # The rows are in. Whatever stops this, the next run tries again.
    with suppress(CompactionError):
        api.compact(table, Policy(min_input_files=_MERGED_AFTER_RUNS, copy_pages=False))
        kept = table.properties.get(_KEPT_PROPERTY, "")
        if kept.isdecimal() and len(table.metadata.snapshots) > 2 * int(kept):
            maintain(table, expire=True)


def _append(catalog: Catalog, name: str, rows: pa.Table, attempts: int = _ATTEMPTS) -> Table:
    table = _load(catalog, name) or _create(catalog, name)
    try:
        table.append(rows)
    except CommitFailedException:
        if attempts == 1:
            raise
        time.sleep(random.uniform(0, 0.5))
        return _append(catalog, name, rows, attempts - 1)
    return table


def _identifier(name: str) -> tuple[str, ...]:
    if not (pattern := Pattern.parse(name)):
        raise CompactionError(f"history_table cannot be {name!r}: give it as namespace.table.")
    return pattern.parts


def _create(catalog: Catalog, name: str) -> Table:
    identifier = _identifier(name)
    properties = {
        VERSION_PROPERTY: str(FORMAT_VERSION),
        "write.metadata.delete-after-commit.enabled": "true",
        **_RETENTION,
    }
    try:
        if not catalog.namespace_exists(identifier[:-1]):
            catalog.create_namespace(identifier[:-1])
        return catalog.create_table(identifier, _SCHEMA, properties=properties)
    except Exception:
        # Another run may have been quicker.
        time.sleep(1)
        if table := _load(catalog, name):
            return table
        raise


def _load(catalog: Catalog, name: str) -> Table | None:
    try:
        table = load_table(catalog, _identifier(name))
    except UnknownTableError:
        return None
    version = table.properties.get(VERSION_PROPERTY)
    if version is None:
        raise CompactionError(
            f"{name} holds other data, so it was left alone. Give history_table a name that no "
            "table has yet."
        )
    if version != str(FORMAT_VERSION):
        raise CompactionError(
            f"{name} has format version {version}, and this release knows {FORMAT_VERSION}. "
            "Upgrade."
        )
    return table


def read_trends(catalog: Catalog, name: str, tables: list[str]) -> Trends:
    """Of the last days, for these tables. A batch at a time: there may be millions of rows."""
    if not (table := _load(catalog, name)):
        raise CompactionError(f"{name} does not exist yet. The first run makes it.")
    today = datetime.now(UTC).date()
    dates = [today - timedelta(days=back) for back in reversed(range(TREND_DAYS))]
    recent: Any = GreaterThanOrEqual
    scan = table.scan(recent("started_at", f"{dates[0]}T00:00:00+00:00"), tuple(_SCHEMA.names))
    sums: dict[Any, dict[str, int]] = {date: defaultdict(int) for date in dates}
    succeeded: dict[tuple[str, str], datetime] = {}
    failures: dict[tuple[str, str], list[tuple[datetime, str]]] = defaultdict(list)
    last_run, wanted = None, pa.array(tables, pa.string())
    for batch in scan.to_arrow_batch_reader():
        rows = pa.table(batch).filter(pc.is_in(batch["table_name"], wanted))
        by_run = rows.group_by("started_at").aggregate([(key, "sum") for key in COUNTS])
        for run in by_run.to_pylist():
            last_run = max(last_run or 0, run["started_at"].timestamp())
            for key in COUNTS:
                sums.get(run["started_at"].date(), defaultdict(int))[key] += run[f"{key}_sum"] or 0
        for prefix in _STATUS_PREFIXES.values():
            has_failed = pc.field("status") == f"{prefix}failed"
            is_good = pc.field("status").isin([prefix + status for status in _SUCCESSES])
            if not prefix:
                is_good |= (pc.field("files_removed") > 0) & ~has_failed
            latest = rows.filter(is_good).group_by("table_name").aggregate([("started_at", "max")])
            for row in latest.to_pylist():
                track, at = (row["table_name"], prefix), row["started_at_max"]
                succeeded[track] = max(at, succeeded.get(track, at))
            for row in rows.filter(has_failed).to_pylist():
                failures[row["table_name"], prefix].append((row["started_at"], row["error"] or ""))
                sums.get(row["started_at"].date(), defaultdict(int))["failures"] += 1
    streaks: dict[str, Streak] = {}
    for track, failed in failures.items():
        since = [f for f in failed if track not in succeeded or f[0] > succeeded[track]]
        if len(since) > streaks.get(track[0], Streak(0, "")).runs:
            streaks[track[0]] = Streak(len(since), max(since)[1])
    return Trends(tuple(_day(str(date), sums[date]) for date in dates), streaks, last_run)


def _day(date: str, sums: dict[str, int]) -> Day:
    return Day(
        date=date,
        files_saved=sums["files_removed"] + sums["delete_files_removed"] - sums["files_added"],
        bytes_rewritten=sums["bytes_removed"],
        bytes_freed=sums["bytes_freed"],
        failures=sums["failures"],
    )
