"""Two processes that hold one record."""

import pyarrow as pa
import pytest
from pyiceberg.table.update import RemoveSnapshotsUpdate

from compaction_assets import CommitConflictError, Policy, compact, plan, prepare
from compaction_assets_tests.kit import reference_reader
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO, once, raising
from compaction_assets_tests.pipeline.staging import (
    Twin,
    assert_tidy,
    compactions,
    fragmented,
    outputs,
    rival,
)

IDS = list(range(5))


def test_planning_passes_over_files_that_a_staged_rewrite_holds(lake):
    table = fragmented(lake)
    staged = prepare(table)
    fresh = {file.file_path for file in lake.append_events(table, ["Oslo"], files=5)}

    planned = plan(table)

    assert [set(group.locations) for group in planned.groups] == [fresh]
    assert "5 of its files are rewritten, and await their commit" in planned.partitions[0].reason
    staged.discard()
    assert len(plan(table).groups[0].locations) == 10


def test_committing_twice_is_committing_once(lake):
    table = fragmented(lake)
    staged = prepare(table)
    twin = Twin(lake, table)

    reports = [staged.commit(), staged.commit(), twin.commit()]

    assert [report.snapshot_id for report in reports] == compactions(lake, table) * 3
    assert lake.ids(table) == IDS
    assert_tidy(lake, table)


def test_two_committers_that_race_give_one_snapshot(lake):
    table = fragmented(lake)
    catalog = FaultyCatalog.on(table)
    staged = prepare(table)
    catalog.before = once(Twin(lake, table).commit)

    assert [staged.commit().snapshot_id] == compactions(lake, table)
    assert lake.ids(table) == IDS
    assert_tidy(lake, table)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_discarder_spares_a_commit_that_is_under_way(lake, moment):
    table = fragmented(lake)
    catalog = FaultyCatalog.on(table)
    staged = prepare(table)
    twin, discarded = Twin(lake, table), []
    setattr(catalog, moment, once(lambda: discarded.extend(twin.discard())))

    assert [staged.commit().snapshot_id] == compactions(lake, table)
    assert discarded == [False]
    assert lake.ids(table) == IDS


def test_committer_obeys_a_discard_that_is_under_way(lake):
    table = fragmented(lake)
    io = FaultyFileIO.on(table)
    with lake.unchanged(table):
        staged = prepare(table)
        twin, reports = Twin(lake, table), []
        io.hooks.append(once(lambda: reports.append(twin.commit()), "delete", ".parquet"))

        staged.discard()

    assert reports[0].conflicts == {"city=Oslo": "the staged rewrite was discarded"}


def test_discarded_rewrite_cannot_be_committed(lake):
    table = fragmented(lake)
    with lake.unchanged(table):
        staged = prepare(table)
        staged.discard()
        with pytest.raises(CommitConflictError, match="discarded"):
            staged.commit()


@pytest.mark.parametrize("then", ["commit", "discard"])
def test_latecomer_deletes_nothing_that_only_an_old_snapshot_holds(lake, then):
    table = fragmented(lake)
    prepare(table)
    first, second = Twin(lake, table), Twin(lake, table)
    ours, writer = first.commit().snapshot_id, rival(lake, table)
    writer.append([{1: 5, 2: "Oslo"}])
    writer.delete(lambda row: row[1] == 0)
    writer.expire([ours])

    with lake.unchanged(table):
        getattr(second, then)()


