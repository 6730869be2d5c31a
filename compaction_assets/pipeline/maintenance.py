"""`maintain`: the steps that give space back, each told which rewrites are staged."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from pyiceberg.table import Table

from compaction_assets import storage
from compaction_assets.engine.machine import default_budget_bytes, peak_memory_bytes
from compaction_assets.errors import CompactionError, InvalidPolicyError, UnsupportedTableError
from compaction_assets.iceberg.catalog.committable import refuse_uncommittable
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.maintenance import retention
from compaction_assets.iceberg.maintenance.expiry import Expiry
from compaction_assets.iceberg.maintenance.manifests import ManifestRewrite
from compaction_assets.iceberg.maintenance.orphans import Staging, remove_orphans
from compaction_assets.iceberg.maintenance.other_tables import OtherTables, UnknownOwnersError
from compaction_assets.iceberg.maintenance.unused_metadata import remove_unused_metadata
from compaction_assets.iceberg.refusals import refuse_encryption
from compaction_assets.iceberg.statistics.partition_counts import PartitionCounts
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.policy import Maintenance, Policy
from compaction_assets.policy.maintenance_layers import MaintenanceLayers
from compaction_assets.policy.resolution import LayeredPolicy
from compaction_assets.policy.table_properties import TableProperties
from compaction_assets.report import Expired, Freed, MaintenanceReport, Statistics
from compaction_assets.staging import intents
from compaction_assets.staging.fallback import staging_for
from compaction_assets.staging.records import STAGED, StagingArea

_CLOCK_SLACK_SECONDS = 60
_FRESH_STARTS = 3

Result = TypeVar("Result")


def maintain(
    table: Table, policy: Policy | None = None, *, dry_run: bool = False, **options: Any
) -> MaintenanceReport:
    """Merge manifests, compute statistics, expire and remove orphans: as asked, in that order.

    The options are the flags of `compaction-assets maintain`. Of the policy, only `branch` (whose
    manifests and statistics these are),
    `staging_location` and `memory_budget` count.

    >>> maintain(table, expire_older_than="7d", remove_orphans=True, dry_run=True)
    """
    wanted, policy = Maintenance(**options), policy or Policy()
    if dry_run not in (True, False):
        raise InvalidPolicyError(f"dry_run cannot be {dry_run!r}: give True or False.")
    if not isinstance(table, Table):
        raise UnsupportedTableError(
            "Only an Iceberg table can be maintained. Give a pyiceberg Table."
        )
    compaction = Compaction(IcebergTarget.open(table, policy), LayeredPolicy.of(policy))
    return maintain_target(compaction, MaintenanceLayers.of(wanted), dry_run=dry_run)


def options_for(
    compaction: Compaction, layers: MaintenanceLayers
) -> tuple[Maintenance | None, list[str]]:
    """What the table's own properties leave of the layers, and warnings. None if no step is on."""
    if not (declared := compaction.target.own_options()):
        return layers.resolved(), []
    own, metadata = TableProperties.of(declared), table_of(compaction).metadata
    may_erase = compaction.given.options.enabled
    options = own.maintenance(layers, retention.of_table(metadata), may_erase=may_erase)
    return options, own.warnings


def table_of(compaction: Compaction) -> TableHandle:
    """Only a table has maintenance."""
    return cast(IcebergTarget, compaction.target).handle


