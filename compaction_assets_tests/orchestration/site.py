"""A real catalog and a real Dagster instance, with the few verbs that the tests share."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import SIGKILL
from urllib.parse import urlparse

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from pyiceberg.catalog.sql import SqlCatalog

from compaction_assets import compaction_definitions

ROOT = Path(__file__).parents[2]
TABLE = "db.events"
REWRITTEN = dg.AssetKey(["db", "events", "rewritten"])
COMPACTED = dg.AssetKey(["db", "events", "compacted"])
SCHEMA = pa.schema([("id", pa.int64()), ("day", pa.int64())])


def wait_until(condition: Callable[[], object], seconds: float = 240) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)


def error_of(result) -> str:
    (failure,) = result.get_step_failure_events()
    return failure.step_failure_data.error.message


def checks_in(result) -> dict[str, tuple[bool, str]]:
    """Whether each passed, and its summary."""
    return {
        check.check_name: (check.passed, getattr(check.metadata.get("summary"), "value", ""))
        for check in result.get_asset_check_evaluations()
    }


class Site:
    def __init__(self, folder: Path, instance: dg.DagsterInstance) -> None:
        self.folder = folder
        self.instance = instance
        self.properties = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"{folder}/lake"}
        self.catalog = SqlCatalog("test", **self.properties)
        self._cursors: dict[str, str | None] = {}
        self._next_id = 0

    def create(self, name=TABLE, days=(1, 2, 3), partitioned=True) -> list[int]:
        """A table with five small files for each day. Returns its ids."""
        parts = tuple(name.split(".")) if isinstance(name, str) else name
        self.catalog.create_namespace_if_not_exists(parts[:-1])
        table = self.catalog.create_table(name, SCHEMA)
        if partitioned:
            with table.update_spec() as spec:
                spec.add_identity("day")
        return self.append(name, days)

    def append(self, name=TABLE, days=(1,)) -> list[int]:
        table, first, paths = self.catalog.load_table(name), self._next_id, []
        for day in days:
            folder = Path(table.location(), "data", f"day={day}")
            folder.mkdir(parents=True, exist_ok=True)
            for _ in range(5):
                paths.append(str(folder / f"input-{self._next_id}.parquet"))
                rows = {"id": [self._next_id, self._next_id + 1], "day": [day, day]}
                pq.write_table(pa.table(rows, SCHEMA), paths[-1])
                self._next_id += 2
        table.add_files(paths, check_duplicate_files=False)
        return list(range(first, self._next_id))

    def live_files(self, name=TABLE) -> list[Path]:
        tasks = self.catalog.load_table(name).scan().plan_files()
        return sorted(Path(urlparse(task.file.file_path).path) for task in tasks)

    def files_by_day(self, name=TABLE) -> dict[int, int]:
        days = [pq.ParquetFile(path).read()["day"][0].as_py() for path in self.live_files(name)]
        return {day: days.count(day) for day in days}

    def ids(self, name=TABLE) -> list[int]:
        columns = (pq.ParquetFile(path).read()["id"] for path in self.live_files(name))
        return sorted(id for column in columns for id in column.to_pylist())

    def outputs(self) -> list[Path]:
        files = (self.folder / "lake").rglob("*.parquet")
        return sorted(path for path in files if not path.name.startswith("input-"))

    def records(self) -> list[Path]:
        return sorted((self.folder / "lake").rglob("_compaction/*"))

    def compactions(self, name=TABLE) -> list[int]:
        snapshots = self.catalog.load_table(name).snapshots()
        return [s.snapshot_id for s in snapshots if s.summary.operation.value == "replace"]

    def arguments(self, properties=None, **arguments) -> dict:
        properties = self.properties | (properties or {})
        return {"catalog": "test", "tables": [TABLE], "catalog_properties": properties} | arguments

    def definitions(self, properties=None, **arguments) -> dg.Definitions:
        return compaction_definitions(**self.arguments(properties, **arguments))

    def tick(self, defs: dg.Definitions, role: str):
        name = f"{role}_sensor__test__compaction"
        with dg.build_sensor_context(
            self.instance, self._cursors.get(name), definitions=defs
        ) as context:
            result = defs.resolve_sensor_def(name).evaluate_tick(context)
        self._cursors[name] = result.cursor
        return result

    def launch(self, defs: dg.Definitions, role: str, request: dg.RunRequest):
        return defs.resolve_job_def(f"{role}__test__compaction").execute_in_process(
            request.run_config, instance=self.instance, tags=request.tags, raise_on_error=False
        )

    def follow(self, defs: dg.Definitions, role: str):
        """Tick a sensor, and carry out the one run that it asks for."""
        (request,) = self.tick(defs, role).run_requests
        return self.launch(defs, role, request)

    def materialize(self, defs, first, last=None, assets=(REWRITTEN, COMPACTED), config=None):
        """Run the implicit asset job, as the UI's button does."""
        self.tick(defs, "partition")
        selection = {"partition_key": first}
        if last:
            ends = {"start": first, "end": last}
            selection = {"tags": {f"dagster/asset_partition_range_{k}": v for k, v in ends.items()}}
        return defs.resolve_implicit_global_asset_job_def().execute_in_process(
            config,
            instance=self.instance,
            asset_selection=list(assets),
            raise_on_error=False,
            **selection,
        )

    def shown(self, asset: dg.AssetKey) -> dict[str, dict]:
        """The metadata of each partition's latest materialization."""
        records = self.instance.fetch_materializations(asset, limit=100, ascending=True).records
        return {
            record.partition_key: {
                name: entry.value for name, entry in record.asset_materialization.metadata.items()
            }
            for record in records
        }

    def said(self, result, level: str = "WARNING") -> str:
        entries = self.instance.all_logs(result.run_id)
        return "\n".join(each.message for each in entries if each.level == getattr(logging, level))

    @contextmanager
    def process(self, *command: str, **arguments) -> Iterator[subprocess.Popen]:
        """One of Dagster's commands, with these tables in the file that COMPACTION_CONFIG names."""
        config = self.folder / "compaction.yaml"
        config.write_text(yaml.safe_dump(self.arguments(**arguments)))
        environment = os.environ | {
            "COMPACTION_CONFIG": str(config),
            "DAGSTER_HOME": str(self.folder / "dagster"),
        }
        process = subprocess.Popen(
            [Path(sys.executable).with_name(command[0]), *command[1:]],
            cwd=ROOT,
            env=environment,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, SIGKILL)
            process.wait()
