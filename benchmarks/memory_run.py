"""One measured run in a fresh process: `memory_run ACTION CATALOG_FILE WAREHOUSE OPTIONS_JSON`."""

import json
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import ROOT
from benchmarks.runners.job import TABLE, open_catalog


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    budget_bytes: int
    expected_bytes: int
    files_planned: int
    peak_bytes: int
    seconds: float
    cpu_seconds: float


def in_fresh_process(
    action: str, catalog_file: Path, warehouse: Path | str, **options: Any
) -> Usage:
    """`action` is "plan" or "compact". The peak is the kernel's figure for the whole process."""
    with TemporaryDirectory() as scratch:
        usage = Path(scratch, "usage.json")
        stopwatch = [sys.executable, "-m", "benchmarks.stopwatch", usage]
        command = [sys.executable, "-m", __name__, action, catalog_file, warehouse]
        printed = subprocess.check_output([*stopwatch, *command, json.dumps(options)], cwd=ROOT)
        peak = json.loads(usage.read_text())["peak_rss_bytes"]
    return Usage(**json.loads(printed) | {"peak_bytes": peak})


def main(action: str, catalog_file: str, warehouse: str, options: str) -> None:
    from compaction_assets import Policy, plan
    from compaction_assets.iceberg.table import IcebergTarget
    from compaction_assets.pipeline.api import compact_target

    table = open_catalog(catalog_file, warehouse).load_table(TABLE)
    policy, plans = Policy(**json.loads(options)), []

    def follow(planned: Any) -> Any:
        plans.append(planned)
        return lambda _: None

    cpu, wall = time.process_time(), time.perf_counter()
    if action == "plan":
        follow(plan(table, policy))
    else:
        compact_target(IcebergTarget.open(table, policy), policy, follow)
    usage = Usage(
        budget_bytes=plans[0].memory.budget_bytes,
        expected_bytes=plans[0].memory.expected_peak_bytes,
        files_planned=sum(len(group.locations) for group in plans[0].groups),
        peak_bytes=0,
        seconds=time.perf_counter() - wall,
        cpu_seconds=time.process_time() - cpu,
    )
    print(json.dumps(asdict(usage)))


if __name__ == "__main__":
    main(*sys.argv[1:])
