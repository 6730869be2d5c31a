"""When the catalog does not say what became of a commit, nothing is deleted."""

import pytest
from pyiceberg import exceptions

from compaction_assets import CommitOutcomeUnknownError, CompactionError, compact, prepare
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO, once, raising
from compaction_assets_tests.pipeline.staging import (
    assert_tidy,
    compactions,
    fragmented,
    outputs,
    rival,
    staging_files,
)

IDS = list(range(5))


class SilentCatalog(FaultyCatalog):
    """Takes the first request without answering, and applies it only on `deliver`."""

    request = None

    def commit_table(self, *request):
        if self.request is None:
            self.request = request
            raise TimeoutError("No answer")
        return super().commit_table(*request)

    def deliver(self):
        super().commit_table(*self.request)


def give_up_on_a_commit(table):
    catalog = SilentCatalog.on(table)
    staged = prepare(table)
    with pytest.raises(CommitOutcomeUnknownError, match="do not delete"):
        staged.commit()
    return staged, catalog


@pytest.mark.parametrize(
    "error",
    [
        exceptions.CommitStateUnknownException("502"),
        exceptions.ServiceUnavailableError("503"),
        ConnectionError("reset"),
        RuntimeError("a driver's own error"),
    ],
    ids=repr,
)
def test_unknown_outcome_deletes_nothing(lake, error):
    table = fragmented(lake)
    io = FaultyFileIO.on(table)
    FaultyCatalog.on(table, before=raising(error))

    with pytest.raises(CommitOutcomeUnknownError):
        compact(table)

    removed = [location for location in io.deletes if not location.endswith(".started.json")]
    assert removed == []
    assert len(outputs(lake)) == len(staging_files(table, "*.staged.json")) == 1


@pytest.mark.parametrize(
    "error",
    [ConnectionError("a lost answer"), exceptions.CommitFailedException("a resent request")],
    ids=str,
)
def test_success_that_comes_back_as_an_error_is_a_success(lake, error):
    table = fragmented(lake)
    FaultyCatalog.on(table, after=raising(error))

    report = compact(table)

    assert [report.snapshot_id] == compactions(lake, table)
    assert lake.ids(table) == IDS
    assert_tidy(lake, table)


def test_success_that_comes_back_as_a_conflict_after_its_snapshot_expired_keeps_its_files(lake):
    table = fragmented(lake)

    def bury_and_deny():
        writer = rival(lake, table)
        ours = writer.head.snapshot_id
        writer.append([{1: 5, 2: "Oslo"}])
        writer.expire([ours])
        raise exceptions.CommitFailedException("a resent request")

    FaultyCatalog.on(table, after=once(bury_and_deny))

    assert compact(table).work.files_removed == 5
    assert lake.ids(table) == [*IDS, 5]
    assert_tidy(lake, table)


def test_commit_that_lands_after_we_gave_up_and_discarded_finds_all_its_files(lake, caplog):
    table = fragmented(lake)
    staged, catalog = give_up_on_a_commit(table)
    staged.discard()

    catalog.deliver()

    assert "its files were kept" in caplog.text
    assert len(lake.files(table)) == 1
    assert compact(lake.load(table)).snapshot_id is None
    assert lake.ids(table) == IDS
    assert_tidy(lake, table)


def test_commit_that_landed_late_is_found_and_not_repeated(lake):
    table = fragmented(lake)
    staged, catalog = give_up_on_a_commit(table)
    catalog.deliver()

    assert [staged.commit().snapshot_id] == compactions(lake, table)
    assert lake.ids(table) == IDS
    assert_tidy(lake, table)


def test_late_request_cannot_land_once_the_commit_was_repeated(lake):
    table = fragmented(lake)
    staged, catalog = give_up_on_a_commit(table)
    report = staged.commit()

    with pytest.raises(exceptions.CommitFailedException):
        catalog.deliver()

    assert [report.snapshot_id] == compactions(lake, table)
    assert lake.ids(table) == IDS


def test_outputs_of_a_commit_that_never_landed_go_only_once_it_cannot(lake, skip_hours):
    table = fragmented(lake)
    staged, _ = give_up_on_a_commit(table)
    staged.discard()
    rival(lake, table).delete(lambda row: row[1] > 0)
    table = lake.load(table)
    io = FaultyFileIO.on(table)

    skip_hours(12.5)
    compact(table)
    assert len(outputs(lake)) == 1
    assert not io.creates, "a sweep that has to wait writes nothing"

    skip_hours(1)
    compact(table)
    assert outputs(lake) == set()
    assert_tidy(lake, table)


def test_refused_commit_stays_staged_and_can_be_discarded_at_once(lake):
    table = fragmented(lake)
    FaultyCatalog.on(table, before=raising(exceptions.ForbiddenError("403")))

    with lake.unchanged(table):
        staged = prepare(table)
        with pytest.raises(CompactionError, match="stays staged"):
            staged.commit()
        assert len(outputs(lake)) == 1
        staged.discard()
