"""The checks on `compacted`: one for the commit, and one for the whole table after it."""

from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from compaction_assets.orchestration import compat
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.planning.plan import Plan
from compaction_assets.report import Work, format_count

_ROWS_KEPT = "rows_kept"
_FILE_SIZES = "file_sizes"
_NAMED_PARTITIONS, _LISTED_PARTITIONS = 3, 50


def specs(table: AssetTable) -> list[dg.AssetCheckSpec]:
    descriptions = {
        _ROWS_KEPT: "The new files hold every row of the files they replace, less deleted rows.",
        _FILE_SIZES: "No partition of the table is still fragmented enough to rewrite.",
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


def file_sizes(table: AssetTable, after: Plan, remedy: str) -> dg.AssetCheckResult:
    files = sum(part.files for part in after.partitions)
    worst_first = sorted(after.partitions, key=lambda part: -part.small_files - part.delete_files)
    due = [part for part in worst_first if part.is_taken and not part.refused]
    refused = [part for part in worst_first if part.refused]
    foreign = sum(part.foreign_files for part in after.partitions)
    fragmented, said = len(due) + len(refused), []
    if due:
        named = ", ".join(f"{p.key} ({p.files:,} files)" for p in due[:_NAMED_PARTITIONS])
        more = f" and {len(due) - _NAMED_PARTITIONS:,} more" * (len(due) > _NAMED_PARTITIONS)
        said.append(f"Still to compact: {named}{more}. {remedy}")
    if refused:
        count, first = format_count(len(refused), "partition"), refused[0]
        said.append(f"{count} refused until you fix the cause. In {first.key}, {first.reason}.")
    if foreign:
        said.append(f"{format_count(foreign, 'file')} in ORC or Avro: set convert_formats.")
    listed = {part.key: part.reason for part in (*refused, *due)[:_LISTED_PARTITIONS]}
    return dg.AssetCheckResult(
        asset_key=table.compacted,
        check_name=_FILE_SIZES,
        passed=not said,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={
            "summary": " ".join(said) or f"No partition of {table.name} needs compacting.",
            **({"worst_partitions": listed} if listed else {}),
            "partitions": len(after.partitions),
            "fragmented_partitions": fragmented,
            **({"orc_or_avro_files": foreign} if foreign else {}),
            "files": files,
            "small_files": sum(part.small_files for part in after.partitions),
            "mean_file_bytes": sum(part.size_bytes for part in after.partitions) // max(files, 1),
            "target_file_bytes": after.target_file_bytes,
        },
    )


def remedy(instance: dg.DagsterInstance, lake: Location, compaction: Compaction) -> str:
    """What will become of partitions that need compacting."""
    config, policy = lake.config, compaction.policy

    def is_on(role: str, by_default: object) -> bool:
        return compat.is_switched_on(instance, lake.name_for(role), by_default=bool(by_default))

    if paused := compaction.paused:
        return f"The table is {paused}."
    waits = [
        *[f"inside the window {config.window}"] * bool(config.window),
        *["once quiet_period has passed"] * bool(policy.quiet_period),
        *["once min_interval has passed"] * bool(policy.min_interval),
    ]
    if all(is_on(role, config.start_sensors) for role in ("rewrite_sensor", "commit_sensor")):
        return f"The sensors will do that{''.join(f', {wait}' for wait in waits)}."
    if is_on("backfill_schedule", config.cron_schedule):
        return "The schedule will do that at its next tick."
    return (
        "Materialize `rewritten` and `compacted` for them, or switch on the rewrite and commit "
        "sensors."
    )


def as_events(
    context: dg.OpExecutionContext, results: Iterable[dg.AssetCheckResult]
) -> Iterator[Any]:
    """An op outside the asset reports a check in another form."""
    for result in results:
        assert result.asset_key
        yield (
            result
            if context.has_assets_def
            else dg.AssetCheckEvaluation(
                asset_key=result.asset_key,
                check_name=str(result.check_name),
                passed=result.passed,
                severity=result.severity,
                metadata=result.metadata,
            )
        )
