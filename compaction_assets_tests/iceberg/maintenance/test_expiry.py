"""Which files an expiry erases, whatever happens meanwhile."""

from contextlib import suppress

import pytest
from pyiceberg.exceptions import CommitFailedException, ForbiddenError

from compaction_assets import (
    CommitConflictError,
    CommitOutcomeUnknownError,
    CompactionError,
    Policy,
    compact,
    prepare,
)
from compaction_assets_tests.iceberg.maintenance.tables import ID, Killed
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.catalogs import Server
from compaction_assets_tests.kit.faults import failing, once, raising
from compaction_assets_tests.kit.lake import local

EVERYTHING = {"expire_older_than": "0s"}
TRIMMED = {
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "2",
}


@pytest.mark.parametrize("sql", [False, True], ids=["server", "sql"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_expiry_erases_what_its_dry_run_names_and_then_is_idle(make, version, sql):
    table = make(version=version, sql=sql)
    table.append("Oslo", "Oslo", "Rome")
    if version > 1:
        table.rival.delete_by_position(lambda row: row[ID] in (0, 4))
    table.append("Oslo")
    compact(table.load(), Policy(rewrite_all=True))
    rows = reader.rows(table.rival.head)
    sizes = {location: local(location).stat().st_size for location in table.on_disk()}

    with table.removing():
        dry = table.maintain(dry_run=True, **EVERYTHING)
    report = table.maintain(**EVERYTHING)

    erased = sizes.keys() - table.on_disk()
    assert sorted(dry.expiry.files) == sorted(report.expiry.files) == sorted(erased)
    assert dry.bytes_freed == report.bytes_freed == sum(sizes[location] for location in erased)
    assert report.files_freed == len(erased)
    assert (report.orphans, report.manifests) == (None, None)
    assert reader.rows(table.rival.head) == rows
    table.assert_tidy()
    with table.removing():
        assert table.maintain(**EVERYTHING).files_freed == 0


def test_table_without_snapshots_needs_nothing(table):
    with table.removing():
        report = table.maintain(expire=True, remove_orphans=True, rewrite_manifests=True)
    assert report.files_freed == 0


def test_puffin_file_stays_while_any_of_its_vectors_is_live(make):
    table = make(version=3)
    table.append("Oslo", "Rome")
    table.rival.delete_by_position(lambda row: row[ID] in (0, 2))
    (shared,) = (location for location in table.on_disk() if location.endswith(".puffin"))

    table.rival.delete_by_position(lambda row: row[ID] == 1)
    table.maintain(**EVERYTHING)
    assert shared in table.on_disk()

    table.rival.delete_by_position(lambda row: row[ID] == 3)
    sizes = {location: local(location).stat().st_size for location in table.on_disk()}
    report = table.maintain(**EVERYTHING)
    assert list(report.expiry.files).count(shared) == 1
    assert report.bytes_freed == sum(sizes[location] for location in report.expiry.files)
    table.assert_tidy()


@pytest.mark.parametrize("prefix", ["file://", "file:", "", "file:///"])
def test_file_that_was_removed_and_added_again_stays_however_it_is_spelled(table, prefix):
    table.append()
    (file,) = reader.live_files(table.rival.head)
    table.rival.commit("delete", removed=[file])
    again = file.data_file | {"file_path": prefix + str(local(file.location))}
    table.rival.commit("append", [reader.LiveFile("", 0, None, None, None, again)])

    table.maintain(**EVERYTHING)

    assert len(table.snapshot_ids()) == 1
    table.assert_whole()


@pytest.mark.parametrize("key", ["statistics", "partition-statistics"])
def test_statistics_go_with_their_snapshot_unless_another_shares_them(on_either_catalog, key):
    table = on_either_catalog
    first, second, head = table.overwrite(3)
    own, shared = table.add_statistics(first, key), table.add_statistics(second, key)
    table.add_statistics(head, key, shared)

    report = table.maintain(**EVERYTHING)

    assert {own, shared} & set(report.expiry.files) == {own}
    table.assert_tidy()


@pytest.mark.parametrize("moment", ["first load", "reading", "second load", "sending"])
@pytest.mark.parametrize(
    ("name", "kind"), [("late", "tag"), ("late", "branch"), ("main", "branch")]
)
def test_ref_set_during_an_expiry_keeps_its_files(on_either_catalog, name, kind, moment):
    table = on_either_catalog
    oldest, *_ = table.overwrite(3)
    files = reader.needed_locations(table.metadata.snapshot_by_id(oldest))
    intrude = once(lambda: table.point(name, oldest, kind))
    if moment == "reading":
        table.io.hooks.append(once(intrude, "open", ".avro"))
    elif moment == "sending":
        table.client.before = intrude
    else:
        table.after_load(1 if moment == "first load" else 2, intrude)

    # REST has no way to ask that no ref be new, and the server drops it with its snapshot.
    if (
        isinstance(table.catalog, Server)
        and name == "late"
        and moment in ("second load", "sending")
    ):
        with pytest.raises(CommitConflictError, match="'late'"):
            table.maintain(orphans_older_than="0s", allow_recent_orphans=True, **EVERYTHING)
    else:
        table.maintain(**EVERYTHING)
        assert table.ids(name) == [0, 1]
    assert files <= table.on_disk()
    table.assert_whole()


def test_tag_dropped_by_the_server_is_noticed_when_the_answer_is_lost_too(table):
    table.configure({"write.metadata.previous-versions-max": "1"})
    oldest, _ = table.overwrite(2)
    before = table.on_disk()

    def go_on_and_fail(_):
        table.append()
        raise ConnectionError("reset")

    table.client.before = once(lambda: table.point("late", oldest))
    table.client.after = go_on_and_fail

    with pytest.raises(CompactionError, match="No file was erased"):
        table.maintain(**EVERYTHING)

    assert before <= table.on_disk()


def test_file_whose_name_the_file_io_would_cut_short_is_not_erased(table):
    table.append()
    (file,) = reader.live_files(table.rival.head)
    other = table.stray("data/other.parquet")
    odd = file.data_file | {"file_path": table.stray("data/other.parquet#1")}
    table.rival.commit("append", [reader.LiveFile("", 0, None, None, None, odd)])
    table.rival.commit("delete", removed=reader.live_files(table.rival.head))

    report = table.maintain(**EVERYTHING)

    assert other in table.on_disk()
    assert "other.parquet#1" in report.warnings[0]


def test_append_during_an_expiry_is_kept_and_does_not_stop_it(on_either_catalog):
    table = on_either_catalog
    first, _ = table.overwrite(2)
    table.client.before = once(table.append)

    table.maintain(**EVERYTHING)

    assert first not in table.snapshot_ids()
    assert table.ids() == [2, 3, 4, 5]
    table.assert_tidy()


def test_old_file_that_is_added_again_during_an_expiry_stays(on_either_catalog):
    table = on_either_catalog
    table.append()
    (file,) = reader.live_files(table.rival.head)
    table.overwrite()
    again = reader.LiveFile("", 0, None, None, None, file.data_file)
    table.client.before = once(lambda: table.rival.commit("append", [again]))

    table.maintain(**EVERYTHING)

    assert table.ids() == [0, 1, 2, 3]
    table.assert_tidy()


def test_old_ref_that_is_moved_during_an_expiry_stays(on_either_catalog):
    table = on_either_catalog
    table.point("nightly", table.overwrite()[0], max_ref_age_ms=3_600_000)
    table.wait(days=1)
    (head,) = table.overwrite()
    table.client.before = once(lambda: table.point("nightly", head, max_ref_age_ms=3_600_000))

    table.maintain(**EVERYTHING)

    assert table.ids("nightly") == [2, 3]
    table.assert_tidy()


def test_two_expiries_at_once_both_succeed(on_either_catalog):
    table = on_either_catalog
    table.overwrite(3)
    table.client.before = once(lambda: table.maintain(**EVERYTHING))

    table.maintain(**EVERYTHING)

    table.assert_tidy()


@pytest.mark.parametrize("step", [EVERYTHING, {"remove_orphans": True}], ids=["expiry", "orphans"])
def test_step_overtaken_by_another_expiry_while_it_reads_succeeds(table, step):
    ids = table.overwrite(2)

    def overtake():
        table.overwrite()
        table.rival.expire(ids)

    table.io.hooks.append(once(overtake, "open", ".avro"))

    table.maintain(**step)

    assert table.ids() == [4, 5]
    table.assert_tidy()


@pytest.mark.parametrize("error", [ConnectionError("reset"), CommitFailedException("resent")])
def test_expiry_whose_answer_is_lost_still_frees_its_files(on_either_catalog, error):
    table = on_either_catalog
    table.overwrite(2)
    table.client.after = raising(error)

    report = table.maintain(**EVERYTHING)

    assert len(report.expiry.snapshot_ids) == 1
    table.assert_tidy()


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (TimeoutError("no answer"), CommitOutcomeUnknownError),
        (ForbiddenError("read only"), CompactionError),
        (CommitFailedException("busy"), CompactionError),
    ],
)
def test_expiry_that_never_lands_erases_nothing(table, error, raised):
    table.overwrite(2)
    table.client.before = raising(error)

    with table.removing(), pytest.raises(raised):
        table.maintain(**EVERYTHING)


