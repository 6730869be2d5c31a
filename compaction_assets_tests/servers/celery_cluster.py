"""Three machines on loopback, set up as the guide says: two workers and a daemon."""

import json
import re
import shutil
import socket
import subprocess
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import sqlalchemy as sql

from compaction_assets_tests.manual.pages import example
from compaction_assets_tests.orchestration.site import wait_until
from compaction_assets_tests.servers import celery_gate, installed
from compaction_assets_tests.servers.installed import Shell

PAGE = "docs/guides/run-on-several-machines.md"
BROKER_PASSWORD = "open-sesame-7f3a"


@contextmanager
def redis_server(folder: Path) -> Iterator[str]:
    if not shutil.which("redis-server"):
        pytest.fail("Redis is not installed. On Debian: apt-get install redis-server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = "--bind", "127.0.0.1", "--port", str(port), "--requirepass", BROKER_PASSWORD
    command = ["redis-server", *options, "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            yield f"redis://:{BROKER_PASSWORD}@127.0.0.1:{port}/0"
        finally:
            server.kill()


def new_database(postgres_uri: str, name: str) -> str:
    engine = sql.create_engine(postgres_uri, isolation_level="AUTOCOMMIT", poolclass=sql.NullPool)
    with engine.connect() as connection:
        connection.execute(sql.text(f"CREATE DATABASE {name}"))
    return f"{postgres_uri.rpartition('/')[0]}/{name}"


class Machine(Shell):
    """One folder is its working folder, its TMPDIR and its DAGSTER_HOME."""

    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        folder.mkdir()
        (folder / "compaction.yaml").write_text(example(PAGE, "yaml", "executor:"))
        (folder / "dagster.yaml").write_text(example(PAGE, "yaml", "run_monitoring:"))
        shutil.copy(celery_gate.__file__, folder)
        own = dict.fromkeys(("DAGSTER_HOME", "TMPDIR", "PYTHONPATH"), str(folder))
        own["COMPACTION_CONFIG"] = str(folder / "compaction.yaml")
        super().__init__(folder, installed.programs(), {**variables, **own})

    def shut(self, gate: str) -> None:
        (self.folder / f"{gate}.gate").write_text("")

    def open(self, gate: str) -> None:
        (self.folder / f"{gate}.gate").unlink(missing_ok=True)

    def waiting_at(self, gate: str) -> int:
        """The id of the process that waits there, or 0."""
        return int((self.folder / f"{gate}.gate").read_text() or 0)


class Cluster:
    def __init__(
        self, folder: Path, stack: ExitStack, instance_uri: str, catalog: Mapping[str, str]
    ) -> None:
        self.folder, self._stack = folder, stack
        self._database = sql.create_engine(instance_uri, poolclass=sql.NullPool)
        broker = stack.enter_context(redis_server(folder))
        gated = {**catalog, "py-io-impl": "celery_gate.GatedFileIO"}
        variables = {
            "DAGSTER_POSTGRES_URL": instance_uri,
            "CELERY_BROKER_URL": broker,
            "CELERY_RESULT_BACKEND": broker,
            **installed.catalog_variables("prod", gated),
        }
        self.head, *self.workers = (Machine(folder / name, variables) for name in "hab")
        self.processes = {}

    def start(self) -> None:
        daemon = self._stack.enter_context(self.head.start(example(PAGE, "sh", "dagster-daemon")))
        for worker in self.workers:
            self.start_worker(worker)
        log = self.head.folder / "server.log"
        # Until then it may still be creating its tables.
        wait_until(lambda: "following daemons" in log.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, log.read_text()

    def start_worker(self, worker: Machine) -> None:
        command = f"{example(PAGE, 'sh', 'celery -A').strip()} --hostname {worker.folder.name}"
        self.processes[worker] = self._stack.enter_context(worker.start(command))

    def launch(self) -> str:
        self.head.run(example(PAGE, "sh", "dagster job launch"))
        return self.query("SELECT run_id FROM runs ORDER BY id DESC")[0][0]

    def query(self, statement: str, **values: str) -> list:
        with self._database.begin() as connection:
            result = connection.execute(sql.text(statement), values)
            return list(result) if result.returns_rows else []

    def ending(self, run_id: str) -> str:
        wait_until(lambda: self._outcome(run_id))
        return self._outcome(run_id)

    def wait_within(self, run_id: str, condition: Callable[[], object]) -> None:
        wait_until(lambda: condition() or self._outcome(run_id))
        assert not self._outcome(run_id), self.story(run_id)

    def steps_done(self, run_id: str) -> int:
        return self.story(run_id).count('"event_type_value": "STEP_SUCCESS"')

    def _outcome(self, run_id: str) -> str | None:
        ((status,),) = self.query("SELECT status FROM runs WHERE run_id = :id", id=run_id)
        return status if status in ("SUCCESS", "FAILURE", "CANCELED") else None

    def story(self, run_id: str) -> str:
        return "\n".join(self._events(run_id))

    def workers_by_step(self, run_id: str) -> dict[str, str]:
        return {
            json.loads(event)["step_key"]: worker[0]
            for event in self._events(run_id)
            if (worker := re.search(r"celery@\w+", event))
        }

    def _events(self, run_id: str) -> list[str]:
        rows = self.query("SELECT event FROM event_logs WHERE run_id = :id ORDER BY id", id=run_id)
        return [event for (event,) in rows]

    def stored_text(self) -> bytes:
        """Every cell of Dagster's database, with its snapshots unpacked."""
        tables = sql.inspect(self._database).get_table_names()
        rows = (row for table in tables for row in self.query(f'SELECT * FROM "{table}"'))
        return b"\n".join(_unpacked(cell) for row in rows for cell in row)

    def written_text(self) -> bytes:
        """Every file on the three machines, logs included."""
        return b"\n".join(path.read_bytes() for path in self.folder.rglob("*") if path.is_file())


def _unpacked(cell: object) -> bytes:
    if not isinstance(cell, bytes | memoryview):
        return str(cell).encode()
    with suppress(zlib.error):
        return zlib.decompress(cell)
    return bytes(cell)
