"""Rejections, refusals, and answers that are lost or wrong."""

from types import SimpleNamespace

import pytest
from pyiceberg.exceptions import (
    BadRequestError,
    CommitFailedException,
    CommitStateUnknownException,
    ForbiddenError,
    ServiceUnavailableError,
    TooManyRequestsError,
)
from pyiceberg.table.update import SetPropertiesUpdate

from compaction_assets import (
    CommitConflictError,
    CommitOutcomeUnknownError,
    CompactionError,
    InvalidPolicyError,
)
from compaction_assets.iceberg.catalog.sending import Backoff
from compaction_assets.iceberg.commits import commit, snapshot_producer
from compaction_assets.staging import committing
from compaction_assets_tests.iceberg.commits.race import Race
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.faults import failing
from compaction_assets_tests.kit.lake import local

ALL_IDS = list(range(12))


def raising(error, *, times=1):
    def hook(attempt):
        if attempt <= times:
            raise error

    return hook


def compactions(race):
    snapshots = race.rival.table.snapshots()
    return [s for s in snapshots if s.summary["compaction-assets.rewrites"]]


@pytest.fixture
def waits(monkeypatch):
    """The commit's sleeps, which pass at once on a clock of their own."""
    slept, start = [], commit.time.time()
    clock = SimpleNamespace(
        time=lambda: start + sum(slept), sleep=lambda seconds: seconds and slept.append(seconds)
    )
    monkeypatch.setattr(snapshot_producer, "time", clock)
    monkeypatch.setattr(commit, "time", clock)
    return slept


def always_rejected(lake, **settings):
    properties = {f"commit.retry.{k.replace('_', '-')}": str(v) for k, v in settings.items()}
    race = Race(lake, properties=properties)
    race.prepare()
    race.catalog.before = raising(CommitFailedException("moved"), times=1000)
    with pytest.raises(CommitConflictError, match=r"commit\.retry\.num-retries"):
        race.staged.commit()
    return race


@pytest.mark.parametrize("retries", [0, 2])
def test_giving_up_after_num_retries_keeps_the_data_for_the_next_try(lake, retries):
    race = always_rejected(lake, num_retries=retries)

    assert race.catalog.attempts == retries + 1
    assert not any(path.endswith(".avro") for path in race.orphans())
    race.catalog.before = None
    race.staged.commit()
    assert race.live() >= set(race.outputs)
    assert race.ids() == ALL_IDS


def test_waits_double_from_min_wait_up_to_max_wait(lake, waits):
    always_rejected(lake, num_retries=5, min_wait_ms=1000, max_wait_ms=7000)

    bands = [(1, 1.5), (2, 3), (4, 6), (4.6, 7), (4.6, 7)]
    assert all(low <= wait <= high for wait, (low, high) in zip(waits, bands, strict=True))


def test_retries_stop_at_the_total_timeout(lake, waits):
    race = always_rejected(
        lake, num_retries=99, min_wait_ms=1000, max_wait_ms=1000, total_timeout_ms=2500
    )

    assert (race.catalog.attempts, waits) == (4, [1, 1, 1])


def test_waits_default_to_javas_and_have_jitter_even_at_the_cap():
    defaults = Backoff.of({}, "commit.retry", 4, 100)
    capped = Backoff.of({"commit.retry.max-wait-ms": "150"}, "commit.retry", 4, 100)

    assert defaults == Backoff(4, 0.1, 60, 1800)
    assert len({*capped.waits(), *capped.waits()}) == 8


def test_bad_retry_setting_is_named_and_loses_nothing(lake):
    race = Race(lake, properties={"commit.retry.num-retries": "many"})
    race.prepare()

    with pytest.raises(InvalidPolicyError, match=r"commit\.retry\.num-retries cannot be 'many'"):
        race.staged.commit()

    race.rival.change(SetPropertiesUpdate(updates={"commit.retry.num-retries": "1"}))
    assert race.commit_elsewhere().snapshot_id


def test_rewrite_that_grows_too_old_between_attempts_is_not_sent(lake, waits):
    days = str(24 * 3600 * 1000)
    race = Race(lake, properties={f"commit.retry.{end}-wait-ms": days for end in ("min", "max")})
    race.prepare()
    race.overtake(race.append)

    with pytest.raises(CommitConflictError, match="too old to commit"):
        race.staged.commit()

    assert race.catalog.attempts == 1


def test_throttled_commit_is_tried_again(race):
    race.catalog.before = raising(TooManyRequestsError("slow down"))

    assert race.prepare().commit().commit.attempts == 2
    assert race.orphans() == set()


def test_refusal_is_final_unless_the_table_moved(race):
    race.prepare()
    race.catalog.before = raising(ForbiddenError("read only"))
    with pytest.raises(CompactionError, match=r"refused the commit.*read only"):
        race.staged.commit()

    def moved_and_refused(attempt):
        if attempt == 2:
            race.append()
            raise BadRequestError("stale")

    race.catalog.before = moved_and_refused
    assert race.staged.commit().commit.attempts == 2
    assert race.orphans() == set()


