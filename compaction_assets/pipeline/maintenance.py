"""`maintain`: the steps that give space back, each told which rewrites are staged."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pyiceberg.table import Table

from compaction_assets import storage
from compaction_assets.engine.machine import default_budget_bytes, peak_memory_bytes
from compaction_assets.errors import CompactionError, InvalidPolicyError, UnsupportedTableError
from compaction_assets.iceberg import properties
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.catalog.hive_locks import refuse_hive_without_locks
from compaction_assets.iceberg.maintenance.expiry import Expiry
from compaction_assets.iceberg.maintenance.manifests import ManifestRewrite
from compaction_assets.iceberg.maintenance.orphans import Staging, remove_orphans
from compaction_assets.iceberg.refusals import refuse_encryption
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.policy import Maintenance, Policy
from compaction_assets.report import Expired, Freed, MaintenanceReport
from compaction_assets.staging import intents
from compaction_assets.staging.records import STAGED, StagingArea

_CLOCK_SLACK_SECONDS = 60
_FRESH_STARTS = 3

Result = TypeVar("Result")


def maintain(
    table: Table, policy: Policy | None = None, *, dry_run: bool = False, **options: Any
) -> MaintenanceReport:
    """Merge manifests, expire snapshots and remove orphans: those asked for, in that order.

    The options are the flags of `compaction-assets maintain`. Of the policy, only `branch` (whose
    manifests are merged), `staging_location` and `memory_budget` count.

    >>> maintain(table, expire_older_than="7d", remove_orphans=True, dry_run=True)
    """
    wanted, policy = Maintenance(**options), policy or Policy()
    if dry_run not in (True, False):
        raise InvalidPolicyError(f"dry_run cannot be {dry_run!r}: give True or False.")
    if not isinstance(table, Table):
        raise UnsupportedTableError(
            "Only an Iceberg table can be maintained. Give a pyiceberg Table."
        )
    return maintain_target(IcebergTarget.open(table, policy), policy, wanted, dry_run=dry_run)


def maintain_target(
    target: IcebergTarget, policy: Policy, options: Maintenance, *, dry_run: bool
) -> MaintenanceReport:
    started, table, store = time.monotonic(), target.handle, StagingArea(target)
    warnings: list[str] = []
    refuse_encryption(table.table)
    if options.expires or options.rewrite_manifests:
        refuse_hive_without_locks(table.table)
    erases = options.expires or options.orphan_age is not None
    if erases and table.hides_snapshots:
        raise UnsupportedTableError(
            f"The catalog hides snapshots of {table.name}, whose files would look unused. Nothing "
            "was changed. Load it without snapshot-loading-mode=refs."
        )
    may_erase = properties.may_erase(table.metadata.properties)
    if erases and not may_erase:
        warnings.append(f"{table.name} has gc.enabled=false, so nothing is expired or erased.")

    manifests = expiry = orphans = None
    if options.rewrite_manifests:
        target.refuse_unknown_branch()
        budget = policy.memory_budget or default_budget_bytes()
        manifests = ManifestRewrite(table, budget // 4, dry_run=dry_run).run()
    if options.expires:
        step = Expiry(table, options, lambda: _staged_ids(store), warnings)
        expiry = _afresh(table, lambda: step.run(dry_run=dry_run)) if may_erase else Expired()
        if dry_run and may_erase and manifests and manifests.after != manifests.before:
            warnings.append(
                "A real run merges the manifests first, so it may also expire the present "
                "snapshot and erase the manifests that were merged."
            )
    if options.orphan_age is not None:
        staging = partial(_staging, store)
        remove = partial(remove_orphans, table, options, staging, warnings, dry_run=dry_run)
        try:
            orphans = _afresh(table, remove) if may_erase else Freed()
        except CompactionError as error:
            if expiry and expiry.snapshot_ids and not dry_run:
                error.args = (f"{error} The expiry before it erased {len(expiry.files):,} files.",)
            raise
    return MaintenanceReport(
        table=table.name,
        dry_run=dry_run,
        manifests=manifests,
        expiry=expiry,
        orphans=orphans,
        seconds=time.monotonic() - started,
        peak_memory_bytes=peak_memory_bytes(),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _afresh(table: TableHandle, step: Callable[[], Result]) -> Result:
    """Start again if another expiry erased what the step was reading. It has erased nothing."""
    for _ in range(_FRESH_STARTS):
        try:
            return step()
        except storage.MissingFileError:
            read = {snapshot.snapshot_id for snapshot in table.metadata.snapshots}
            if not table.reload() or read <= {s.snapshot_id for s in table.metadata.snapshots}:
                raise
    return step()


def _staged_ids(store: StagingArea) -> set[str]:
    listed = store.list() if storage.can_list(store.target.io) else {}
    return {rewrite_id for rewrite_id, files in listed.items() if STAGED in files.kinds}


def _staging(store: StagingArea) -> Staging:
    """By the records' names alone, so that one which cannot be read protects its files too."""
    listed, oldest = store.list(), time.time() - intents.LAST_LANDING_SECONDS
    live = [files for files in listed.values() if files.modified_at > oldest]
    committing = min((files.created_at for files in live if files.intents), default=math.inf)
    return Staging(
        folder=store.target.staging_folder,
        rewrite_ids=listed.keys(),
        committable_since=oldest,
        committing_since=committing - _CLOCK_SLACK_SECONDS,
    )
