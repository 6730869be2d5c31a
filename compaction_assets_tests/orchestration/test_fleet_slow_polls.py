"""Poller that outlast their tick: they hold up no other table, and their age does no harm."""

import pytest

from compaction_assets import Policy
from compaction_assets.api import open_compaction
from compaction_assets.model import Owner
from compaction_assets.orchestration.triggers import poller
from compaction_assets.staging import committing, intents
from compaction_assets_tests.orchestration import fleets
from compaction_assets_tests.orchestration.fleets import (
    STALLING,
    Stall,
    fragment,
    queue,
    scheduled_runs,
    succeed,
    tables_of,
    tick_until,
)
from compaction_assets_tests.orchestration.site import TABLE
from compaction_assets_tests.orchestration.test_sensors import rewrite_of


@pytest.fixture(autouse=True)
def _short_ticks(site, monkeypatch):
    monkeypatch.setattr(poller, "BUDGET_SECONDS", 0.1)
    yield
    while fleets.stalls:
        fleets.stalls.pop().release()


def _next_requests(site, defs):
    return tick_until(site, defs, "rewrite", lambda tick: tick.run_requests)[-1].run_requests


def test_more_hung_tables_than_threads_take_no_slot_and_block_nothing(site, monkeypatch):
    monkeypatch.setattr(poller, "_AT_ONCE", 2)
    names = fragment(site, a=1, b=1, c=1, sound=2000)
    hung = [Stall(f"/{name}/metadata/") for name in "abc"]
    defs = site.definitions(STALLING, tables=names, max_runs_in_flight=1)

    (request,) = _next_requests(site, defs)

    assert tables_of([request]) == ["db.sound"]
    queue(site, defs, request)
    assert "db.a: it is still being read" in site.tick(defs, "rewrite").skip_message
    assert all(stall.is_holding for stall in hung)


def test_slow_look_is_not_begun_again_and_a_later_tick_collects_it(site):
    site.create(days=(1, 2))
    stall = Stall("/snap-")
    defs = site.definitions(STALLING)
    fleets.reads.clear()
    tick_until(site, defs, "partition", lambda _: stall.is_holding)
    site.append(days=[3])

    assert "still being read" in site.tick(defs, "partition").skip_message
    stall.release()
    assert "partitions added: 2" in site.tick(defs, "partition").skip_message

    assert sum("/snap-" in path for path in fleets.reads) == 1
    # What it missed is not taken for seen.
    tick_until(site, defs, "partition", lambda tick: "partitions added: 1" in tick.skip_message)


def test_look_that_never_ends_is_tried_again_after_a_while(site, monkeypatch):
    site.create(days=[1])
    stall = Stall("/snap-")
    defs = site.definitions(STALLING)
    tick_until(site, defs, "rewrite", lambda _: stall.is_holding)

    with monkeypatch.context() as later:
        later.setattr(poller, "_FRESH_SECONDS", 0)
        requests = site.tick(defs, "rewrite").run_requests

    assert tables_of(requests or _next_requests(site, defs)) == [TABLE]
    assert stall.is_holding


def test_table_that_no_tick_has_time_to_read_still_gets_a_slot_that_comes_free(site):
    defs = site.definitions(STALLING, tables=fragment(site, slow=1), max_runs_in_flight=1)
    other = queue(site, defs, rewrite_of())
    first = Stall("/snap-")
    tick_until(site, defs, "rewrite", lambda _: first.is_holding)
    first.release()
    assert "waiting its turn" in site.tick(defs, "rewrite").skip_message

    Stall("/snap-")
    succeed(site, other)

    assert tables_of(_next_requests(site, defs)) == ["db.slow"]


def test_run_that_a_stale_look_asks_for_finds_nothing_to_do(site):
    ids = site.create(days=[1])
    stall = Stall("/snap-")
    defs, plain = site.definitions(STALLING), site.definitions()
    tick_until(site, defs, "rewrite", lambda _: stall.is_holding)
    under_way = _Rewrite(site, plain)
    committing.commit(under_way.store, [under_way.stage()])
    succeed(site, under_way.run)
    stall.release()

    (request,) = site.tick(defs, "rewrite").run_requests
    assert site.launch(plain, "rewrite", request).success

    assert (site.ids(), len(site.outputs()), site.records()) == (ids, 1, [])