@pytest.mark.parametrize("error", [Killed(), PermissionError("denied")])
def test_expiry_stopped_at_any_delete_leaves_only_orphans(make, error):
    for deletes in range(3):
        table = make(f"t{deletes}")
        table.overwrite(2)
        table.io.hooks.append(failing("delete", after=deletes, error=error))

        with pytest.raises((Killed, CompactionError)) as stopped:
            table.maintain(**EVERYTHING)
        assert stopped.type is Killed or "remove_orphans" in str(stopped.value)
        table.assert_whole()

        table.io.hooks.clear()
        table.wait(days=4)
        assert table.maintain(remove_orphans=True, **EVERYTHING).files_freed == 3 - deletes


@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "header only", "garbage"])
@pytest.mark.parametrize("which", ["list", "manifest"])
@pytest.mark.parametrize("step", [EVERYTHING, {"remove_orphans": True}], ids=["expiry", "orphans"])
def test_damaged_metadata_of_a_kept_snapshot_stops_all_erasing(table, step, which, damage):
    table.append()
    head = table.rival.rewrite_manifests()
    table.edit(lambda it: it["snapshots"][-1]["summary"].update({"total-data-files": "1"}))
    table.stray()
    table.wait(days=4)
    location = head.manifest_list if which == "list" else reader.manifests(head)[0]["manifest_path"]
    content = local(location).read_bytes()
    header = content[: content.index(content[-16:]) + 16]
    damaged = {"empty": b"", "cut": content[:-20], "header only": header, "garbage": b"x" * 999}
    local(location).write_bytes(damaged.get(damage, b""))
    if damage == "missing":
        local(location).unlink()

    with table.removing(), pytest.raises(CompactionError, match=local(location).name):
        table.maintain(**step)


