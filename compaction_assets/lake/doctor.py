"""Find out whether a table could be compacted from here, and which permission is missing.

No data is read or changed. Writing is tried with tiny files of our own, which are deleted again.
"""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from pyiceberg.catalog import Catalog
from pyiceberg.table import Table
from pyiceberg.typedef import Identifier

from compaction_assets import storage
from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.catalog import permissions
from compaction_assets.iceberg.catalog.catalogs import Listing, load_table
from compaction_assets.iceberg.catalog.patterns import spelled
from compaction_assets.iceberg.locations import folders_of
from compaction_assets.iceberg.manifests.entries import fetch_manifests
from compaction_assets.iceberg.manifests.manifest_list import read_manifest_list
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.lake.tables import Connect, Lake, LakeTable
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import LayeredPolicy

Status = Literal["ok", "limited", "failed", "unknown"]
"""With `limited`, compaction works, but something else does not."""

_MOST_NAMESPACES = 100
_MOST_FOLDERS = 10_000
# Maintenance allows for this much.
_CLOCK_SLACK_SECONDS = 60
_NO_TABLE = "The catalog shows no table, so storage was not tried. Check its uri and its name."
_NO_STAGING = (
    "Rewrites are staged in memory, so a killed run leaves orphans, and Dagster needs "
    "staging_location."
)


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Status
    detail: str
    permission: str | None = None
    """The one that seems to be missing."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    catalog: str
    table: str | None
    checks: tuple[Check, ...]

    @property
    def can_compact(self) -> bool:
        return all(check.status != "failed" for check in self.checks)


def diagnose_settings(lake: Lake[LakeTable]) -> Diagnosis:
    """Every table and folder is opened. The first table's storage stands for all."""
    connect, entries = lake.connector(), list(lake.tables.values())

    def problem_of(entry: LakeTable) -> str | None:
        try:
            lake.open(entry, connect=connect).policy  # noqa: B018
        except CompactionError as error:
            return lake.explain(error)
        return None

    problems = dict(zip(lake.tables, storage.concurrently(problem_of, entries), strict=True))
    checks = [Check("settings", "failed", f"{n}: {text}") for n, text in problems.items() if text]
    if not entries:
        checks.append(Check("settings", "failed", "They match no table. Check their spelling."))
    opened = Check("settings", "ok", f"tables and folders that open: all {len(entries):,}")
    sound = (each for name, each in lake.tables.items() if not (each.path or problems[name]))
    if not (first := next(sound, None)):
        return Diagnosis(lake.catalog, None, tuple(checks or [opened]))
    found = diagnose(lake, first.identifier, first.policy, connect)
    return replace(found, checks=(*(checks or [opened]), *found.checks))


def diagnose(
    lake: Lake[LakeTable],
    identifier: Identifier | None,
    policy: LayeredPolicy,
    connect: Connect | None = None,
) -> Diagnosis:
    """With no table named, the first that the catalog lists stands for all."""
    checks, table = list[Check](), None

    def refused(name: str, status: Status, action: str, error: Exception) -> None:
        missing = permissions.missing_in(catalog, action, error)
        checks.append(Check(name, status, lake.explain(error).partition("\n")[0], missing))

    try:
        catalog = (connect or lake.connector())()
    except CompactionError as error:
        return Diagnosis(lake.catalog, None, (Check("catalog", "failed", lake.explain(error)),))
    checks.append(Check("catalog", "ok", f"opened as a {type(catalog).__name__}"))
    try:
        first = _first_table(catalog, identifier[:-1] if identifier else ())
        checks.append(Check("list tables", "ok", "patterns can be used"))
        identifier = identifier or first
    except CompactionError as error:
        refused("list tables", "limited" if identifier else "failed", "list", error)
    try:
        table = load_table(catalog, identifier) if identifier else None
    except CompactionError as error:
        refused("load table", "failed", "load", error)
    if not identifier and checks[-1].status == "ok":
        checks.append(Check("load table", "failed", _NO_TABLE))
    if table:
        checks.append(Check("load table", "ok", f"format version {table.format_version}"))
        try:
            checks.append(_committing(table))
        except Exception as error:
            refused("commit", "failed", "commit", error)
        target = IcebergTarget(table, policy.options)
        checks.append(_options(Compaction(target, policy)))
        checks += _StorageChecks(target, policy.options, lake.explain).run()
    return Diagnosis(lake.catalog, spelled(identifier) if identifier else None, tuple(checks))


def _first_table(catalog: Catalog, start: Identifier) -> Identifier | None:
    """Lists no more than it takes to find one."""
    listing = Listing(catalog, start)
    waiting = [start] if start else sorted(listing.namespaces_in(()))
    for at in islice(waiting, _MOST_NAMESPACES):
        if tables := listing.tables_in(at):
            return min(tables)
        waiting += sorted(listing.namespaces_in(at, is_needed=False))
    return None


def _options(compaction: Compaction) -> Check:
    try:
        limit = compaction.paused or next(iter(compaction.policy.warnings), None)
    except CompactionError as error:
        return Check("options", "failed", str(error))
    return Check("options", "limited" if limit else "ok", limit or "its properties can be used")


def _committing(table: Table) -> Check:
    if permissions.try_committing(table):
        return Check("commit", "ok", "the catalog lets us update the table")
    needed = permissions.needed_in(table.catalog, "commit")
    return Check("commit", "unknown", f"Only a real commit can tell. It needs {needed}.")


