"""Run `dagster dev` on the demo lake, and leave no process behind."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from compaction_assets.demo import demo_lake
from compaction_assets.errors import CompactionError

HOST = "127.0.0.1"
_USUAL_PORT = 3000
_START_SECONDS = 300
_STOP_SECONDS = 15


def choose_port(wanted: int | None) -> int:
    try:
        return _try_port(wanted or _USUAL_PORT)
    except OSError as error:
        if wanted is None:
            return _try_port(0)
        raise CompactionError(
            f"Cannot listen on port {wanted}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port."
        ) from error


def _try_port(port: int) -> int:
    with socket.create_server((HOST, port)) as listener:
        return int(listener.getsockname()[1])


def start(folder: Path, port: int, log: Path) -> subprocess.Popen[bytes]:
    # So that the first page is not empty. Should it fail, the sensor tries again.
    job = f"health__{demo_lake.CATALOG_NAME}__compaction"
    with _dagster(folder, log, "job", "execute", "-j", job) as first_look:
        try:
            first_look.wait()
        finally:
            first_look.kill()
    return _dagster(folder, log, "dev", "--host", HOST, "--port", str(port))


def _dagster(folder: Path, log: Path, *arguments: str) -> subprocess.Popen[bytes]:
    home = folder / "dagster"
    environment = os.environ | {
        "DAGSTER_HOME": str(home),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        demo_lake.FOLDER_VARIABLE: str(folder),
    }
    # Either would have the demo's sensors compact real tables.
    environment.pop("COMPACTION_CONFIG", None)
    own_catalog = f"PYICEBERG_CATALOG__{demo_lake.CATALOG_NAME}__".upper()
    environment = {k: v for k, v in environment.items() if not k.upper().startswith(own_catalog)}
    environment["PYICEBERG_HOME"] = str(folder)
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-m", "dagster", *arguments, "-m", "compaction_assets.definitions"],
            cwd=home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            # Out of the terminal's reach, so that it is asked to stop exactly once.
            start_new_session=True,
        )


def await_answer(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _answers(port):
        if server.poll() is not None:
            raise stopped_early(server, log)
        if time.monotonic() > deadline:
            raise CompactionError(f"Dagster did not answer within {_START_SECONDS} s. See {log}.")
        time.sleep(0.25)


def _answers(port: int) -> bool:
    # Not urllib, which would send this through any proxy named in the environment.
    try:
        with closing(HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/server_info")
            return connection.getresponse().status == HTTPStatus.OK
    except (OSError, HTTPException):
        return False


def stopped_early(server: subprocess.Popen[bytes], log: Path) -> CompactionError:
    return CompactionError(f"Dagster stopped, with exit code {server.returncode}. See {log}.")


def stop_with_its_runs(server: subprocess.Popen[bytes]) -> None:
    try:
        server.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            server.wait(_STOP_SECONDS)
    finally:
        # Dagster lets its runs outlive it. The demo's are safe to kill at any point.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
