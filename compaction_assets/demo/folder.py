"""The demo's folder: wiped on each start, but only if a demo made it and none is using it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from compaction_assets.demo import demo_lake, tables
from compaction_assets.errors import CompactionError, describe
from compaction_assets.report import format_size

_MAX_BYTES = 2**30
_MARKER = ".compaction-demo"
_INSTANCE_SETTINGS = {
    "telemetry": {"enabled": False},
    "nux": {"enabled": False},
    "run_queue": {"dequeue_interval_seconds": 1},
}


def rebuild(folder: Path) -> None:
    """Fill a new, empty or former demo folder with the lake and a Dagster home."""
    try:
        _claim(folder)
        tables.build(folder)
        catalogs = {demo_lake.CATALOG_NAME: demo_lake.catalog_properties(folder)}
        (folder / ".pyiceberg.yaml").write_text(yaml.safe_dump({"catalog": catalogs}))
        (folder / "dagster").mkdir()
        (folder / "dagster" / "dagster.yaml").write_text(yaml.safe_dump(_INSTANCE_SETTINGS))
    except OSError as error:
        raise CompactionError(
            f"Cannot build the demo in {folder}: {describe(error)}. Choose another with --folder."
        ) from error


def refuse_to_outgrow(folder: Path) -> None:
    """Maintenance keeps the lake small, but Dagster keeps the history of every run."""
    size_bytes = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size_bytes += Path(parent, name).lstat().st_size
    if size_bytes > _MAX_BYTES:
        raise CompactionError(
            f"The demo has stopped, because {folder} has grown past {format_size(_MAX_BYTES)}. "
            "Start it again, which empties the folder."
        )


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
