import re
import threading
from collections.abc import Callable
from functools import partial

import dagster as dg
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets.model import FileGroup
from compaction_assets.orchestration.steps import progress
from compaction_assets_tests.orchestration.site import TABLE, wait_until

before_each_file: list[Callable[[str], None]] = []


class Slow(PyArrowFileIO):
    def new_input(self, location):
        before_each_file[0](location)
        return super().new_input(location)

    def new_output(self, location):
        before_each_file[0](f"writing {location}")
        return super().new_output(location)


def test_each_step_that_is_held_up_keeps_saying_where_it_is(shared_site, monkeypatch):
    site = shared_site
    site.create(days=(1, 2))
    lines_by_slow_file = {
        r"\.avro": "Planning",
        r"day=2/input": r"In file group 2 of 2, with [\d.]+ KiB of [\d.]+ KiB read \(\d\d%\)",
        r"writing .*/snap-": f"Committing to {TABLE}",
    }

    def is_repeated(line: str) -> bool:
        entries = site.instance.all_logs(site.instance.get_runs(limit=1)[0].run_id)
        pattern = rf"{line}, after 0:\d\d:\d\d\."
        return sum(bool(re.fullmatch(pattern, entry.message)) for entry in entries) > 1

    def hold(location: str) -> None:
        for slow in [slow for slow in list(lines_by_slow_file) if re.search(slow, location)]:
            if line := lines_by_slow_file.pop(slow, None):
                wait_until(partial(is_repeated, line), 60)

    def run(job: str, ops: list[str]) -> None:
        config = {"ops": {op: {"config": {"table": TABLE}} for op in ops}}
        assert site.launch(defs, job, dg.RunRequest(run_config=config)).success
        assert not lines_by_slow_file

    monkeypatch.setattr(progress, "EVERY_SECONDS", 0.1)
    monkeypatch.setattr(f"{__name__}.before_each_file", [hold])
    defs = site.definitions(
        {"py-io-impl": f"{__name__}.Slow"},
        policy={"max_concurrent_groups": 1},
        maintenance={"expire_older_than": "0s"},
    )

    run("backfill", ["plan", "commit"])
    lines_by_slow_file[r"\.avro"] = f"Maintaining {TABLE}"
    run("maintain", ["maintain"])

    assert "compaction-progress" not in [thread.name for thread in threading.enumerate()]


def test_group_that_is_read_twice_counts_once_and_one_that_is_skipped_counts_whole():
    groups = [
        FileGroup(
            index=0,
            partition="",
            locations=(),
            size_bytes=size,
            rows=1,
            target_file_bytes=1,
            fingerprint="",
            payload=b"",
        )
        for size in (1000, 2000, 1000)
    ]
    read = progress.BytesRead(groups)

    read.begin(groups[0])
    read.add(1000)
    read.add(1000)
    assert read.status() == "In file group 1 of 3, with 1000 B of 3.9 KiB read (25%)"

    read.begin(groups[1])
    read.begin(groups[2])
    read.add(200)
    assert read.status() == "In file group 3 of 3, with 3.1 KiB of 3.9 KiB read (80%)"
