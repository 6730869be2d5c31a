"""A report names what other writers did, and never the run's own earlier commits."""

import pytest

from compaction_assets import Policy, compact, prepare
from compaction_assets_tests.kit.faults import FaultyCatalog

CITIES = ["Bern", "Lima", "Oslo"]
IN_STEPS = Policy(partial_progress=True)


@pytest.mark.parametrize("version", ["1", "2"])
def test_partial_progress_with_no_other_writer_reports_none(lake, version):
    report = compact(lake.fragmented(CITIES, properties={"format-version": version}), IN_STEPS)

    assert (len(report.snapshot_ids), report.commit.left_fast_path) == (3, ())


def test_appends_between_our_commits_are_not_reported(lake):
    table = lake.fragmented(CITIES)
    FaultyCatalog.on(table, after=lambda _: lake.append_events(lake.load(table), ["Rome"]))

    report = compact(table, IN_STEPS)

    assert (len(report.snapshot_ids), report.commit.left_fast_path) == (3, ())


def test_delete_between_our_commits_is_reported(lake):
    table = lake.fragmented(CITIES)
    lake.append_events(table, ["Rome"])
    FaultyCatalog.on(table, after=lambda n: n == 1 and lake.load(table).delete("city = 'Rome'"))

    report = prepare(table, IN_STEPS).commit()

    assert report.commit.left_fast_path == (
        "existing files were removed or moved to other manifests",
    )