@pytest.mark.parametrize(
    "error",
    [
        CommitFailedException("sent twice"),
        CommitStateUnknownException("504"),
        ServiceUnavailableError("503"),
        ConnectionError("reset"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_commit_that_landed_despite_an_error_is_a_success(race, error):
    def after(_):
        race.append()
        raise error

    race.catalog.after = after

    report = race.prepare().commit()

    assert [snapshot.snapshot_id for snapshot in compactions(race)] == [report.snapshot_id]
    assert race.ids() == list(range(14))
    assert race.orphans() == set()


def hold_back_first_request(race, lake, error):
    """The first request fails, yet stays in flight. Gives a function that lands it."""
    send, held = race.catalog.commit_table, []

    def commit_table(*request):
        if held:
            return send(*request)
        held.append(request)
        raise error

    race.catalog.commit_table = commit_table
    return lambda: lake.catalog.commit_table(*held[0])


def test_commit_that_lands_after_we_gave_up_is_whole_and_is_not_repeated(race, lake):
    race.prepare()
    land = hold_back_first_request(race, lake, TimeoutError("no answer"))
    with pytest.raises(CommitOutcomeUnknownError, match="do not delete"):
        race.staged.commit()

    land()
    report = race.staged.commit()

    assert [snapshot.snapshot_id for snapshot in compactions(race)] == [report.snapshot_id]
    assert race.ids() == ALL_IDS


def test_rejected_attempt_that_lands_during_the_next_keeps_its_list(race, lake):
    race.prepare()
    land = hold_back_first_request(race, lake, CommitFailedException("sent twice"))
    race.overtake(land)

    race.staged.commit()

    assert race.ids() == ALL_IDS
    assert len(compactions(race)) == 1
    assert race.orphans() == set()


@pytest.mark.parametrize("version", [1, 2])
def test_success_called_a_conflict_is_recognised_after_its_snapshot_expired(lake, version):
    race = Race(lake, version=version)

    def after(_):
        race.append()
        race.rival.forget_history()
        raise CommitFailedException("sent twice")

    race.catalog.after = after

    assert race.prepare().commit().snapshot_id
    assert race.catalog.attempts == 1
    assert race.ids() == list(range(14))


def roll_back_and_erase(race, base):
    used = reader.needed_by(race.rival.table)
    race.rival.point_at(base)
    race.rival.forget_history()
    for location in used - reader.needed_by(race.rival.table):
        local(location).unlink()


@pytest.mark.parametrize("version", [1, 2])
def test_outputs_erased_after_a_twins_commit_are_missed_before_the_first_attempt(lake, version):
    race = Race(lake, version=version)
    base = race.rival.head.snapshot_id
    race.prepare()
    store, records = race.elsewhere()
    race.staged.commit()
    roll_back_and_erase(race, base)

    # As a committer would that had found the outputs in place a moment earlier.
    (verdict,) = store.target.publish(records, 1, float("inf")).verdicts.values()

    assert verdict.conflicts == {0: f"its output {race.outputs[0]} is gone"}
    assert race.ids() == ALL_IDS


@pytest.mark.parametrize("version", [1, 2])
def test_commit_that_was_rolled_back_and_erased_is_not_sent_again(lake, version):
    race = Race(lake, version=version)
    base = race.rival.head.snapshot_id

    def after(attempt):
        if attempt == 1:
            roll_back_and_erase(race, base)
            raise CommitFailedException("sent twice")

    race.catalog.after = after

    with pytest.raises(CommitConflictError, match="is gone"):
        race.prepare().commit()
    assert race.ids() == ALL_IDS


def test_interrupt_after_the_commit_landed_deletes_nothing_of_it(race):
    race.prepare()
    race.overtake(race.append)
    race.catalog.after = raising(KeyboardInterrupt(), times=2)

    with pytest.raises(KeyboardInterrupt):
        race.staged.commit()

    assert len(compactions(race)) == 1
    assert race.ids() == list(range(14))


def test_failure_to_write_the_list_leaves_no_manifest_behind(race):
    race.prepare()
    race.io.hooks.append(failing("close", "/snap-"))

    with race.lake.unchanged(race.table), pytest.raises(CompactionError, match="No space left"):
        race.staged.commit()


def test_twin_that_commits_the_same_record_first_gives_one_snapshot(race):
    race.prepare()
    race.overtake(race.commit_elsewhere)

    report = race.staged.commit()

    assert [snapshot.snapshot_id for snapshot in compactions(race)] == [report.snapshot_id]
    assert race.ids() == ALL_IDS
    assert race.orphans() == set()


def test_record_given_twice_is_committed_once(race):
    race.prepare()
    store, records = race.elsewhere()

    report = committing.commit(store, records * 2)

    assert (report.conflicts, race.ids()) == ({}, ALL_IDS)
    assert report.snapshot_id == race.rival.head.snapshot_id


def test_of_two_rewrites_of_the_same_files_one_is_committed(race, tmp_path):
    race.prepare()
    race.prepare(staging_location=f"file://{tmp_path}/apart")
    store, records = race.elsewhere()
    for path in (tmp_path / "apart").rglob("*.json"):
        path.rename(local(store.target.staging_folder) / path.name)

    report = race.commit_elsewhere()

    assert list(report.conflicts.values()) == ["another staged rewrite replaces the same files"]
    assert race.ids() == ALL_IDS
    assert race.live() >= {output.location for output in records[0].outputs}


def test_catalog_that_hides_old_snapshots_cannot_make_us_delete_their_files(race, lake):
    def load_only_refs(name):
        table = lake.catalog.load_table(name)
        table.metadata = table.metadata.model_copy(update={"snapshots": [table.current_snapshot()]})
        return table

    def after(_):
        race.rival.replace(set(race.outputs), operation="delete")
        raise CommitFailedException("sent twice")

    race.prepare()
    race.catalog.properties = {"snapshot-loading-mode": "refs"}
    race.catalog.load_table, race.catalog.after = load_only_refs, after

    with pytest.raises(CommitConflictError):
        race.staged.commit()

    assert reader.ids(compactions(race)[0]) == ALL_IDS
