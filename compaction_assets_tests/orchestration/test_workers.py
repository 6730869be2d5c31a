"""One large partition is shared among steps, and each step fits the machine that it is on."""

import random
from types import SimpleNamespace

import dagster as dg
import pytest

from compaction_assets import Policy, plan
from compaction_assets.api import open_compaction
from compaction_assets.engine import machine
from compaction_assets.orchestration.steps import packing
from compaction_assets.planning.pieces import cut
from compaction_assets_tests.orchestration.deliveries import CONFIG
from compaction_assets_tests.orchestration.site import TABLE

GIB = 2**30


@pytest.mark.parametrize(("strategy", "steps"), [("binpack", 2), ("sort", 1)])
def test_large_partition_is_shared_unless_it_is_sorted_and_the_next_run_is_idle(
    site, strategy, steps
):
    ids = site.create(days=[1] * 8)
    size = 4 * site.live_files()[0].stat().st_size
    sorting = {"strategy": "sort", "sort_by": "id"} if strategy == "sort" else {}
    policy = {"target_file_size": size, "max_concurrent_groups": 2, **sorting}

    result = site.launch(
        site.definitions(policy=policy), "backfill", dg.RunRequest(run_config=CONFIG)
    )

    ran = [e.step_key for e in result.get_step_success_events() if e.step_key.startswith("rewrite")]
    assert len(ran) == steps
    assert (site.ids(), len(site.compactions())) == (ids, 1)
    assert site.live_files() == site.outputs()
    assert not plan(site.catalog.load_table(TABLE), Policy(**policy)).groups


@pytest.mark.parametrize("seed", range(40))
def test_pieces_hold_every_file_once_and_in_order(seed):
    rng = random.Random(seed)
    files = [
        SimpleNamespace(size_bytes=int(rng.paretovariate(1))) for _ in range(rng.randint(1, 400))
    ]
    target, workers = rng.choice([1, 10, 100]), rng.randint(1, 9)

    pieces = list(cut(files, workers, SimpleNamespace(target_bytes=target)))

    assert [id(file) for piece in pieces for file in piece] == [*map(id, files)]
    assert all(pieces)
    assert len(pieces) <= max(
        1, sum(file.size_bytes for file in files) / (4 * target) * (workers > 1)
    )


@pytest.mark.parametrize(
    ("shares_machine", "budget", "worker_bytes", "expected_bytes", "threads"),
    [
        (True, None, 64 * GIB, GIB // 2, 1),
        (False, None, 64 * GIB, 2 * GIB, 4),
        (False, None, GIB, GIB, 1),
        (False, 16 * GIB, 64 * GIB, 4 * GIB, 8),
        (False, 16 * GIB, GIB, GIB, 1),
    ],
)
def test_step_is_sized_by_the_machine_that_runs_it(
    site, monkeypatch, shares_machine, budget, worker_bytes, expected_bytes, threads
):
    site.create()
    table, policy = site.catalog.load_table(TABLE), Policy(memory_budget=budget)
    groups = plan(table, policy).groups
    monkeypatch.setattr(machine, "cores", lambda: 8)
    monkeypatch.setattr(machine, "usable_bytes", lambda: worker_bytes)
    task, portion = (
        SimpleNamespace(steps=4, shares_machine=shares_machine),
        SimpleNamespace(files=15, columns=2),
    )

    limits = packing.limits_here(open_compaction(table, policy).policy, task, portion, groups)

    assert limits.process_bytes == pytest.approx(expected_bytes, rel=0.001)
    assert limits.threads == threads
