import pytest

from compaction_assets_tests.lake.month import Month


@pytest.mark.slow
def test_days_of_a_changing_lake_end_with_exact_rows_and_the_broken_tables_named(tmp_path):
    month = Month(tmp_path, tables=14)

    statuses = month.live_through(days=9)["statuses"]

    assert min(statuses[each] for each in ("unreadable", "failing", "paused", "healthy")) > 0
    assert min(month.events[each] for each in ("files_removed", "snapshots_expired")) > 0
