"""A lake's health in Prometheus's text format."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from compaction_assets.lake.health import LakeHealth

_FIGURES = {
    "files": "Live data files.",
    "small_files": "Data files below the size that is aimed for.",
    "excess_files": "Data and delete files that a compaction would take away now.",
    "size_bytes": "Bytes in live data files.",
    "delete_files": "Live delete files and deletion vectors.",
    "deleted_rows": "Rows in delete files.",
    "manifests": "Manifests of the newest snapshot.",
    "snapshots": "Retained snapshots.",
    "expirable_bytes": "Bytes that an expiry would free now.",
    "files_in_old_specs": "Data files in old partition specs.",
    "foreign_files": "Data files that are ORC or Avro, or have such deletes.",
    "stale_statistics": "1 if its statistics are of an older snapshot.",
}


def as_metrics(health: LakeHealth) -> str:
    return generate_latest(_Gauges(health)).decode()


class _Gauges(Collector):
    def __init__(self, health: LakeHealth) -> None:
        self._health = health

    def collect(self) -> Iterator[GaugeMetricFamily]:
        health, every = self._health, self._health.tables
        # An unreadable table has no figures, and 0 would look like good news.
        readable = [table for table in every if not table.error]
        gauges: dict[str, tuple[str, dict[str, float | None]]] = {
            "healthy": ("0 if it needs attention.", {t.table: t.is_healthy for t in every}),
            "readable": ("0 if it could not be read.", {t.table: not t.error for t in every}),
            "paused": ("1 if it is paused.", {t.table: t.status == "paused" for t in every}),
            "failed_runs": ("Runs that failed in a row.", {t.table: t.failed_runs for t in every}),
            "last_compaction_timestamp_seconds": (
                "When it was last compacted.",
                {table.table: table.last_compacted_at for table in readable},
            ),
            **{
                name: (text, {table.table: getattr(table, name) for table in readable})
                for name, text in _FIGURES.items()
            },
        }
        for name, (text, values) in gauges.items():
            family = GaugeMetricFamily(
                f"compaction_table_{name}", text, labels=["catalog", "table"]
            )
            for table, value in values.items():
                if value is not None:
                    family.add_metric([health.catalog, table], value)
            yield family
        for name, text, moment in (
            ("health", "When these figures were taken.", health.checked_at),
            ("last_run", "When the last recorded run began.", health.last_run_at),
        ):
            if moment is not None:
                family = GaugeMetricFamily(
                    f"compaction_{name}_timestamp_seconds", text, labels=["catalog"]
                )
                family.add_metric([health.catalog], moment)
                yield family
