"""A lake's health as one page of HTML, which needs no network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path

import jinja2

from compaction_assets import histogram, storage
from compaction_assets.cli.lake_terminal import HEADINGS, ago, cells_of
from compaction_assets.cli.messages import printable
from compaction_assets.lake.health import STATUSES, LakeHealth, TableHealth
from compaction_assets.report import format_count, format_size

_WORST_TABLES = 9


@dataclass(frozen=True, slots=True)
class _Bar:
    label: str
    text: str
    percent: float


def write_page(health: LakeHealth, path: Path) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("compaction_assets.cli", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "size": format_size,
        "counted": format_count,
        "number": _number,
        "text": printable,
    }
    worst = sorted(health.tables, key=lambda table: -table.excess_files)[:_WORST_TABLES]
    sizes = reduce(histogram.plus, (table.sizes for table in health.tables), histogram.of(()))
    days = health.trend
    page = pages.get_template("page.html").render(
        health=health,
        totals=health.totals,
        checked=f"{datetime.fromtimestamp(health.checked_at, UTC):%Y-%m-%d %H:%M} UTC",
        last_run=health.last_run_at and ago(health.last_run_at, health.checked_at),
        unhealthy=sum(not table.is_healthy for table in health.tables),
        excess=sum(table.excess_files for table in health.tables),
        worst=_bars([(table.table, table.excess_files) for table in worst if table.excess_files]),
        sizes=_bars(list(zip(_size_labels(), sizes, strict=True))),
        trends={
            "Fewer files": _trend([(day.date, day.files_saved) for day in days], _number),
            "Storage freed": _trend([(day.date, day.bytes_freed) for day in days], format_size),
            "Failures": _trend([(day.date, day.failures) for day in days], _number),
        },
        headings=HEADINGS,
        rows=[
            (table, zip(cells_of(table, health.checked_at), _sort_keys(table), strict=True))
            for table in health.tables
        ],
    )
    with storage.accessing(str(path), "write"):
        path.expanduser().write_text(page, encoding="utf-8")


def _number(value: int) -> str:
    return f"{value:,}"


def _bars(values: Sequence[tuple[str, int]], text: Callable[[int], str] = _number) -> list[_Bar]:
    most = max([1, *(value for _, value in values)])
    return [
        _Bar(label, text(value), round(100 * max(value, 0) / most, 1)) for label, value in values
    ]


def _trend(values: Sequence[tuple[str, int]], text: Callable[[int], str]) -> tuple[str, list[_Bar]]:
    return text(sum(value for _, value in values)), _bars(values, text)


def _size_labels() -> list[str]:
    bounds = [format_size(bound).replace(".0", "") for bound in histogram.BOUNDS]
    return [*(f"under {bound}" for bound in bounds), f"{bounds[-1]} or more"]


def _sort_keys(table: TableHealth) -> tuple[float | None, ...]:
    """Under `HEADINGS`. None stands for the cell's text."""
    return (
        *(None, -STATUSES.index(table.status), table.files, table.small_files, table.size_bytes),
        *(table.delete_files, table.deleted_rows, table.manifests, table.snapshots),
        *(table.expirable_bytes, table.last_compacted_at or 0),
    )
