import threading
import time

import pytest

from compaction_assets import CompactionError, Policy, compact
from compaction_assets_tests.kit.faults import FaultyFileIO, failing
from compaction_assets_tests.kit.lake import local

CITIES = ["Bern", "Kyiv", "Lima", "Oslo"]


class OpenOutputs:
    """Holds the first outputs until `expected` of them are open, and counts the most at once."""

    def __init__(self, expected):
        self.now = self.peak = 0
        self._expected, self._changed = expected, threading.Condition()

    def __call__(self, verb, location):
        if location.endswith(".parquet") and verb in ("create", "close"):
            with self._changed:
                self.now += 1 if verb == "create" else -1
                self.peak = max(self.peak, self.now)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self.peak >= self._expected, timeout=20)
            time.sleep(0.02)


@pytest.mark.parametrize(("limit", "expected"), [(0, 1), (1, 1), (3, 3)])
def test_groups_overlap_up_to_the_limit(lake, limit, expected):
    table = lake.fragmented(CITIES)
    FaultyFileIO.on(table, outputs := OpenOutputs(expected))

    compact(table, Policy(max_concurrent_groups=limit))

    assert outputs.peak == expected
    assert lake.ids(table) == list(range(60))


def test_results_apply_in_plan_order_whichever_group_ends_first(lake):
    table = lake.fragmented(CITIES)
    last_is_written = threading.Event()

    def first_ends_last(verb, location):
        if verb == "close" and "city=Oslo" in location:
            last_is_written.set()
        if verb == "close" and "city=Bern" in location:
            assert last_is_written.wait(20)

    FaultyFileIO.on(table, first_ends_last)
    compact(table, Policy(max_concurrent_groups=4))

    assert [file.partition[0] for file in lake.files(table)] == CITIES


@pytest.mark.parametrize("verb", ["create", "write", "close"])
@pytest.mark.parametrize("limit", [1, 4])
def test_the_first_error_is_reported_and_every_output_is_removed(lake, verb, limit):
    table = lake.fragmented(CITIES)
    FaultyFileIO.on(table, failing(verb, "city=Lima"))

    with lake.unchanged(table), pytest.raises(CompactionError, match=r"city=Lima.*No space left"):
        compact(table, Policy(max_concurrent_groups=limit))


def test_an_error_cancels_the_groups_that_have_not_begun(lake):
    table = lake.fragmented(CITIES)
    io = FaultyFileIO.on(table, failing("create", "city=Bern"))

    with pytest.raises(CompactionError):
        compact(table, Policy(max_concurrent_groups=1))

    assert len([location for location in io.creates if location.endswith(".parquet")]) == 1


def test_an_interrupt_leaves_nothing_behind(lake):
    table = lake.fragmented(CITIES)
    FaultyFileIO.on(table, failing("close", "city=Oslo", error=KeyboardInterrupt()))

    with lake.unchanged(table), pytest.raises(KeyboardInterrupt):
        compact(table)


def test_a_file_with_other_rows_than_recorded_is_named(lake):
    table = lake.fragmented()
    shorter = lake.write(table, [{"id": 0, "city": "Oslo"}]).file_path
    victim = lake.locations(table)[2]
    local(shorter).replace(local(victim))

    with lake.unchanged(table), pytest.raises(CompactionError, match=victim):
        compact(table)


def test_each_batch_of_a_long_run_has_its_own_twelve_hours(lake, monkeypatch):
    table = lake.fragmented(CITIES)
    hours, real_time = [0], time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + hours[0] * 3600)
    snapshots = len(table.metadata.snapshots)

    def five_hours_each(verb, location):
        if verb == "close" and location.endswith(".parquet"):
            # The clock jumps, so the batch before must not be left waiting for its commit.
            for _ in range(2000):
                if len(lake.load(table).metadata.snapshots) >= snapshots + hours[0] // 5:
                    break
                time.sleep(0.005)
            hours[0] += 5

    FaultyFileIO.on(table, five_hours_each)
    report = compact(table, Policy(partial_progress=True, max_concurrent_groups=1))

    assert (report.conflicts, len(report.snapshot_ids), hours) == ({}, 4, [20])