class _Rewrite:
    """That of an unfinished run, with its outputs written."""

    def __init__(self, site, defs) -> None:
        self.run, policy = queue(site, defs, rewrite_of()), Policy()
        self._compaction = compaction = open_compaction(site.catalog.load_table(TABLE), policy)
        self.store, plan = compaction.staging, compaction.plan()
        self._rewrite = compaction.begin(plan, plan.groups, 0, Owner(run_id=self.run.run_id))
        self._groups = [
            compaction.rewrite(self._rewrite.id, group, plan.memory.limits, lambda _: None)
            for group in plan.groups
        ]

    def stage(self):
        return self._compaction.stage(self._rewrite, self._groups)


def _sweep_until_idle(site, defs):
    tick_until(site, defs, "sweep", lambda tick: tick.skip_message == "Nothing to remove.")


@pytest.mark.parametrize("commits_before_the_sweep", [False, True])
def test_sweep_that_saw_a_rewrite_under_way_spares_it_once_staged(site, commits_before_the_sweep):
    ids = site.create(days=[1])
    defs = site.definitions(STALLING)
    rewrite, stall = _Rewrite(site, defs), Stall(".staged.json")
    tick_until(site, defs, "sweep", lambda _: stall.is_holding)

    record = rewrite.stage()
    succeed(site, rewrite.run)
    if commits_before_the_sweep:
        committing.commit(rewrite.store, [record])
    stall.release()
    _sweep_until_idle(site, defs)
    if not commits_before_the_sweep:
        assert not committing.commit(rewrite.store, [record]).conflicts

    assert site.live_files() == site.outputs()
    assert (site.ids(), site.records()) == (ids, [])


def test_sweep_about_to_discard_spares_what_a_surviving_step_commits_first(site):
    ids = site.create(days=[1])
    defs = site.definitions(STALLING)
    rewrite, stall = _Rewrite(site, defs), Stall(".tombstone.json")
    site.instance.report_run_failed(rewrite.run)

    # Storage that hangs in a discard does not hold the tick either.
    tick_until(site, defs, "sweep", lambda _: stall.thread)
    assert stall.is_holding
    assert not committing.commit(rewrite.store, [rewrite.stage()]).conflicts
    stall.release()
    _sweep_until_idle(site, defs)

    assert site.live_files() == site.outputs()
    assert (site.ids(), site.records()) == (ids, [])


def test_sweep_with_an_old_view_of_the_table_spares_a_commit_that_left_its_record(
    site, monkeypatch
):
    ids = site.create(days=[1])
    defs = site.definitions(STALLING)
    stall = Stall(".metadata.json")
    tick_until(site, defs, "sweep", lambda _: stall.is_holding)
    rewrite = _Rewrite(site, defs)
    record = rewrite.stage()
    # The committer dies between its commit and its clean-up, and many hours pass.
    assert intents.declare_intent(rewrite.store, record, 7) is None
    rewrite.store.target.publish([record], 7, intents.deadline(record.rewrite))
    monkeypatch.setattr(intents, "LIFETIME_SECONDS", -2 * 3600)

    stall.release()

    assert site.live_files() == site.outputs()
    assert (site.ids(), site.records()) == (ids, [])


def test_schedule_does_not_wait_for_a_hung_table_and_leaves_it_to_its_run(shared_site):
    site = shared_site
    names = fragment(site, hung=1, sound=2000)
    stall = Stall("/hung/metadata/")

    requests = scheduled_runs(site, site.definitions(STALLING, tables=names))

    by_table = dict(zip(tables_of(requests), requests, strict=True))
    assert by_table.keys() == {"db.hung", "db.sound"}
    assert "partitions" not in by_table["db.hung"].run_config["ops"]["plan"]["config"]
    assert not stall.released.is_set()