def _read_only_partition(data: str) -> Check | None:
    """On a disk, a writer under another account makes folders that only it may write in."""
    if not storage.is_local(data):
        return None
    for parent, names, _ in islice(os.walk(storage.local_path(data)), _MOST_FOLDERS):
        for folder in (os.path.join(parent, name) for name in sorted(names) if "=" in name):
            if not os.access(folder, os.W_OK | os.X_OK):
                detail = f"We may not write in {folder}, so that partition cannot be compacted."
                return Check("write", "failed", detail, permissions.needed_at(folder, "write"))
    return None


class _StorageChecks:
    def __init__(
        self, target: IcebergTarget, policy: Policy, explain: Callable[[Exception], str]
    ) -> None:
        self._target, self._io, self._explain = target, target.io, explain
        self._needs_staging = bool(policy.staging_location)
        self._probes: list[str] = []
        self._written_at = 0.0
        self._skew_seconds: float | None = None

    def run(self) -> Iterator[Check]:
        data, metadata = folders_of(self._target.handle.metadata)
        token, staging = uuid.uuid4(), self._target.staging_folder
        own = f"{data}/doctor-{token}"
        new_folders = [
            at for at in (own, data, staging) if not os.path.isdir(storage.local_path(at))
        ]
        try:
            yield self._try("read", metadata, self._read)
            # Named as writers name theirs, since a table bucket takes nothing else.
            probes = f"{own}/{token}.parquet", f"{metadata}/{token}-m0.avro"
            writing = self._try("write", data, lambda: self._write(*probes))
            yield (writing.status == "ok" and _read_only_partition(data)) or writing
            then = "Orphan removal needs orphan_inventory."
            yield self._try("list", data, lambda: self._list(own), then)
            then = "" if self._needs_staging or storage.is_local(staging) else _NO_STAGING
            yield self._try("staging", staging, lambda: self._stage(f"doctor-{token}.json"), then)
            yield self._deleting(data)
            yield self._clocks()
        finally:
            with suppress(CompactionError):
                storage.delete_all(self._io, self._probes)
            for folder in filter(storage.is_local, new_folders):
                with suppress(OSError):
                    os.rmdir(storage.local_path(folder))

    def _try(self, name: str, folder: str, attempt: Callable[[], str], then: str = "") -> Check:
        """`then` says what a denial costs, if compaction works all the same."""
        try:
            return Check(name, "ok", attempt())
        except storage.StorageError as error:
            if not storage.is_denial(error):
                return Check(name, "failed", self._explain(error))
            detail = f"We may not {error.verb} in {folder}. {then}".strip()
            missing = permissions.needed_at(folder, error.verb)
            return Check(name, "limited" if then else "failed", detail, missing)
        except CompactionError as error:
            return Check(name, "failed", self._explain(error))

    def _read(self) -> str:
        table = self._target.handle
        storage.read_bytes(self._io, table.table.metadata_location)
        rows = read_manifest_list(self._io, table.head.manifest_list) if table.head else []
        live = [row for row in rows if row.may_have_live_entries][:1]
        for location, _ in (
            each for m in fetch_manifests(self._io, live) for each in m.live_files()
        ):
            if storage.size_of(self._io, location) is None:
                raise CompactionError(
                    f"{location} is in the table, but does not exist. Restore it."
                )
            return "the metadata, a manifest and the size of one of its files"
        return "the metadata; the table has no file yet"

    def _write(self, *locations: str) -> str:
        for location in locations:
            try:
                storage.write_bytes(self._io, location, b"PAR1", synced=False)
            except storage.StorageError as error:
                # It may have arrived all the same.
                self._probes += [] if storage.is_denial(error) else [location]
                raise
            self._probes.append(location)
            self._written_at = self._written_at or time.time()
        return "beside the data and the metadata"

    def _list(self, folder: str) -> str:
        for file in storage.list_files(self._io, folder):
            self._skew_seconds = file.modified_at - self._written_at if file.modified_at else None
        return "under the data folder"

    def _stage(self, name: str) -> str:
        storage.list_files(self._io, folder := self._target.staging_folder)
        self._write(f"{folder}/{name}")
        return "rewrites will survive a crash"

    def _deleting(self, data: str) -> Check:
        if not (probes := self._probes):
            return Check("delete", "unknown", "Nothing could be written, so nothing was deleted.")

        def delete() -> str:
            for location in probes:
                storage.delete(self._io, location)
            return "the files that this check wrote"

        self._probes = []
        then = "Nothing can be erased, and failed rewrites stay. This check has left "
        return self._try("delete", data, delete, f"{then}{', '.join(probes)}.")

    def _clocks(self) -> Check:
        harm, snapshots = "Ages decide what is erased.", self._target.handle.metadata.snapshots
        if (skew := self._skew_seconds) and abs(skew) > _CLOCK_SLACK_SECONDS:
            gap = f"{abs(skew):,.0f} s {'ahead of' if skew > 0 else 'behind'}"
            return Check("clocks", "failed", f"The store's is {gap} ours. {harm} Set ours by NTP.")
        ahead = max((each.timestamp_ms / 1000 for each in snapshots), default=0) - time.time()
        if ahead > _CLOCK_SLACK_SECONDS:
            gap = f"at least {ahead:,.0f} s ahead of"
            return Check("clocks", "limited", f"A writer's is {gap} ours. {harm} Set both by NTP.")
        if skew is None:
            return Check("clocks", "unknown", "The store's shows only on a file that we can list.")
        return Check("clocks", "ok", "the store's and the writers' agree with ours")