def test_storage_error_at_any_read_erases_nothing_that_is_needed(make):
    for reads in range(7):
        table = make(f"t{reads}")
        table.append()
        table.rival.rewrite_manifests()
        table.io.hooks.append(failing("open", after=reads))

        with suppress(CompactionError):
            table.maintain(**EVERYTHING)

        table.assert_whole()
    assert len(table.snapshot_ids()) == 1


@pytest.mark.parametrize("value", ["false", "FALSE", " false", "no"])
@pytest.mark.parametrize("step", [EVERYTHING, {"remove_orphans": True}], ids=["expiry", "orphans"])
def test_nothing_is_erased_where_gc_is_off(table, step, value):
    table.overwrite(2)
    table.stray()
    table.configure({"gc.enabled": value})

    with table.removing():
        try:
            said = table.maintain(**step).warnings
        except CompactionError as error:
            said = [str(error)]
    assert "gc.enabled" in said[0]


def test_gc_turned_off_during_an_expiry_is_honoured(on_either_catalog):
    table = on_either_catalog
    table.overwrite(2)
    before = table.on_disk()
    table.client.before = once(lambda: table.configure({"gc.enabled": "false"}))

    with suppress(CompactionError):
        table.maintain(**EVERYTHING)

    assert before <= table.on_disk()


