"""The soak's checks pass a sound table, and notice each kind of harm."""

from pathlib import Path

import dagster as dg
import pytest

from benchmarks.suites import soak_checks as checks
from benchmarks.suites.soak_writer import TABLE, Writer
from compaction_assets import compact, maintain, prepare
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.rival import Rival


@pytest.fixture
def writer(tmp_path):
    writer = Writer({"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": str(tmp_path)})
    for _ in range(10):
        writer.step()
    yield writer
    writer.table.catalog.close()


def test_writer_that_loses_a_race_to_a_compaction_owns_what_it_left(writer, monkeypatch):
    catalog, change = writer.table.catalog, writer.change

    def overtaken(*updates, given):
        monkeypatch.undo()
        compact(catalog.load_table(TABLE))
        change(*updates, given=given)

    for _ in range(9):
        writer.step()
    monkeypatch.setattr(writer, "change", overtaken)
    writer.step()
    maintain(writer.table, expire_older_than="0s")
    writer.table.refresh()

    assert writer.counts["lost races"] == 1
    assert writer.counts["upserts"] > 0 < writer.counts["deletes"]
    assert checks.rows(writer).problems == checks.storage(writer).problems == []


def test_rows_that_are_lost_or_repeated_are_noticed(writer):
    first, second, *_ = writer.rows.values()
    other = Rival(writer.table.catalog, TABLE)
    other.delete_by_position(lambda row: row == first)
    other.append([second])
    writer.table.refresh()

    assert checks.rows(writer).problems == ["Rows lost: 1.", "Rows repeated or brought back: 1."]


def test_staged_and_missing_files_are_noticed(writer):
    prepare(writer.table)
    gone = Path(reader.live_files(writer.head)[0].location)
    gone.unlink()

    *strays, missing = checks.storage(writer).problems
    assert missing == f"Missing: {gone}"
    assert {Path(stray).suffix for stray in strays} == {".json", ".parquet"}


def test_file_count_must_stay_under_a_bound_that_the_writer_far_exceeds(writer):
    assert "Too short" in checks.file_count(writer, [1]).problems[0]
    writer.counts["files"] = 10 * checks.MAX_LIVE_FILES
    assert not checks.file_count(writer, [checks.MAX_LIVE_FILES]).problems
    assert checks.file_count(writer, [checks.MAX_LIVE_FILES + 1, 1]).problems


def test_failed_run_is_noticed():
    @dg.op
    def fail():
        raise dg.Failure

    @dg.job
    def rewrite():
        fail()

    with dg.DagsterInstance.ephemeral() as instance:
        run_id = rewrite.execute_in_process(instance=instance, raise_on_error=False).run_id
        assert checks.runs(instance).problems == [f"Run {run_id} of rewrite: FAILURE."]
