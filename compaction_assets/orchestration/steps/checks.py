"""The checks on `compacted`. Each result covers the partitions of the run that reports it."""

from collections.abc import Iterable

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.directory.payloads import notes_of
from compaction_assets.iceberg.inventory import TableInventory
from compaction_assets.model import RewrittenGroup
from compaction_assets.orchestration.lake import LakeTable
from compaction_assets.planning.plan import Plan
from compaction_assets.report import Report, Work
from compaction_assets.target import Inventory

_ROWS_KEPT = "rows_kept"
_FILE_SIZES = "file_sizes"


def specs(table: LakeTable) -> list[dg.AssetCheckSpec]:
    descriptions = {
        _ROWS_KEPT: "The new files hold every row of the files they replace, less deleted rows.",
        _FILE_SIZES: "None of the run's partitions is still fragmented enough to rewrite.",
    }
    return [
        dg.AssetCheckSpec(name, asset=table.compacted, description=description)
        for name, description in descriptions.items()
    ]


def rows_kept(
    table: LakeTable, io: FileIO, groups: Iterable[RewrittenGroup], after: Inventory, report: Report
) -> dg.AssetCheckResult:
    """Count again, from the footers of the new files that the table now holds."""
    files = [file for part in after.partitions for file in part.files]
    if after.kind == "directory":
        # Its outputs have changed their names, and the inventory has just read their footers.
        landed = [group for group in groups if group.group.partition not in report.conflicts]
        batches = {notes_of(group.group).id for group in landed}
        rows = sum(file.rows for file in files if file.batch in batches)
        work = sum((group.work for group in landed), Work())
    else:
        live = {file.location for file in files}
        outputs = {file.location for group in groups for file in group.outputs}
        if not outputs <= live and isinstance(after, TableInventory):
            # Another writer may have replaced them since, which is no loss.
            live |= after.added_by(report.snapshot_ids)
        locations = sorted(outputs & live)
        rows = sum(storage.concurrently(lambda location: _rows_in(io, location), locations))
        # What the commit says it replaced, whether or not any output of that is to be found.
        work = report.work
    return dg.AssetCheckResult(
        asset_key=table.compacted,
        check_name=_ROWS_KEPT,
        passed=rows == work.rows_read - work.rows_deleted - work.rows_deduplicated,
        metadata={
            "rows_in_old_files": work.rows_read,
            "rows_deleted": work.rows_deleted,
            "rows_deduplicated": work.rows_deduplicated,
            "rows_in_new_files": rows,
        },
    )


def _rows_in(io: FileIO, location: str) -> int:
    """A file that is gone or cut off has none."""

    def count() -> int:
        with io.new_input(location).open() as stream:
            try:
                return int(pq.read_metadata(stream).num_rows)
            except pa.ArrowInvalid:
                return 0

    try:
        return storage.request(io, location, "read", count)
    except storage.MissingFileError:
        return 0


def file_sizes(table: LakeTable, after: Plan) -> dg.AssetCheckResult:
    files = sum(part.files for part in after.partitions)
    fragmented = sum(bool(part.groups) or part.refused for part in after.partitions)
    return dg.AssetCheckResult(
        asset_key=table.compacted,
        check_name=_FILE_SIZES,
        passed=not fragmented,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={
            "partitions": len(after.partitions),
            "fragmented_partitions": fragmented,
            "files": files,
            "small_files": sum(part.small_files for part in after.partitions),
            "mean_file_bytes": sum(part.size_bytes for part in after.partitions) // max(files, 1),
            "target_file_bytes": after.target_file_bytes,
        },
    )


def as_evaluation(table: LakeTable, result: dg.AssetCheckResult) -> dg.AssetCheckEvaluation:
    """The form in which an op outside the asset reports a check."""
    return dg.AssetCheckEvaluation(
        asset_key=table.compacted,
        check_name=str(result.check_name),
        passed=result.passed,
        severity=result.severity,
        metadata=result.metadata,
    )
