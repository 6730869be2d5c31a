import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField, StringType

from compaction_assets.cli.commands import run
from compaction_assets.iceberg.catalog import catalogs

FILES_BY_CITY = {"Lima": 6, "Oslo": 5, "Pune": 2}


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)


@dataclass
class Shop:
    """A catalog named `default`, with the table `db.orders`."""

    catalog: SqlCatalog
    inputs: list[Path]

    @property
    def table(self) -> Table:
        return self.catalog.load_table("db.orders")

    @property
    def folder(self) -> Path:
        return Path(self.table.location())

    @property
    def environment(self) -> dict[str, str]:
        properties = self.catalog.properties
        return {f"PYICEBERG_CATALOG__DEFAULT__{k.upper()}": v for k, v in properties.items()}

    def live_files(self) -> list[str]:
        return [task.file.file_path for task in self.table.scan().plan_files()]

    def ids(self) -> list[int]:
        return sorted(self.table.scan().to_arrow()["id"].to_pylist())

    def state(self) -> tuple[str, set[Path]]:
        files = {path for path in self.folder.rglob("*") if path.is_file()}
        return self.table.metadata_location, files


@pytest.fixture(autouse=True)
def _no_calls_home(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")


@pytest.fixture
def shop(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Shop]:
    schema = Schema(NestedField(1, "id", LongType()), NestedField(2, "city", StringType()))
    by_city = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "city"))
    uri = f"sqlite:///{tmp_path}/catalog.db"
    with SqlCatalog("default", uri=uri, warehouse=str(tmp_path / "warehouse")) as catalog:
        catalog.create_namespace("db")
        table = catalog.create_table("db.orders", schema, partition_spec=by_city)
        imported = Path(table.location(), "imported")
        imported.mkdir()
        inputs = []
        for n, city in enumerate(
            city for city, files in FILES_BY_CITY.items() for _ in range(files)
        ):
            rows = {"id": range(n * 10, n * 10 + 10), "city": [city] * 10}
            inputs.append(imported / f"{n}.parquet")
            pq.write_table(pa.table(rows, schema.as_arrow()), inputs[-1])
        table.add_files([str(path) for path in inputs])

        # pyiceberg reads its settings once, on import; only a new process would see ours.
        load_catalog = catalogs.load_catalog
        monkeypatch.setattr(
            catalogs,
            "load_catalog",
            lambda name: catalog if name == "default" else load_catalog(name),
        )
        yield Shop(catalog, inputs)


@pytest.fixture
def cli(capsys: pytest.CaptureFixture[str]):
    def invoke(*arguments: object) -> Outcome:
        code = run([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return invoke
