"""The checks on `compacted`. Each result covers the partitions of the run that reports it."""

import dagster as dg

from compaction_assets.orchestration.location import AssetTable
from compaction_assets.planning.plan import Plan
from compaction_assets.report import Work

_ROWS_KEPT = "rows_kept"
_FILE_SIZES = "file_sizes"


def specs(table: AssetTable) -> list[dg.AssetCheckSpec]:
    descriptions = {
        _ROWS_KEPT: "The new files hold every row of the files they replace, less deleted rows.",
        _FILE_SIZES: "None of the run's partitions is still fragmented enough to rewrite.",
    }
    return [
        dg.AssetCheckSpec(name, asset=table.compacted, description=description)
        for name, description in descriptions.items()
    ]


def rows_kept(table: AssetTable, rows: int, work: Work) -> dg.AssetCheckResult:
    """`rows` are counted anew from the new files' footers; `work` is what the commit replaced."""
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


def file_sizes(table: AssetTable, after: Plan) -> dg.AssetCheckResult:
    files = sum(part.files for part in after.partitions)
    fragmented = sum(part.is_taken or part.refused for part in after.partitions)
    foreign = sum(part.foreign_files for part in after.partitions)
    return dg.AssetCheckResult(
        asset_key=table.compacted,
        check_name=_FILE_SIZES,
        passed=not (fragmented or foreign),
        severity=dg.AssetCheckSeverity.WARN,
        metadata={
            "partitions": len(after.partitions),
            "fragmented_partitions": fragmented,
            **({"orc_or_avro_files": foreign} if foreign else {}),
            "files": files,
            "small_files": sum(part.small_files for part in after.partitions),
            "mean_file_bytes": sum(part.size_bytes for part in after.partitions) // max(files, 1),
            "target_file_bytes": after.target_file_bytes,
        },
    )


def as_evaluation(table: AssetTable, result: dg.AssetCheckResult) -> dg.AssetCheckEvaluation:
    """The form in which an op outside the asset reports a check."""
    return dg.AssetCheckEvaluation(
        asset_key=table.compacted,
        check_name=str(result.check_name),
        passed=result.passed,
        severity=result.severity,
        metadata=result.metadata,
    )
