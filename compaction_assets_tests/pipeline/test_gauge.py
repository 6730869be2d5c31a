"""What a run does when real memory nears or passes its budget."""

import threading
import time

from compaction_assets import Policy, compact
from compaction_assets.engine import gauge, machine
from compaction_assets.pipeline import rewriting
from compaction_assets_tests.pipeline.staging import CITIES, fragmented


def test_groups_run_one_at_a_time_while_memory_is_tight(lake, monkeypatch):
    table, alone, rewrite_group = (
        fragmented(lake, CITIES),
        threading.Lock(),
        rewriting.rewrite_group,
    )

    order = []

    def only_one(*arguments):
        assert alone.acquire(blocking=False)
        order.append(arguments[3].index)
        time.sleep(0.02)
        rewritten = rewrite_group(*arguments)
        alone.release()
        return rewritten

    monkeypatch.setattr(rewriting, "rewrite_group", only_one)
    monkeypatch.setattr(gauge, "resident_bytes", lambda: 2**40)

    assert compact(table, Policy(max_concurrent_groups=2)).work.groups == 4
    assert set(order[:2]) == {0, 1}
    assert lake.ids(table) == list(range(20))


def test_what_the_caller_holds_is_not_charged_to_the_budget(monkeypatch):
    monkeypatch.setattr(gauge, "resident_bytes", lambda: 10_500)

    assert not gauge.Gauge(1_000, callers_bytes=10_000).is_tight()
    assert gauge.Gauge(600, callers_bytes=10_000).is_tight()


def test_run_that_went_over_says_so(lake, monkeypatch):
    peaks = iter([0])
    monkeypatch.setattr(machine, "resident_bytes", lambda: 0)
    monkeypatch.setattr(machine, "peak_memory_bytes", lambda: next(peaks, 3 * 2**30))

    [warning] = compact(fragmented(lake, CITIES), Policy(memory_budget="1GiB")).warnings

    assert "took 3.0 GiB of memory where memory_budget allows 1.0 GiB" in warning
