"""One measured run in a fresh process: `memory_run ACTION CATALOG_FILE WAREHOUSE OPTIONS_JSON`."""

import json
import re
import sys
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.contenders.runners.job import TABLE
from benchmarks.usage import output_and_usage
from compaction_assets.errors import InvalidPolicyError
from compaction_assets_tests.kit.clients import open_catalog


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    budget_bytes: int
    expected_bytes: int
    may_take_more: bool
    files_planned: int
    peak_bytes: int
    seconds: float
    cpu_seconds: float
    peak_fan_in: int
    reader_bytes: int


def in_fresh_process(
    action: str, catalog_file: Path, warehouse: Path | str, **options: Any
) -> Usage:
    """`action` is "plan", "compact", "maintain" or "read", which only merges sorted files.

    The options are a policy's, `stream_per_file`, and `raises_budget`, which starts afresh with
    the budget that a refusal names. The peak is the kernel's, for the process.
    """
    command = [sys.executable, "-m", __name__, action, catalog_file, warehouse, json.dumps(options)]
    printed, usage = output_and_usage(command)
    if least := json.loads(printed).get("least_bytes"):
        assert least > options["memory_budget"], "the refusal names a budget that it refused"
        options["memory_budget"] = least
        return in_fresh_process(action, catalog_file, warehouse, **options)
    return Usage(**json.loads(printed) | {"peak_bytes": usage["peak_rss_bytes"]})


def main(action: str, catalog_file: str, warehouse: str, options: str) -> None:
    from benchmarks.suites import memory_readers
    from compaction_assets import Policy, maintain, plan
    from compaction_assets.api import open_compaction, run_to_end

    table = open_catalog(catalog_file, warehouse).load_table(TABLE)
    settings = json.loads(options)
    settings.pop("raises_budget", None)
    per_file = settings.pop("stream_per_file", False)
    steps = {name: settings.pop(name) for name in settings.keys() - Policy.model_fields.keys()}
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
        elif action == "maintain":
            maintain(table, policy, **steps)
        elif action == "read":
            reader_bytes = memory_readers.bytes_held_by_readers(compact)
        else:
            peak_fan_in = compact().work.peak_fan_in
    usage = Usage(
        budget_bytes=plans[0].memory.budget_bytes if plans else settings["memory_budget"],
        expected_bytes=sum(each.memory.expected_peak_bytes for each in plans),
        may_take_more=any(each.memory.may_take_more for each in plans),
        files_planned=sum(len(group.locations) for each in plans for group in each.groups),
        peak_bytes=0,
        seconds=time.perf_counter() - wall,
        cpu_seconds=time.process_time() - cpu,
        peak_fan_in=peak_fan_in,
        reader_bytes=reader_bytes,
    )
    print(json.dumps(asdict(usage)))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except InvalidPolicyError as refusal:
        least = re.search(r"at least (\d+)MiB", str(refusal))
        if not (least and json.loads(sys.argv[-1]).get("raises_budget")):
            raise
        print(json.dumps({"least_bytes": int(least[1]) * 2**20}))
