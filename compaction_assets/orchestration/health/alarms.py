"""The checks of `health`. They fail as errors, so that an alert can hang on them."""

from collections.abc import Mapping
from datetime import timedelta

import dagster as dg

from compaction_assets.lake.health import LakeHealth, TableHealth
from compaction_assets.policy.values import as_text
from compaction_assets.report import format_count

_FAILING, _STALE = "no_failing_tables", "no_stale_tables"
_NAMED, _LISTED = 3, 200


def specs(key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    descriptions = {
        _FAILING: "No table is unreadable, has a refused partition, or failed its last two runs.",
        _STALE: "No table has needed compacting, and got none, for longer than stale_after.",
    }
    return [dg.AssetCheckSpec(n, asset=key, description=text) for n, text in descriptions.items()]


def results(
    key: dg.AssetKey, found: LakeHealth, due_since: Mapping[str, float], stale_after: timedelta
) -> list[dg.AssetCheckResult]:
    failing = {each.table: why for each in found.tables if (why := _why_failing(each))}
    waits = {name: found.checked_at - since for name, since in due_since.items()}
    stale = {
        name: f"it has needed compacting for {seconds / 3600:,.0f} hours"
        for name, seconds in sorted(waits.items(), key=lambda item: -item[1])
        if seconds > stale_after.total_seconds()
    }
    fix = "Fix that, and the next run that succeeds clears this."
    allow = (
        "Check that the sensors or the schedule are on, and that the window and the limits leave "
        f"room. If {as_text(stale_after)} is too soon, raise stale_after."
    )
    return [
        _result(key, _FAILING, "failing", failing, fix),
        _result(key, _STALE, "stale", stale, allow),
    ]


def unreachable(key: dg.AssetKey, error: str) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        asset_key=key, check_name=_FAILING, passed=False, metadata={"summary": error}
    )


def _why_failing(table: TableHealth) -> str | None:
    grave = (f.text for f in table.findings if f.is_problem and f.kind in ("failing", "refused"))
    return None if table.status == "paused" else table.error or next(grave, None)


def _result(
    key: dg.AssetKey, name: str, state: str, reasons: Mapping[str, str], remedy: str
) -> dg.AssetCheckResult:
    named = (f"{table}: {why.rstrip('.')}." for table, why in [*reasons.items()][:_NAMED])
    summary = " ".join([f"{format_count(len(reasons), 'table')} {state}.", *named, remedy])
    return dg.AssetCheckResult(
        asset_key=key,
        check_name=name,
        passed=not reasons,
        metadata={
            "summary": summary if reasons else f"No table is {state}.",
            f"{state}_tables": len(reasons),
            **({"tables": dict([*reasons.items()][:_LISTED])} if reasons else {}),
        },
    )
