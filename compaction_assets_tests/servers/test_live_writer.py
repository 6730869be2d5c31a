"""Compact beside a streaming writer, on a catalog that really arbitrates between processes."""

import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from compaction_assets import Policy, compact
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.event_files import EventFiles
from compaction_assets_tests.kit.faults import FaultyFileIO
from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.servers import writer

pytestmark = pytest.mark.servers

CITIES = [f"city{number:02}" for number in range(50)]


class Writer(subprocess.Popen):
    def __init__(self, arguments):
        command = [sys.executable, "-m", writer.__name__, *arguments]
        root = Path(__file__).parents[2]
        super().__init__(
            command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.appended = []

    def wait_until_on_schedule(self):
        """Returns just after an append that was made in time."""
        asked_at = time.time()
        for line in self.stdout:
            row_id, on_schedule, at = line.split()
            self.appended.append(int(row_id))
            if on_schedule == "True" and float(at) > asked_at:
                return
            assert time.time() < asked_at + 60, "this machine cannot append twice a second"
        pytest.fail("The writer died.")

    def __exit__(self, *details):
        self.stdin.close()
        self.appended += [int(line.split()[0]) for line in self.stdout]
        super().__exit__(*details)


def test_every_compaction_commits_beside_a_streaming_writer(lake, postgres_uri):
    warehouse = lake.properties["warehouse"]
    lake.catalog = SqlCatalog("lake", uri=postgres_uri, warehouse=warehouse)
    lake.catalog.create_namespace("db")
    # About a quarter of attempts lose by chance, so the default of five would now and then run out.
    table = lake.create(partition_by=["city"], properties={"commit.retry.num-retries": "8"})
    rival = Rival(lake.catalog, table.name(), summaries=True)
    files = EventFiles(rival)
    # Rome is never compacted, so the table never has fewer than 500 manifests.
    rival.stream(files.layout([["Rome"]] * 500), snapshot_each=True)
    rival.stream(files.layout([["Rome", city] for city in CITIES] * 5))
    before = reader.ids(rival.head)
    io = FaultyFileIO.on(table)
    arguments = [postgres_uri, warehouse, str(len(before)), *CITIES]
    phases, reports = random.Random(0), []

    with Writer(arguments) as stream:
        stream.wait_until_on_schedule()
        started, earlier = time.monotonic(), len(stream.appended)
        for city in CITIES:
            time.sleep(phases.uniform(0, writer.GAP_SECONDS))
            reports.append(compact(table, Policy(where=f"city = '{city}'")))
            # Compactions back to back would starve the writer, and win every race that way.
            stream.wait_until_on_schedule()
        rate = (len(stream.appended) - earlier) / (time.monotonic() - started)
    appended = stream.appended

    attempts = Counter(report.commit.attempts for report in reports)
    print(f"{rate:.2f} appends a second; compactions by attempts: {sorted(attempts.items())}")
    assert stream.returncode == 0
    assert rate > 1.9
    table = rival.table
    replaces = [s.snapshot_id for s in table.snapshots() if s.summary.operation.value == "replace"]
    assert replaces == [report.snapshot_id for report in reports]
    assert max(attempts) > 1, "no race was ever lost, so nothing was put to the test"
    assert min(report.commit.manifests_reused for report in reports) >= 500

    read = {path: times for path, times in io.opens.items() if path.endswith(".parquet")}
    written = {path for path in io.creates if path.endswith(".parquet")}
    assert set(read.values()) == {1}
    assert len(written) == len(CITIES)
    assert written <= set(lake.locations(table))

    assert reader.ids(rival.head) == before + appended
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == before + appended
