"""What the sensors remember between ticks, restarts and releases."""

import json
import time

import dagster as dg

from compaction_assets_tests.orchestration import fleets
from compaction_assets_tests.orchestration.fleets import (
    BAD,
    MILD,
    WORST,
    fragment,
    start_runs,
    tables_of,
)
from compaction_assets_tests.orchestration.site import SCHEMA


def test_restarted_server_keeps_the_order_though_tables_came_and_went(site, large_tables):
    fragment(site, a=WORST, b=MILD, c=BAD, gone=2, new=10_000)
    before = site.definitions(tables=["db.a", "db.b", "db.gone", "db.c"], max_runs_in_flight=1)
    assert list(start_runs(site, before)) == ["db.a"]

    after = site.definitions(tables=["db.new", "db.b", "db.c"], max_runs_in_flight=3)

    assert list(start_runs(site, after)) == ["db.c", "db.b"]


def _tick_from(site, defs, role, cursor):
    with dg.build_sensor_context(site.instance, cursor, definitions=defs) as context:
        return defs.resolve_sensor_def(f"{role}_sensor__test__compaction").evaluate_tick(context)


def test_cursor_of_the_previous_release_still_spares_a_look(site):
    names = fragment(site, a=WORST, b=BAD)
    defs = site.definitions(tables=names)
    memos = json.loads(site.tick(defs, "partition").cursor)["memos"]
    # Its memos were a state and a time, and meant that there was nothing to do.
    old = {"db.a": [memos["db.a"][0], None], "db.b": [memos["db.b"][0], time.time() - 1]}

    tick = _tick_from(site, defs, "rewrite", json.dumps({"first": 1, "memos": old}))

    assert tables_of(tick.run_requests) == ["db.b"]


def test_cursor_that_was_edited_costs_only_a_look(site):
    defs = site.definitions(tables=fragment(site, a=WORST))
    odd = '{"first": -7}', '{"memos": {"db.a": ["", null, -1, 0]}}', '{"memos": []}', "eJz", "é"

    for cursor in odd:
        assert tables_of(_tick_from(site, defs, "rewrite", cursor).run_requests) == ["db.a"]


def test_cursor_of_many_tables_is_small_and_loses_nothing(site):
    site.catalog.create_namespace("warehouse_of_the_northern_region")
    names = [f"warehouse_of_the_northern_region.daily_order_lines_{n:03}" for n in range(60)]
    for name in names:
        site.catalog.create_table(name, SCHEMA)
    defs = site.definitions(fleets.STALLING, tables=[*names, *fragment(site, a=WORST)])

    assert len(site.tick(defs, "partition").cursor) < 30 * len(names)

    fleets.reads.clear()
    site.tick(defs, "partition")
    assert [path.endswith(".metadata.json") for path in fleets.reads] == [True] * 61
