import pytest

from compaction_assets import (
    CommitConflictError,
    CompactionError,
    InvalidPolicyError,
    Policy,
    compact,
    plan,
    prepare,
)
from compaction_assets_tests.kit import reference_reader
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO, failing, once, raising
from compaction_assets_tests.pipeline.staging import (
    CITIES,
    Twin,
    assert_tidy,
    compactions,
    fragmented,
    outputs,
    rival,
)

LIMA_ID = 5


def cities_by_snapshot(lake, table) -> list[list[str]]:
    snapshots = map(lake.load(table).snapshot_by_id, compactions(lake, table))
    return [
        sorted(
            file.partition[0]
            for file in reference_reader.live_files(snapshot)
            if file.snapshot_id == snapshot.snapshot_id
        )
        for snapshot in snapshots
    ]


def delete_a_row_in_lima(lake, table):
    rival(lake, table).delete(lambda row: row[1] == LIMA_ID)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_commits": 3}, [list(CITIES)]),
        ({"partial_progress": True, "max_commits": 0}, [list(CITIES)]),
        ({"partial_progress": True, "max_commits": 3}, [["Bern"], ["Lima"], ["Oslo", "Rome"]]),
        ({"partial_progress": True}, [[city] for city in CITIES]),
    ],
)
def test_work_lands_in_at_most_max_commits_snapshots_in_plan_order(lake, options, expected):
    table = fragmented(lake, CITIES)

    report = compact(table, Policy(max_concurrent_groups=4, **options))

    assert cities_by_snapshot(lake, table) == expected
    assert list(report.snapshot_ids) == compactions(lake, table)
    assert lake.ids(table) == list(range(20))
    assert_tidy(lake, table)


def test_negative_max_commits_is_refused():
    with pytest.raises(InvalidPolicyError, match="max_commits cannot be -1"):
        Policy(partial_progress=True, max_commits=-1)


@pytest.mark.parametrize("max_commits", [1, 4])
def test_conflict_costs_only_the_groups_it_touches(lake, max_commits):
    table = fragmented(lake, CITIES)
    staged = prepare(table, Policy(partial_progress=True, max_commits=max_commits))
    delete_a_row_in_lima(lake, table)

    report = staged.commit()

    assert list(report.conflicts) == ["city=Lima"]
    assert report.work.groups == len(outputs(lake)) == 3
    assert lake.ids(table) == [id for id in range(20) if id != LIMA_ID]
    assert_tidy(lake, table)


def test_conflict_costs_every_group_without_partial_progress(lake):
    table = fragmented(lake, CITIES)
    staged = prepare(table)
    delete_a_row_in_lima(lake, table)

    with pytest.raises(CommitConflictError, match="removed its input"):
        staged.commit()

    assert compactions(lake, table) == []
    assert_tidy(lake, table)


def test_record_that_conflicts_does_not_hold_back_others_in_the_same_commit(lake):
    table = fragmented(lake, CITIES[:3])
    for city in CITIES[:3]:
        prepare(table, Policy(where=f"city = '{city}'"))
    delete_a_row_in_lima(lake, table)

    report = Twin(lake, table).commit()

    assert cities_by_snapshot(lake, table) == [["Bern", "Oslo"]]
    assert list(report.conflicts) == ["city=Lima"]
    assert_tidy(lake, table)


@pytest.mark.parametrize("verb", ["write", "close"])
@pytest.mark.parametrize("at_once", [1, 4])
@pytest.mark.parametrize(
    ("max_commits", "expected"),
    [
        (1, [["Bern", "Oslo", "Rome"]]),
        (2, [["Bern"], ["Oslo", "Rome"]]),
        (4, [["Bern"], ["Oslo"], ["Rome"]]),
    ],
)
def test_failed_group_costs_only_itself(lake, verb, at_once, max_commits, expected):
    table = fragmented(lake, CITIES)
    FaultyFileIO.on(table, failing(verb, "city=Lima"))
    policy = Policy(partial_progress=True, max_commits=max_commits, max_concurrent_groups=at_once)

    with pytest.raises(CompactionError, match=r"in city=Lima .*No space left") as failure:
        compact(table, policy)

    assert cities_by_snapshot(lake, table) == expected
    assert f"stays: snapshot {compactions(lake, table)[0]}" in str(failure.value)
    assert lake.ids(table) == list(range(20))
    assert_tidy(lake, table)


def test_prepared_groups_are_committed_before_the_failed_one_is_raised(lake):
    table = fragmented(lake, CITIES)
    FaultyFileIO.on(table, failing("close", "city=Rome"))
    staged = prepare(table, Policy(partial_progress=True, max_commits=1))

    for _ in range(2):
        with pytest.raises(
            CompactionError, match=r"^A file group in city=Rome \S+ \S+ failed. Cannot"
        ):
            staged.commit()

    assert cities_by_snapshot(lake, table) == [["Bern", "Lima", "Oslo"]]
    assert_tidy(lake, table)


@pytest.mark.parametrize(("where", "partial"), [("city=Rome", False), ("city=", True)])
def test_prepare_with_nothing_to_commit_fails_and_leaves_nothing(lake, where, partial):
    table = fragmented(lake, CITIES)
    FaultyFileIO.on(table, failing("close", where))

    with lake.unchanged(table), pytest.raises(CompactionError, match="No space left"):
        prepare(table, Policy(partial_progress=partial))


def test_budget_that_no_rewrite_would_fit_is_no_obstacle_to_an_idle_run(lake):
    table, tiny = fragmented(lake), Policy(memory_budget="10MiB")
    with pytest.raises(InvalidPolicyError, match="memory_budget"):
        plan(table, tiny)
    compact(table)

    with lake.unchanged(table):
        assert (plan(table, tiny).groups, compact(table, tiny).work.groups) == ([], 0)


@pytest.mark.parametrize("then", ["commit", "discard"])
def test_commit_of_some_groups_whose_end_was_cut_off_still_loses_only_the_others(lake, then):
    table = fragmented(lake, CITIES)
    FaultyCatalog.on(table, after=once(raising(KeyboardInterrupt())))
    staged = prepare(table, Policy(partial_progress=True, max_commits=1))
    delete_a_row_in_lima(lake, table)
    with pytest.raises(KeyboardInterrupt):
        staged.commit()

    getattr(staged, then)()

    assert cities_by_snapshot(lake, table) == [["Bern", "Oslo", "Rome"]]
    assert lake.ids(table) == [id for id in range(20) if id != LIMA_ID]
    assert_tidy(lake, table)