def maintain_target(
    compaction: Compaction,
    layers: MaintenanceLayers,
    *,
    dry_run: bool,
    others: OtherTables | None = None,
) -> MaintenanceReport:
    """`others` can be shared by all the tables of a run."""
    started, target = time.monotonic(), cast(IcebergTarget, compaction.target)
    table, store, policy = (
        target.handle,
        staging_for(target, compaction.given.options),
        compaction.given.options,
    )
    if paused := compaction.paused:
        return MaintenanceReport(table=table.name, dry_run=dry_run, skipped=paused)
    options, warnings = options_for(compaction, layers)
    table.options_obeyed = target.own_options()
    if options is None:
        off = "every step is turned off"
        return MaintenanceReport(
            table=table.name, dry_run=dry_run, skipped=off, warnings=tuple(warnings)
        )
    refuse_encryption(table.table)
    needs_history = options.clean_expired_metadata
    if options.expires or options.rewrite_manifests or options.computes_stats or needs_history:
        refuse_uncommittable(table.table)
    erases = options.expires or options.orphan_age is not None
    if (erases or needs_history) and table.hides_snapshots:
        raise UnsupportedTableError(
            f"The catalog hides snapshots of {table.name}, whose files would look unused. Nothing "
            "was changed. Load it without snapshot-loading-mode=refs."
        )
    may_erase = table.may_erase
    if erases and not may_erase:
        warnings.append(f"{table.name} has gc.enabled=false, so nothing is expired or erased.")

    manifests = expiry = orphans = stats = partition_stats = cleaned = None
    budget = policy.memory_budget or default_budget_bytes()
    if options.rewrite_manifests or options.computes_stats:
        target.refuse_unknown_branch()
    if options.expire_snapshot_ids:
        # For its refusals, which must come before any step has changed the table.
        retention.choose(table.metadata, options, _staged_ids(store), time.time() * 1000)
    if options.rewrite_manifests:
        manifests = ManifestRewrite(table, budget // 4, dry_run=dry_run).run()
    # Before the expiry, which may take the statistics that these build on.
    if options.compute_stats:
        stats = _afresh(table, lambda: _distinct_values(table, budget, warnings, dry_run))
    if options.compute_partition_stats:
        partition_stats = _afresh(table, lambda: _partition_counts(table, warnings, dry_run))
    if options.expires:
        step = Expiry(table, options, lambda: _staged_ids(store), warnings)
        expiry = _afresh(table, lambda: step.run(dry_run=dry_run)) if may_erase else Expired()
        if dry_run and may_erase and manifests and manifests.after != manifests.before:
            warnings.append(
                "A real run merges the manifests first, so it may also expire the present "
                "snapshot and erase the manifests that were merged."
            )
    if options.clean_expired_metadata:
        gone = expiry.snapshot_ids if expiry else ()
        cleaned = _afresh(table, lambda: remove_unused_metadata(table, gone, dry_run=dry_run))
    if options.orphan_age is not None:
        staging, known = partial(_staging, store), others or OtherTables(table.table.catalog)
        remove = partial(remove_orphans, table, options, staging, known, warnings, dry_run=dry_run)
        try:
            orphans = _afresh(table, remove) if may_erase else Freed()
        except CompactionError as error:
            if others and isinstance(error, UnknownOwnersError):
                # In a run over many tables, it is the other one that has failed.
                warnings.append(str(error))
                orphans = Freed()
            else:
                if expiry and expiry.snapshot_ids and not dry_run:
                    erased = len(expiry.files)
                    error.args = (f"{error} The expiry before it erased {erased:,} files.",)
                raise
    if erases and table.has_new_options:
        warnings.append(
            f"The compaction.* properties of {table.name} changed meanwhile, so no more was erased."
        )
    return MaintenanceReport(
        table=table.name,
        dry_run=dry_run,
        manifests=manifests,
        expiry=expiry,
        orphans=orphans,
        stats=stats,
        partition_stats=partition_stats,
        cleaned=cleaned,
        seconds=time.monotonic() - started,
        peak_memory_bytes=peak_memory_bytes(),
        warnings=tuple(dict.fromkeys(warnings)),
        requests=compaction.requests,
    )


def expirable(compaction: Compaction, options: Maintenance) -> Expired:
    """What an expiry would take now."""
    table = table_of(compaction)
    if table.hides_snapshots or not table.may_erase:
        return Expired()
    step = Expiry(table, options, lambda: _staged_ids(compaction.staging), [])
    return _afresh(table, lambda: step.run(dry_run=True))


def _distinct_values(
    table: TableHandle, budget: int, warnings: list[str], dry_run: bool
) -> Statistics:
    # Imported late, since no other step needs DataSketches.
    from compaction_assets.iceberg.statistics.distinct_values import DistinctValues

    if not table.head:
        return Statistics(was_current=True)
    return DistinctValues(table, table.head, budget, warnings).run(dry_run=dry_run)


def _partition_counts(table: TableHandle, warnings: list[str], dry_run: bool) -> Statistics:
    if not table.head:
        return Statistics(was_current=True)
    if not (counts := PartitionCounts(table, table.head)).fields:
        warnings.append(f"{table.name} has no partitions, so it gets no partition statistics.")
        return Statistics(snapshot_id=table.head.snapshot_id)
    return counts.run(dry_run=dry_run)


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
