"""Compact through `dagster job execute`, and watch each step's memory. Linux only."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from dagster import DagsterEventType, DagsterInstance

from benchmarks.contenders.runners.job import TABLE


def step_peaks(catalog_file: Path, warehouse: Path | str, **options: Any) -> dict[str, int]:
    """Peak resident bytes, by step."""
    catalog = {"type": "sql", "uri": f"sqlite:///{catalog_file}", "warehouse": str(warehouse)}
    ops = {
        "plan": {"config": {"table": TABLE, "policy": options}},
        "commit": {"config": {"table": TABLE}},
    }
    with TemporaryDirectory() as home:
        config, run_config = Path(home, "compaction.yaml"), Path(home, "run.yaml")
        config.write_text(json.dumps({"tables": [TABLE], "catalog_properties": catalog}))
        run_config.write_text(json.dumps({"ops": ops}))
        Path(home, "dagster.yaml").touch()
        command = [
            *(str(Path(sys.executable).with_name("dagster")), "job", "execute"),
            *("--module-name", "compaction_assets.definitions"),
            *("--job", "backfill__default__compaction", "--config", str(run_config)),
        ]
        variables = os.environ | {"DAGSTER_HOME": home, "COMPACTION_CONFIG": str(config)}
        peaks = _watch(command, variables, Path(home, "log"))
        with DagsterInstance.from_config(home) as instance:
            [run] = instance.get_runs()
            ends = instance.all_logs(run.run_id, DagsterEventType.STEP_SUCCESS)
    return {end.step_key: peaks[end.dagster_event.pid] for end in ends}


def _watch(command: list[str], variables: dict[str, str], log: Path) -> dict[int, int]:
    """The kernel's high-water mark of each descendant, as last seen before it ended."""
    peaks = {}
    with log.open("w") as out, psutil.Popen(command, env=variables, stdout=out, stderr=out) as run:
        while run.poll() is None:
            for child in run.children(recursive=True):
                with suppress(OSError, IndexError):
                    status = Path(f"/proc/{child.pid}/status").read_text()
                    peaks[child.pid] = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
            time.sleep(0.05)
    if run.returncode:
        print(log.read_text()[-3000:], file=sys.stderr)
        raise subprocess.CalledProcessError(run.returncode, command)
    return peaks
