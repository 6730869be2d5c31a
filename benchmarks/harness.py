"""Run contenders in turn, each in a fresh process on a pristine table, and check their rows."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import ROOT, SetupError
from benchmarks.contenders import Contender
from benchmarks.contents import Contents, read_contents
from benchmarks.lake import Lake
from benchmarks.rest_front import rest_front
from benchmarks.results import Result, Run
from benchmarks.runners.job import Job
from benchmarks.workloads import Workload

_OFFLINE = {"AWS_EC2_METADATA_DISABLED": "true", "DAGSTER_DISABLE_TELEMETRY": "1"}


class _RunnerError(Exception):
    """A runner exited with an error."""


def measure(
    workload: Workload, contenders: Sequence[Contender], repeats: int, log: Callable[[str], None]
) -> list[Result]:
    """Return one result per contender, in their order."""
    lake = Lake(workload)
    log(f"{workload.name}: preparing the table")
    with lake.pristine() as original:
        log(f"{workload.name}: {original.files:,} files, {original.size_bytes / 1e6:,.0f} MB")
    results = [Result(workload=workload.name, contender=each.name) for each in contenders]
    # Interleaved, so that a slow minute on the machine does not fall on one contender.
    for repeat in range(1, repeats + 1):
        for contender, result in zip(contenders, results, strict=True):
            log(f"{workload.name}: {contender.name}, run {repeat} of {repeats}")
            run = _run_once(lake, contender)
            if run.problem:
                log(f"{contender.name} {run.verdict}: {run.problem}")
            result.runs.append(run)
    return results


def _run_once(lake: Lake, contender: Contender) -> Run:
    with lake.pristine() as original:
        try:
            figures = _run_process(lake, contender)
        except (SetupError, _RunnerError) as error:
            return Run(verdict="failed", problem=str(error))
        return _judge(lake, original, figures)


def _run_process(lake: Lake, contender: Contender) -> dict[str, float]:
    python = contender.install()
    front = rest_front(lake.catalog()) if contender.needs_rest else nullcontext()
    with front as rest_uri, TemporaryDirectory() as scratch:
        timing, usage = Path(scratch, "timing.json"), Path(scratch, "usage.json")
        job = Job(
            catalog_file=str(lake.catalog_file),
            warehouse=str(lake.warehouse),
            metadata_location=lake.table().metadata_location,
            rest_uri=rest_uri,
            options=contender.options,
            timing_file=str(timing),
        )
        runner = ["-m", f"benchmarks.runners.{contender.runner}", json.dumps(asdict(job))]
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.stopwatch", usage, python, *runner],
            cwd=ROOT,
            env=os.environ | _OFFLINE,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            last_lines = "\n".join(done.stderr.splitlines()[-15:])
            raise _RunnerError(f"exit code {done.returncode}\n{last_lines}")
        figures: dict[str, float] = json.loads(timing.read_text())
        figures["busy_cores"] = figures["call_cpu_seconds"] / figures["call_seconds"]
        return figures if contender.call_only else figures | json.loads(usage.read_text())


def _judge(lake: Lake, original: Contents, figures: dict[str, float]) -> Run:
    try:
        found = read_contents(lake.table())
    except Exception as error:  # A damaged table can fail in any layer of either reader.
        return Run(verdict="wrong", problem=f"the table cannot be read: {error}")
    figures = figures | {"output_bytes": found.size_bytes, "output_files": found.files}
    if not found.has_rows_of(original):
        return Run(verdict="wrong", problem=f"{original} became {found}", figures=figures)
    if found.files >= original.files:
        return Run(verdict="failed", problem=f"{found.files:,} files remain", figures=figures)
    return Run(verdict="right", figures=figures)
