"""Serve the demo lake with `dagster dev` until Ctrl-C, and leave no process behind."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import click
import psutil
import yaml
from pyiceberg.table import Table

from compaction_assets.cli import demo_lake
from compaction_assets.errors import CompactionError, describe
from compaction_assets.iceberg.catalogs import load_table, open_catalog

_HOST = "127.0.0.1"
_USUAL_PORT = 3000
_START_SECONDS = 300
_STOP_SECONDS = 15
_MARKER = ".compaction-demo"
_INSTANCE_SETTINGS = {
    "telemetry": {"enabled": False},
    "nux": {"enabled": False},
    "run_queue": {"dequeue_interval_seconds": 1},
}


def run_demo(folder: Path, port: int | None, *, open_browser: bool) -> None:
    port = _choose_port(port)
    click.echo(f"Building a fragmented table in {folder} ...")
    rebuild(folder)
    click.echo("Starting Dagster ...")
    log = folder / "dagster.log"
    # A script's `&` leaves SIGINT ignored, which Dagster would inherit, and then never stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    server = _start(folder, port, log)
    try:
        _await_answer(server, port, log)
        # The assets' graph, where the partitions fill up. Dagster's own first page shows no asset.
        url = f"http://{_HOST}:{port}/asset-groups"
        click.echo(
            f"Dagster is at {url}\n"
            f"Its sensors now compact {', '.join(demo_lake.TABLES)}, which takes about a minute.\n"
            f"Its log is {log}. Press Ctrl-C to stop."
        )
        if open_browser:
            webbrowser.open(url)
        _report_changes(server, folder)
        raise _stopped_early(server, log)
    except KeyboardInterrupt:
        # After SIGHUP there is no terminal to write to.
        with suppress(OSError):
            click.echo("\nStopping Dagster ...")
    finally:
        _stop(server)


def rebuild(folder: Path) -> None:
    """Fill a new, empty or former demo folder with the lake and a Dagster home."""
    try:
        _claim(folder)
        demo_lake.build(folder)
        catalogs = {demo_lake.CATALOG_NAME: demo_lake.catalog_properties(folder)}
        (folder / ".pyiceberg.yaml").write_text(yaml.safe_dump({"catalog": catalogs}))
        (folder / "dagster").mkdir()
        (folder / "dagster" / "dagster.yaml").write_text(yaml.safe_dump(_INSTANCE_SETTINGS))
    except OSError as error:
        raise CompactionError(
            f"Cannot build the demo in {folder}: {describe(error)}. Choose another with --folder."
        ) from error


def _claim(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    marker = folder / _MARKER
    contents = [path for path in folder.iterdir() if path != marker]
    if marker.is_file():
        if process_id := _other_owner(marker.read_text()):
            raise CompactionError(
                f"A demo is running in {folder}, as process {process_id}. "
                "Stop it, or choose another folder with --folder."
            )
    elif contents:
        raise CompactionError(
            f"{folder} holds files that the demo did not make, so it was left alone. "
            "Choose a new or empty folder with --folder."
        )
    marker.write_text(_signature(psutil.Process()))
    for path in contents:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _signature(process: psutil.Process) -> str:
    # The start time tells a process from a later one with the same id.
    return f"{process.pid} {process.create_time()}"


def _other_owner(signature: str) -> int | None:
    with suppress(ValueError, psutil.Error):
        process = psutil.Process(int(signature.partition(" ")[0]))
        if process.pid != os.getpid() and _signature(process) == signature:
            return process.pid
    return None


def _choose_port(wanted: int | None) -> int:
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
    with socket.create_server((_HOST, port)) as listener:
        return int(listener.getsockname()[1])


def _start(folder: Path, port: int, log: Path) -> subprocess.Popen[bytes]:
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
    command = [sys.executable, "-m", "dagster", "dev", "-m", "compaction_assets.definitions"]
    with log.open("wb") as output:
        return subprocess.Popen(
            [*command, "--host", _HOST, "--port", str(port)],
            cwd=home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            # Out of the terminal's reach, so that it is asked to stop exactly once.
            start_new_session=True,
        )


def _await_answer(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _answers(port):
        if server.poll() is not None:
            raise _stopped_early(server, log)
        if time.monotonic() > deadline:
            raise CompactionError(f"Dagster did not answer within {_START_SECONDS} s. See {log}.")
        time.sleep(0.25)


def _answers(port: int) -> bool:
    # Not urllib, which would send this through any proxy named in the environment.
    try:
        with closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
            connection.request("GET", "/server_info")
            return connection.getresponse().status == HTTPStatus.OK
    except (OSError, HTTPException):
        return False


def _report_changes(server: subprocess.Popen[bytes], folder: Path) -> None:
    """Print the table's size whenever it changes, for as long as the server runs."""
    (name,) = demo_lake.TABLES
    shown = None
    with open_catalog(demo_lake.CATALOG_NAME, demo_lake.catalog_properties(folder)) as catalog:
        while server.poll() is None:
            # Whoever plays with the demo may drop its table.
            with suppress(CompactionError):
                if (size := describe_size(load_table(catalog, name))) != shown:
                    click.echo(f"{name}: {size}")
                    shown = size
            time.sleep(1)


def describe_size(table: Table) -> str:
    snapshot = table.current_snapshot()
    totals = snapshot.summary.additional_properties if snapshot and snapshot.summary else {}
    files, rows = (int(totals.get(key, 0)) for key in ("total-data-files", "total-records"))
    return f"{rows:,} rows in {files:,} files"


def _stopped_early(server: subprocess.Popen[bytes], log: Path) -> CompactionError:
    return CompactionError(f"Dagster stopped, with exit code {server.returncode}. See {log}.")


def _stop(server: subprocess.Popen[bytes]) -> None:
    try:
        server.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            server.wait(_STOP_SECONDS)
    finally:
        # Dagster lets its runs outlive it. The demo's are safe to kill at any point.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
