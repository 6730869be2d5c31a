"""The lake that the manual speaks of, under both of the catalog names that it uses."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pyiceberg.catalog
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import IdentityTransform
from pyiceberg.utils.config import Config

from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.manual.pages import example

FILES = 6
ERASED = "a@example.org"


def _rows(number: int) -> pa.Table:
    at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=number)
    return pa.table(
        {"user_id": [number, 100], "ts": [at] * 2, "updated_at": [at] * 2, "day": [at.date()] * 2}
    )


@dataclass
class Shop:
    catalog: SqlCatalog
    archive: Path

    def localized(self, text: str) -> str:
        for name in ("lake.yaml", "health.html"):
            text = text.replace(name, str(self.archive.with_name(name)))
        return text.replace("/data/archive", str(self.archive))

    def as_in_the_manual(self, output: str) -> str:
        return output.replace(str(self.archive.parent), "/data")

    def add_clicks_with_a_cut_file(self) -> None:
        table = self.catalog.create_table("shop.clicks", _rows(0).schema)
        with table.update_spec() as spec:
            spec.add_identity("day")
        hours = [*range(FILES), *range(24, 24 + FILES)]
        paths = [self.archive.with_name(f"clicks-{hour}.parquet") for hour in hours]
        for hour, path in zip(hours, paths, strict=True):
            pq.write_table(_rows(hour), path)
        table.add_files(list(map(str, paths)))
        paths[-1].write_bytes(paths[-1].read_bytes()[:100])

    def set_an_option(self) -> None:
        with self.catalog.load_table("shop.events").transaction() as change:
            change.set_properties({"compaction.min_input_files": "3"})

    def add_visits_with_a_new_spec(self) -> None:
        table = self.catalog.create_table("shop.visits", _rows(0).schema)
        for hour in range(3):
            table.append(pa.concat_tables([_rows(hour), _rows(hour + 24)]))
        with table.update_spec() as spec:
            spec.add_identity("day")

    def add_accounts_with_upserts(self) -> None:
        rival = self._with_rows("shop.accounts", {"id": range(10_000), "balance": [0] * 10_000})
        for id in range(20):
            rival.delete_by_equality({1: id}, [{1: id, 2: 100}])

    def add_members_with_one_deleted(self) -> None:
        emails = [ERASED, *(f"m{number}@example.org" for number in range(1, 1000))]
        with mock.patch("time.time", return_value=time.time() - 40 * 86_400):
            rival = self._with_rows("shop.members", {"id": range(1000), "email": emails})
            rival.delete_by_equality({2: ERASED})

    def _with_rows(self, name: str, columns: dict) -> Rival:
        rows = pa.table(columns)
        self.catalog.create_table(name, rows.schema).append(rows)
        return Rival(self.catalog, name)

    def files(self, name: str = "shop.events") -> int:
        return len(self.catalog.load_table(name).scan().plan_files())

    def assert_events_are_whole(self) -> None:
        expected = sorted([*range(FILES), *[100] * FILES])
        for rows in (
            self.catalog.load_table("shop.events").scan().to_arrow(),
            pq.read_table(self.archive),
        ):
            assert sorted(rows["user_id"].to_pylist()) == expected


@pytest.fixture
def shop(tmp_path, monkeypatch):
    properties = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": str(tmp_path / "lake")}
    archive = tmp_path / "archive"
    archive.mkdir()
    (tmp_path / "lake.yaml").write_text(
        example("docs/guides/run-a-whole-lake.md", "yaml", "# lake")
    )
    for number in range(FILES):
        pq.write_table(_rows(number), archive / f"20260503_120{number}_query.parquet")
    for name in ("default", "prod"):
        for key, value in properties.items():
            monkeypatch.setenv(f"PYICEBERG_CATALOG__{name}__{key}".upper(), value)
    # pyiceberg reads its settings once, on import.
    monkeypatch.setattr(pyiceberg.catalog, "_ENV_CONFIG", Config())
    monkeypatch.setenv("CATALOG_TOKEN", "unused")
    with SqlCatalog("default", **properties) as catalog, SqlCatalog("prod", **properties) as prod:
        for each in (catalog, prod):
            each.create_namespace("shop")
        for name in ("events", "users", "audit", "tmp_1"):
            table = catalog.create_table(f"shop.{name}", _rows(0).schema)
            if name in ("events", "users"):
                with table.update_spec() as spec:
                    spec.add_identity("day")
                with table.update_sort_order() as order:
                    order.asc("user_id", IdentityTransform())
                paths = [str(tmp_path / f"{name}-{number}.parquet") for number in range(FILES)]
                for number, path in enumerate(paths):
                    pq.write_table(_rows(number), path)
                # Old enough to be past a quiet period, and to expire.
                with mock.patch("pyiceberg.table.snapshots.time") as clock:
                    clock.time.return_value = (datetime.now(UTC) - timedelta(days=10)).timestamp()
                    table.add_files(paths)
            prod.register_table(f"shop.{name}", table.metadata_location)
        yield Shop(catalog, archive)
