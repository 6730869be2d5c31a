"""Three machines on loopback, set up as the guide says: two workers and a daemon."""

import json
import re
import shlex
import shutil
import subprocess
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sql

from compaction_assets_tests.kit.servers.ports import free_port
from compaction_assets_tests.manual.pages import example
from compaction_assets_tests.orchestration.site import wait_until
from compaction_assets_tests.servers import celery_gate, installed
from compaction_assets_tests.servers.installed import Shell, kill_with_children

PAGE = "docs/guides/run-on-several-machines.md"
BROKER_PASSWORD = "open-sesame-7f3a"
MODULE = "compaction_assets.definitions"

_LAUNCH = """mutation($run: ExecutionParams!) {
  launchRun(executionParams: $run) { __typename ... on Error { message } }
}"""
_TERMINATE = "mutation($id: String!) { terminateRun(runId: $id) { __typename } }"


@contextmanager
def redis_server(folder: Path) -> Iterator[str]:
    if not shutil.which("redis-server"):
        pytest.fail("Redis is not installed. On Debian: apt-get install redis-server")
    port = free_port()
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
        (folder / "outputs.log").touch()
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

    def outputs(self, table: str) -> set[str]:
        """The data files that this machine has begun to write."""
        locations = (self.folder / "outputs.log").read_text().split()
        return {each for each in locations if f"/{table.replace('.', '/')}/" in each}

    def wait_for_log(self, process: psutil.Popen, text: str) -> None:
        log = self.folder / "server.log"
        wait_until(lambda: text in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()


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
        self._processes: dict[Machine, psutil.Popen] = {}

    def start(self) -> None:
        daemon = self._stack.enter_context(self.head.start(example(PAGE, "sh", "dagster-daemon")))
        self.start_missing_workers()
        # Until then it may still be creating its tables.
        self.head.wait_for_log(daemon, "following daemons")

    def start_missing_workers(self) -> None:
        """Worker `b` loads the definitions once, which the guide offers as a choice."""
        for worker in (each for each in self.workers if each not in self._processes):
            name, settings = worker.folder.name, worker.folder / "compaction.yaml"
            command = f"{example(PAGE, 'sh', 'celery -A').strip()} --hostname {name}"
            if name == "b":
                command = command.replace("compaction_assets.orchestration", MODULE)
            process = self._processes[worker] = self._stack.enter_context(worker.start(command))
            if name == "b":
                worker.wait_for_log(process, "[queues]")
                # A step that loaded them again would now fail.
                settings.unlink()

    def kill(self, worker: Machine) -> None:
        kill_with_children(self._processes.pop(worker))

    def launch(self, table: str, role: str = "backfill") -> str:
        command = example(PAGE, "sh", "dagster job launch").replace("shop.events", table)
        if role == "rewrite":
            command = re.sub(r',\s+"commit": .*?}}', "", command.replace("backfill", role))
        self.head.run(command)
        return self.runs_of(f"{role}__prod__compaction")[-1]

    def materialize(self, table: str, first: str, last: str) -> str:
        """With the request that the button sends."""
        selector = {
            "repositoryLocationName": MODULE,
            "repositoryName": "__repository__",
            "jobName": "__ASSET_JOB",
            "assetSelection": [
                {"path": [*table.split("."), a]} for a in ("rewritten", "compacted")
            ],
        }
        ends = {"start": first, "end": last}.items()
        tags = [{"key": f"dagster/asset_partition_range_{end}", "value": key} for end, key in ends]
        answer = self._ask(_LAUNCH, run={"selector": selector, "executionMetadata": {"tags": tags}})
        assert "LaunchRunSuccess" in answer, answer
        return self.runs_of("__ASSET_JOB")[-1]

    def terminate(self, run_id: str) -> None:
        answer = self._ask(_TERMINATE, id=run_id)
        assert "TerminateRunSuccess" in answer, answer

    def _ask(self, query: str, **variables: object) -> str:
        options = "-m", MODULE, "-t", query, "-v", json.dumps(variables)
        return self.head.run(shlex.join(["dagster-graphql", *options]))

    @contextmanager
    def sensor_on(self, role: str) -> Iterator[None]:
        self.head.run(f"dagster sensor start {role}__prod__compaction -m {MODULE}")
        try:
            yield
        finally:
            self.head.run(f"dagster sensor stop {role}__prod__compaction -m {MODULE}")

    def runs_of(self, job: str) -> list[str]:
        rows = self.query("SELECT run_id FROM runs WHERE pipeline_name = :job ORDER BY id", job=job)
        return [run_id for (run_id,) in rows]

    def successors(self, run_id: str) -> list[str]:
        statement = "SELECT run_id FROM run_tags WHERE key = 'compaction/resumes' AND value = :id"
        return [found for (found,) in self.query(statement, id=run_id)]

    def is_settled(self, run_id: str) -> bool:
        """Whether the recovery sensor has made up its mind about a run."""
        states = (json.loads(body) for (body,) in self.query("SELECT job_body FROM jobs"))
        cursors = ((state["job_specific_data"] or {}).get("cursor") or "" for state in states)
        watches = (json.loads(each)["runs"] for each in cursors if '"ticked_at"' in each)
        return any(watch.get(run_id, {}).get("is_settled") for watch in watches)

    def process_of(self, run_id: str) -> psutil.Process:
        (pid,) = re.findall(r"Started process for run \(pid: (\d+)\)", self.story(run_id))
        return psutil.Process(int(pid))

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
        texts = []
        for path in self.folder.rglob("*"):
            # A run of the health sensor may be removing its temporary files.
            with suppress(FileNotFoundError):
                texts += [path.read_bytes()] if path.is_file() else []
        return b"\n".join(texts)


def _unpacked(cell: object) -> bytes:
    if not isinstance(cell, bytes | memoryview):
        return str(cell).encode()
    with suppress(zlib.error):
        return zlib.decompress(cell)
    return bytes(cell)
