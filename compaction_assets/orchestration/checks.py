"""The checks on `compacted`. Each result covers the partitions of the run that reports it."""

import dagster as dg

from compaction_assets.orchestration.lake import LakeTable
from compaction_assets.planning.plan import Plan
from compaction_assets.report import Report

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


def rows_kept(table: LakeTable, report: Report) -> dg.AssetCheckResult:
    work = report.work
    return dg.AssetCheckResult(
        asset_key=table.compacted,
        check_name=_ROWS_KEPT,
        passed=work.rows_written == work.rows_read - work.rows_deleted,
        metadata={
            "rows_read": work.rows_read,
            "rows_deleted": work.rows_deleted,
            "rows_written": work.rows_written,
        },
    )


def file_sizes(table: LakeTable, after: Plan) -> dg.AssetCheckResult:
    files = sum(part.files for part in after.partitions)
    fragmented = sum(bool(part.groups) for part in after.partitions)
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
