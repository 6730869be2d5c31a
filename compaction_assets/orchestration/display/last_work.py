"""The UI shows an asset's latest event alone, so each carries the last real work and the totals."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from compaction_assets.lake.results import TableRun
from compaction_assets.orchestration.display.metadata import LAST_WORK, LEFT_ALONE, change
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.report import Report

_TABLE_LAST_WORK, _TABLE_FILES_SAVED = "table_last_compacted", "table_files_saved"
_BYTES_FREED = "bytes_freed_in_all"
_KEYS_AT_ONCE, _EVENTS_PER_KEY = 200, 25


@dataclass(frozen=True)
class LastWork:
    instance: dg.DagsterInstance
    key: dg.AssetKey
    of_table: dict[str, Any]

    @classmethod
    def of_compaction(
        cls, instance: dg.DagsterInstance, table: AssetTable, report: Report
    ) -> "LastWork":
        earlier, work = latest_values(instance, table.compacted), report.work
        removed = work.files_removed + work.delete_files_removed
        saved = removed - work.files_added - work.delete_files_added
        entries = {_TABLE_FILES_SAVED: earlier.get(_TABLE_FILES_SAVED, 0) + saved}
        last = _dated(time.time(), change(work)) if work.is_any else earlier.get(_TABLE_LAST_WORK)
        return cls(instance, table.compacted, entries | ({_TABLE_LAST_WORK: last} if last else {}))

    def of_partitions(self, keys: Sequence[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            events = dg.AssetRecordsFilter(self.key, asset_partitions=some)
            limit = len(some) * _EVENTS_PER_KEY
            for record in self.instance.fetch_materializations(events, limit=limit).records:
                shown = values_in(record.asset_materialization)
                has_worked = LEFT_ALONE not in shown and shown.get("rewrite_seconds")
                last = _dated(record.timestamp, shown["summary"]) if has_worked else None
                if last := last or shown.get(LAST_WORK):
                    found.setdefault(record.partition_key or "", last)
        return found


def of_maintenance(
    instance: dg.DagsterInstance, table: AssetTable, result: TableRun, summary: str
) -> dict[str, Any]:
    earlier = latest_values(instance, table.maintained)
    entries = {_BYTES_FREED: earlier.get(_BYTES_FREED, 0) + result.bytes_freed}
    last = _dated(time.time(), summary) if result.has_work else earlier.get(LAST_WORK)
    if last and not result.has_work:
        entries["summary"] = f"{summary}. Last maintained {last}"
    return entries | ({LAST_WORK: last} if last else {})


def values_in(event: dg.AssetMaterialization | dg.AssetObservation | None) -> Mapping[str, Any]:
    return {name: entry.value for name, entry in event.metadata.items()} if event else {}


def latest_values(instance: dg.DagsterInstance, key: dg.AssetKey) -> Mapping[str, Any]:
    event = instance.get_latest_materialization_event(key)
    return values_in(event.asset_materialization if event else None)


def _dated(at: float, text: str) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M', time.gmtime(at))} UTC: {text}"