def test_rolled_back_commit_is_not_repeated_and_keeps_its_files(lake):
    table = fragmented(lake)
    base = table.current_snapshot().snapshot_id
    FaultyCatalog.on(table, after=raising(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        compact(table)
    rival(lake, table).point_at(base)

    Twin(lake, table).commit()

    assert lake.load(table).current_snapshot().snapshot_id == base
    assert len(outputs(lake)) == 1


def commit_and_undo_for_good(lake, table, twin):
    writer = rival(lake, table)
    base = writer.head.snapshot_id
    ours = twin.commit().snapshot_id
    writer.point_at(base)
    writer.expire([ours])


def after_the_checks(table, action):
    """Runs the action just before a committer loads the table."""
    hook, plain = once(action), table.catalog.load_table

    def load_table(name):
        hook()
        return plain(name)

    table.catalog.load_table = load_table


@pytest.mark.parametrize("version", ["1", "2"])
def test_outputs_erased_by_expiry_of_a_twins_commit_are_not_committed(lake, version):
    table = fragmented(lake, **{"format-version": version})
    FaultyCatalog.on(table)
    staged = prepare(table)
    twin = Twin(lake, table)
    after_the_checks(table, lambda: commit_and_undo_for_good(lake, table, twin))

    with pytest.raises(CommitConflictError, match="is gone"):
        staged.commit()

    assert lake.ids(table) == IDS


@pytest.mark.parametrize("appends", [0, 3])
@pytest.mark.parametrize("version", ["1", "2"])
def test_outputs_that_expiry_is_about_to_erase_are_not_committed(lake, version, appends):
    table = fragmented(lake, **{"format-version": version})
    writer = rival(lake, table)
    base = writer.head.snapshot_id
    FaultyCatalog.on(table, after=raising(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        compact(table)
    ours, doomed = writer.head.snapshot_id, outputs(lake)
    writer.point_at(base)
    with (current := lake.load(table)).transaction() as together:
        for id in range(5, 5 + appends):
            rows = [{"id": id, "city": "Rome"}]
            together.append(pa.Table.from_pylist(rows, current.schema().as_arrow()))
    writer.change(RemoveSnapshotsUpdate(snapshot_ids=[ours]))

    report = Twin(lake, table).commit()

    assert "has expired since" in report.conflicts["city=Oslo"]
    assert doomed.isdisjoint(lake.locations(table))
    assert lake.ids(table) == list(range(5 + appends))


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_record_whose_commit_never_left_is_still_committed_after_appends(lake, version):
    table = fragmented(lake, **{"format-version": version})
    FaultyCatalog.on(table, before=raising(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        compact(table)
    for id in (5, 6, 7):
        rival(lake, table).append([{1: id, 2: "Oslo"}])

    assert Twin(lake, table).commit().snapshot_id
    assert lake.ids(table) == list(range(8))


def test_expiry_alone_does_not_cost_a_record_that_nobody_has_sent(lake):
    table = fragmented(lake)
    staged, writer = prepare(table), rival(lake, table)
    first, _ = (writer.append([{1: id, 2: "Oslo"}]) for id in (5, 6))
    writer.expire([first.snapshot_id])

    assert staged.commit().snapshot_id


def test_erased_outputs_stay_out_when_the_commit_of_other_records_is_retried(lake):
    table = fragmented(lake, ["Oslo", "Rome"])
    prepare(table, Policy(where="city = 'Oslo'"))
    early = Twin(lake, table)
    prepare(table)
    both = Twin(lake, table)
    FaultyCatalog.on(both.table, before=once(lambda: rival(lake, table).append([{1: 10}])))
    after_the_checks(both.table, lambda: commit_and_undo_for_good(lake, table, early))

    report = both.commit()

    assert list(report.conflicts) == ["city=Oslo"]
    assert lake.ids(table) == list(range(11))


def test_outputs_doomed_by_a_rollback_are_not_committed(lake):
    table = fragmented(lake)
    writer = rival(lake, table)
    base = writer.head.snapshot_id
    FaultyCatalog.on(table, after=raising(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        compact(table)
    ours, holder = writer.head.snapshot_id, writer.append([{1: 5}]).snapshot_id
    writer.expire([ours])
    writer.point_at(base)
    twin = Twin(lake, table)
    FaultyCatalog.on(twin.table, before=once(lambda: writer.expire([holder])))

    twin.commit()

    assert reference_reader.needed_locations(writer.head) <= lake.on_disk()
    assert lake.ids(table) == IDS
