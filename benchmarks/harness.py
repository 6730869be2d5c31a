"""Run contenders in turn, each in a fresh process on a pristine table, and check their rows."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders.registry import Contender
from benchmarks.contenders.rest_front import rest_front
from benchmarks.contenders.runners.job import Job
from benchmarks.contents import Contents
from benchmarks.results import Result, Run
from benchmarks.usage import under_stopwatch
from benchmarks.workloads.lake import Lake
from benchmarks.workloads.registry import OnS3, Workload
from benchmarks.workloads.s3_lake import s3_lake
from compaction_assets_tests.kit import ROOT, SetupError


class RunnerError(Exception):
    """A runner exited with an error."""


def measure(
    workload: Workload,
    contenders: Sequence[Contender],
    repeats: int,
    log: Callable[[str], None],
    timeout: int | None = None,
) -> list[Result]:
    """Return one result per contender, in their order. `timeout` is for a peer's process."""
    results = [
        Result(workload=workload.name, contender=each.name, is_ours=each.role == "ours")
        for each in contenders
    ]
    log(f"{workload.name}: preparing the table")
    with s3_lake(workload) if isinstance(workload, OnS3) else nullcontext(Lake(workload)) as lake:
        with lake.pristine() as original:
            log(f"{workload.name}: {original.files:,} files, {original.size_bytes / 1e6:,.0f} MB")
        # Interleaved, so that a slow minute on the machine does not fall on one contender.
        for repeat in range(1, repeats + 1):
            for contender, result in zip(contenders, results, strict=True):
                if result.runs and result.verdict == "timed out":
                    continue
                log(f"{workload.name}: {contender.name}, run {repeat} of {repeats}")
                run = _run_once(lake, contender, timeout if contender.role == "peer" else None)
                if run.problem:
                    log(f"{contender.name} {run.verdict}: {run.problem}")
                result.runs.append(run)
    return results


def _run_once(lake: Lake, contender: Contender, timeout: int | None) -> Run:
    with lake.pristine() as original:
        try:
            figures = run_process(lake, contender, timeout)
        except (SetupError, RunnerError) as error:
            return Run(verdict="failed", problem=str(error))
        except subprocess.TimeoutExpired:
            return Run(verdict="timed out", problem=f"over {timeout} s")
        if contender.role == "copy":
            return Run(verdict="right", figures=figures)
        return _judge_table(lake, original, figures)


def run_process(lake: Lake, contender: Contender, timeout: int | None = None) -> dict[str, float]:
    """Run a contender on the table as it stands, and return what was measured."""
    runner = contender.command()
    if lake.storage and contender.fetch_s3_tools:
        contender.fetch_s3_tools()
    front = rest_front(lake.catalog(), lake.storage) if contender.needs_rest else nullcontext()
    with front as rest_uri, TemporaryDirectory() as scratch:
        timing, usage = Path(scratch, "timing.json"), Path(scratch, "usage.json")
        job = Job(
            catalog_file=str(lake.catalog_file),
            warehouse=lake.warehouse,
            storage=lake.storage,
            metadata_location=lake.table().metadata_location,
            rest_uri=rest_uri,
            options=contender.options,
            sort=lake.wants_sorting,
            timing_file=str(timing),
        )
        earlier_requests = lake.requests()
        _run_to_the_end(under_stopwatch([*runner, json.dumps(asdict(job))], usage), timeout)
        figures: dict[str, float] = json.loads(timing.read_text())
        figures["busy_cores"] = figures["call_cpu_seconds"] / figures["call_seconds"]
        if lake.storage:
            figures["requests"] = lake.requests() - earlier_requests
        return figures if contender.call_only else figures | json.loads(usage.read_text())


def _run_to_the_end(command: Sequence[str | Path], timeout: int | None) -> None:
    with subprocess.Popen(
        command,
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            _, errors = process.communicate(timeout=timeout)
        finally:
            # The whole group, or a JVM would run on into the next contender's time.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        last_lines = "\n".join(errors.splitlines()[-15:])
        raise RunnerError(f"exit code {process.returncode}\n{last_lines}")


def _judge_table(lake: Lake, original: Contents, figures: dict[str, float]) -> Run:
    try:
        found = lake.contents(scans=3)
    except Exception as error:  # A damaged table can fail in any layer of either reader.
        return Run(verdict="wrong", problem=f"the table cannot be read: {error}")
    run = judge(original, found, figures, is_compacted=found.files < original.files)
    if run.verdict != "wrong" and lake.wants_sorting and not lake.is_sorted():
        return Run(verdict="wrong", problem="the rows are not in order", figures=run.figures)
    return run


def judge(
    original: Contents, found: Contents, figures: dict[str, float], *, is_compacted: bool
) -> Run:
    figures = figures | {
        "output_bytes": found.size_bytes,
        "output_files": found.files,
        "scan_seconds": found.scan_seconds,
    }
    if not found.has_rows_of(original):
        return Run(verdict="wrong", problem=f"{original} became {found}", figures=figures)
    if not is_compacted:
        return Run(verdict="failed", problem=f"{found.files:,} files remain", figures=figures)
    return Run(verdict="right", figures=figures)
