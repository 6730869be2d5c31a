"""One measured run in a fresh process: `memory_run ACTION CATALOG_FILE WAREHOUSE OPTIONS_JSON`."""

import json
import sys
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.contenders.runners.job import TABLE
from benchmarks.usage import output_and_usage
from compaction_assets_tests.kit.clients import open_catalog


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    budget_bytes: int
    expected_bytes: int
    files_planned: int
    peak_bytes: int
    seconds: float
    cpu_seconds: float
    peak_fan_in: int
    reader_bytes: int


def in_fresh_process(
    action: str, catalog_file: Path, warehouse: Path | str, **options: Any
) -> Usage:
    """`action` is "plan", "compact" or "read", which merges sorted files and writes nothing.

    The options are a policy's, and `stream_per_file`. The peak is the kernel's, for the process.
    """
    command = [sys.executable, "-m", __name__, action, catalog_file, warehouse, json.dumps(options)]
    printed, usage = output_and_usage(command)
    return Usage(**json.loads(printed) | {"peak_bytes": usage["peak_rss_bytes"]})


def main(action: str, catalog_file: str, warehouse: str, options: str) -> None:
    from benchmarks.suites import memory_readers
    from compaction_assets import Policy, plan
    from compaction_assets.api import open_compaction, run_to_end

    table = open_catalog(catalog_file, warehouse).load_table(TABLE)
    settings = json.loads(options)
    per_file = settings.pop("stream_per_file", False)
    policy, plans = Policy(**settings), []

    def follow(planned: Any) -> Any:
        plans.append(planned)
        return lambda _: None

    def compact() -> Any:
        return run_to_end(open_compaction(table, policy), follow)[0]

    peak_fan_in = reader_bytes = 0
    cpu, wall = time.process_time(), time.perf_counter()
    with memory_readers.one_stream_per_file() if per_file else nullcontext():
        if action == "plan":
            follow(plan(table, policy))
        elif action == "read":
            reader_bytes = memory_readers.bytes_held_by_readers(compact)
        else:
            peak_fan_in = compact().work.peak_fan_in
    usage = Usage(
        budget_bytes=plans[0].memory.budget_bytes,
        expected_bytes=plans[0].memory.expected_peak_bytes,
        files_planned=sum(len(group.locations) for group in plans[0].groups),
        peak_bytes=0,
        seconds=time.perf_counter() - wall,
        cpu_seconds=time.process_time() - cpu,
        peak_fan_in=peak_fan_in,
        reader_bytes=reader_bytes,
    )
    print(json.dumps(asdict(usage)))


if __name__ == "__main__":
    main(*sys.argv[1:])