@pytest.mark.parametrize("step", [EVERYTHING, {"remove_orphans": True}], ids=["expiry", "orphans"])
def test_catalog_that_hides_snapshots_is_refused(table, step):
    table.overwrite(2)
    table.wait(days=4)
    table.catalog.properties["snapshot-loading-mode"] = "refs"

    with table.removing(), pytest.raises(CompactionError, match="snapshot-loading-mode"):
        table.maintain(**step)


def test_staged_rewrite_commits_after_its_base_has_expired(table):
    table.append("Oslo", "Oslo")
    staged = prepare(table.load(), Policy(rewrite_all=True))
    table.append()

    table.maintain(rewrite_manifests=True, **EVERYTHING)
    staged.commit()
    table.maintain(**EVERYTHING)

    assert table.ids() == list(range(6))
    assert len(reader.live_files(table.rival.head)) == 2
    table.assert_tidy()


def test_snapshot_stays_while_the_record_that_it_committed_does(table):
    table.append("Oslo", "Oslo")
    staged = prepare(table.load(), Policy(rewrite_all=True))
    table.client.after = once(raising(Killed()))
    with pytest.raises(Killed):
        staged.commit()
    witness = table.rival.head.snapshot_id
    table.overwrite()

    table.maintain(**EVERYTHING)
    assert witness in table.snapshot_ids()

    compact(table.load())
    assert table.maintain(**EVERYTHING).expiry.snapshot_ids == (witness,)
    assert table.ids() == [4, 5]
    table.assert_tidy()


@pytest.mark.parametrize("gc", ["true", "false"])
@pytest.mark.parametrize(
    "commit",
    [
        lambda table: table.maintain(rewrite_manifests=True),
        lambda table: compact(table.load(), Policy(rewrite_all=True)),
        lambda table: table.maintain(**EVERYTHING),
    ],
    ids=["manifests", "compaction", "expiry"],
)
def test_metadata_file_that_leaves_the_log_is_deleted_if_the_table_asks(make, commit, gc):
    table = make(sql=True, properties=TRIMMED | {"gc.enabled": gc})
    table.append()
    table.append()
    before = {location for location in table.on_disk() if location.endswith(".metadata.json")}
    oldest = table.metadata.metadata_log[0].metadata_file

    with suppress(*[CompactionError] * (gc == "false")):
        commit(table)

    assert before - table.on_disk() == ({oldest} if gc == "true" else set())


def test_old_metadata_files_stay_by_default(make):
    table = make(sql=True, properties={"write.metadata.previous-versions-max": "1"})
    table.append()
    table.append()

    table.maintain(rewrite_manifests=True, **EVERYTHING)

    assert sum(location.endswith(".metadata.json") for location in table.on_disk()) == 5


def test_dry_run_names_the_metadata_file_that_would_leave_the_log(make):
    table = make(sql=True, properties=TRIMMED)
    table.overwrite(3)

    dry = table.maintain(dry_run=True, **EVERYTHING)

    assert dry.expiry == table.maintain(**EVERYTHING).expiry
    assert any(location.endswith(".metadata.json") for location in dry.expiry.files)


def test_dry_run_says_that_merging_manifests_lets_more_expire(table):
    table.append()
    table.append()

    with table.removing():
        report = table.maintain(dry_run=True, rewrite_manifests=True, **EVERYTHING)

    assert "may also expire" in report.warnings[0]
