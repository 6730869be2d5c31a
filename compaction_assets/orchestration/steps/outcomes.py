"""What a run did to each table: for its later steps, the asset `health` and the history table."""

import time
from collections.abc import Iterator, Sequence

import dagster as dg
import msgspec

from compaction_assets.iceberg.catalog.catalogs import UnknownTableError
from compaction_assets.lake import history
from compaction_assets.lake.results import COUNTS, Activity, LakeRun, TableRun
from compaction_assets.orchestration import compat, run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.report import format_count

_FORMAT_VERSION = 1
_KEY = "outcomes"
_NAMED_FAILURES = 5


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """Users' event logs hold these, so the keys never change."""

    table: str
    status: str
    activity: Activity = "compaction"
    error: str | None = None
    counts: dict[str, int] = {}


class _Stored(msgspec.Struct):
    format_version: int
    lake: str
    outcomes: list[Outcome]


def tell(
    context: dg.OpExecutionContext,
    lake: Location,
    results: Sequence[TableRun],
    activity: Activity = "compaction",
) -> None:
    """Once for each table of a run, by the step in which its work ends."""
    if not results:
        return
    outcomes = [
        Outcome(
            each.table,
            each.status,
            activity,
            each.error,
            {name: count for name in COUNTS if (count := getattr(each, name))},
        )
        for each in results
    ]
    run = LakeRun(
        run_id=context.run.run_id, started_at=time.time(), dry_run=False, tables=tuple(results)
    )
    stored = msgspec.to_builtins(_Stored(_FORMAT_VERSION, lake.id, outcomes))
    counted = ", ".join(f"{count:,} {status}" for status, count in run.statuses.items())
    compat.note(context, f"Tables: {counted}.", {_KEY: dg.MetadataValue.json(stored)})
    if name := lake.config.history_table:
        try:
            history.record(lake.connector()(), name, run, activity)
        except Exception as error:
            lost = f"This run is missing from {name}, but all its work stays."
            context.log.warning(f"{lost} {lake.explain(error)}")


def of_run(instance: dg.DagsterInstance, run_id: str, lake: Location) -> Iterator[Outcome]:
    for note in compat.notes_in(instance, run_id):
        stored = note.get(_KEY)
        is_ours = isinstance(stored, dict) and stored.get("lake") == lake.id
        if is_ours and stored["format_version"] == _FORMAT_VERSION:  # type: ignore[index]
            yield from msgspec.convert(stored, _Stored).outcomes


def failed(
    context: dg.OpExecutionContext, lake: Location, name: str, error: Exception
) -> list[TableRun]:
    """None for a table that left after a sensor or a schedule had seen it."""
    if isinstance(error, UnknownTableError) and run_config.is_unattended(context):
        context.log.warning(f"{name} was dropped or renamed, so it is passed over.")
        return []
    return [TableRun(table=name, status="failed", error=lake.explain(error))]


def fail_for(errors: dict[str, str], *, is_shared: bool) -> None:
    """`errors` are by table."""
    if not errors:
        return
    if not is_shared:
        raise dg.Failure(next(iter(errors.values())), allow_retries=False)
    named = (f"{name}: {error}" for name, error in [*errors.items()][:_NAMED_FAILURES])
    head = f"{format_count(len(errors), 'table')} failed. The work on the others stays."
    raise dg.Failure("\n".join([head, *named]), allow_retries=False)


def errors_in(results: Sequence[TableRun | Outcome]) -> dict[str, str]:
    return {each.table: each.error for each in results if each.error}
