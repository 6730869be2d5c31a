"""What the asset `health` shows. Dagster plots each of its numbers over time."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from compaction_assets.lake.health import LakeHealth, TableHealth
from compaction_assets.lake.history import Day
from compaction_assets.orchestration.display.histogram import BLUE, GREY, as_image
from compaction_assets.orchestration.health.ledger import Sums
from compaction_assets.report import format_count, format_size

_RANKED = 100
_BAR_WIDTH, _TALLEST_BAR = 10, 50
# A wider table would push the end of every other entry off the page.
_COLUMNS = {"table": "string", "status": "string", "files_to_save": "int"}


def of_lake(found: LakeHealth, saved: Sums) -> dict[str, Any]:
    ailing = [table for table in found.tables if not table.is_healthy]
    totals, tables = found.totals, format_count(len(found.tables), "table")
    state = f"All is well with {tables}."
    if ailing:
        state = f"{len(ailing):,} of {tables} need attention. The worst is {ailing[0].table}: "
        state += f"{_findings(ailing[0]).rstrip('.')}."
    fewer, freed = format_count(saved.files_saved, "file"), format_size(saved.bytes_freed)
    savings = f"So far, compaction has saved {fewer} and maintenance has freed {freed}."
    schema = dg.TableSchema([dg.TableColumn(name, kind) for name, kind in _COLUMNS.items()])
    return {
        "summary": f"{state} {savings}",
        "ranking": dg.MetadataValue.table([*map(_row, found.tables[:_RANKED])], schema),
        **({"findings": {t.table: _findings(t) for t in ailing[:_RANKED]}} if ailing else {}),
        "files_saved_by_day": dg.MetadataValue.md(_bars(found.trend)),
        "tables": len(found.tables),
        "tables_needing_attention": len(ailing),
        "data_files": totals["files"],
        "small_files": totals["small_files"],
        "delete_files": totals["delete_files"],
        "files_to_save": sum(table.excess_files for table in found.tables),
        "size_bytes": totals["size_bytes"],
        "total_files_saved": saved.files_saved,
        "total_bytes_rewritten": saved.bytes_rewritten,
        "total_bytes_freed": saved.bytes_freed,
    }


def _row(table: TableHealth) -> dg.TableRecord:
    cells = table.table, table.status, table.excess_files
    return dg.TableRecord(dict(zip(_COLUMNS, cells, strict=True)))


def _findings(table: TableHealth) -> str:
    return table.error or "; ".join(finding.text for finding in table.findings)


def _bars(days: Sequence[Day]) -> str:
    most, width = max(day.files_saved for day in days), len(days) * _BAR_WIDTH
    base = _TALLEST_BAR + 18
    heights = (
        max(2, _TALLEST_BAR * d.files_saved // most) if d.files_saved > 0 else 0 for d in days
    )
    skyline = "".join(f"V{base - height}h{_BAR_WIDTH}" for height in heights)
    body = (
        f"<path fill='{BLUE}' d='M0 {base + 1}{skyline}V{base + 1}'/><g fill='{GREY}'>"
        f"<text y='11'>Files saved each day, up to {max(most, 0):,}</text>"
        f"<text y='{base + 14}'>{days[0].date}</text>"
        f"<text x='{width}' y='{base + 14}' text-anchor='end'>{days[-1].date}</text></g>"
    )
    return as_image("Files saved each day", body, width, base + 18)
