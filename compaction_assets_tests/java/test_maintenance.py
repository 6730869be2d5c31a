"""We remove what Spark's procedures remove, less what we protect, and Java reads what is left."""

import re
import shutil
from itertools import product
from pathlib import Path

import pytest

from compaction_assets import CommitConflictError, Policy, maintain, prepare
from compaction_assets_tests.java.histories import (
    LAPSED_REFS,
    LASTING_REFS,
    files_under,
    make_old,
    removed_by_spark,
    rows_by_ref,
    write_history,
    write_statistics,
)
from compaction_assets_tests.java.maintenance import assert_java_can_maintain
from compaction_assets_tests.java.scenarios import SparkTable
from compaction_assets_tests.kit.faults import FaultyCatalog

pytestmark = pytest.mark.java


@pytest.mark.parametrize(("catalog", "version"), [("sql", 1), ("sql", 2), ("sql", 3), ("rest", 3)])
def test_we_remove_what_spark_does_and_java_reads_every_ref(java, table, request, catalog, version):
    tables = request.getfixturevalue("rest" if catalog == "rest" else "shared_catalog")
    name = table.name
    table.name = f"rest.{name}" if catalog == "rest" else name
    write_history(table, version)
    folder = tables.load_table(name).location()
    strays = _leave_strays(folder)
    make_old(stored := files_under(folder))
    rows = rows_by_ref(java, table.name)
    expired = removed_by_spark(table, "expire_snapshots")
    orphans = removed_by_spark(table, "remove_orphan_files")

    planned = maintain(tables.load_table(name), expire=True, remove_orphans=True, dry_run=True)

    assert set(planned.expiry.files) == expired
    assert set(planned.expiry.refs) == LAPSED_REFS
    assert set(planned.orphans.files) == orphans > strays
    assert files_under(folder) == stored
    for kind in (r"\d\.parquet$", r"-m\d\.avro$", "/snap-", r"\.stats$", "/partition-stats-"):
        assert any(re.search(kind, path) for path in expired), kind
    deletes = java.sql(f"SELECT content, file_path FROM {table.name}.all_delete_files")
    fates = {(content, path in expired) for content, path in deletes}
    assert fates == (set(product((1, 2), (True, False))) if version > 1 else set())

    done = maintain(tables.load_table(name), expire=True, remove_orphans=True)
    merged = maintain(tables.load_table(name), rewrite_manifests=True).manifests

    removed = stored - files_under(folder)
    assert removed == {*done.expiry.files, *done.orphans.files}
    # The expiry's commit pushes one more metadata file out of the log.
    [outdated] = removed - expired - orphans
    assert outdated.endswith(".metadata.json")
    assert removed > expired | orphans
    iceberg = java.table(table.name)
    assert len(iceberg.currentSnapshot().allManifests(iceberg.io())) == merged.after < merged.before
    assert rows_by_ref(java, table.name) == {ref: rows[ref] for ref in LASTING_REFS}
    statistics = [*iceberg.statisticsFiles(), *iceberg.partitionStatisticsFiles()]
    # The snapshot that merged the manifests shares its parent's table statistics.
    assert [Path(file.path()).exists() for file in statistics] == [True, True, True]
    earlier = iceberg.snapshot("audit").parentId()
    assert java.sql(f"SELECT max(part) FROM {table.name} VERSION AS OF {earlier}")[0][0] == 8
    assert_java_can_maintain(java, table.name, set(java.data_files(table.name)))


def test_expiry_keeps_more_than_spark_only_to_reach_a_checkpoint(java, table, shared_catalog):
    table.create("part bigint")
    table.insert("0")
    java.sql(f"INSERT OVERWRITE {table.name} {table.select('1')}")
    checkpoint = java.table(table.name).newAppend()
    checkpoint.set("flink.job-id", "job").set("flink.max-committed-checkpoint-id", "7").commit()
    java.sql(f"INSERT OVERWRITE {table.name} {table.select('2')}")
    table.alter("SET TBLPROPERTIES ('history.expire.max-snapshot-age-ms' = '1')")
    ours = shared_catalog.load_table(table.name)

    careful = maintain(ours, expire=True, dry_run=True).expiry
    thorough = maintain(ours, expire=True, keep_checkpoints=False, dry_run=True).expiry

    assert set(thorough.files) == removed_by_spark(table, "expire_snapshots")
    assert set(careful.files) == removed_by_spark(table, "expire_snapshots", "retain_last => 2")
    assert set() < set(careful.files) < set(thorough.files)


def test_orphans_differ_from_sparks_only_by_what_is_protected(java, table, shared_catalog):
    table.create("part bigint", "part")
    table.insert("id % 2")
    folder = shared_catalog.load_table(table.name).location()
    write_statistics(java, table.name)
    iceberg = java.table(table.name)
    [statistics] = {file.path() for file in iceberg.statisticsFiles()}
    iceberg.updateStatistics().removeStatistics(iceberg.currentSnapshot().snapshotId()).commit()
    for suffix, location in (("_inner", f"{folder}/inner"), ("2", f"{folder}2")):
        java.sql(
            f"CREATE TABLE {table.name}{suffix} USING iceberg LOCATION '{location}' AS SELECT 1 id"
        )
    neighbours = files_under(f"{folder}2"), files_under(f"{folder}/inner")
    strays, unstaged = _leave_strays(folder), files_under(f"{folder}/data")
    staged = prepare(shared_catalog.load_table(table.name), Policy(rewrite_all=True))
    outputs = files_under(f"{folder}/data") - unstaged
    make_old((files_under(folder) | neighbours[0]) - files_under(f"{folder}/_compaction"))
    Path(folder, "data", "being-written.parquet").touch()
    rows = java.rows(table.name)
    sparks = removed_by_spark(table, "remove_orphan_files")

    planned = maintain(shared_catalog.load_table(table.name), remove_orphans=True, dry_run=True)
    done = maintain(shared_catalog.load_table(table.name), remove_orphans=True)
    staged.commit()

    assert set(planned.orphans.files) == set(done.orphans.files) == strays
    assert sparks == strays | outputs | {statistics} | neighbours[1]
    assert (files_under(f"{folder}2"), files_under(f"{folder}/inner")) == neighbours
    assert set(java.data_files(table.name)) == outputs
    assert java.rows(table.name) == rows


def test_tag_made_just_before_a_rest_commit_keeps_its_files(java, rest, tmp_path):
    table = SparkTable(java, "rest.db.tagged_late", tmp_path)
    table.create("part bigint")
    table.insert("0")
    first, rows = java.table(table.name).currentSnapshot().snapshotId(), java.rows(table.name)
    java.sql(f"INSERT OVERWRITE {table.name} {table.select('1')}")
    ours = rest.load_table("db.tagged_late")
    stored = files_under(ours.location())
    tagging = java.table(table.name).manageSnapshots().createTag("late", first)
    FaultyCatalog.on(ours, before=lambda _: tagging.commit())

    # The protocol cannot require that no ref is new, so the server drops the tag.
    with pytest.raises(CommitConflictError, match=r"'late'.*No file was erased") as raised:
        maintain(ours, expire_older_than="0s")

    assert files_under(ours.location()) > stored
    [metadata_file] = re.findall(r"\S+\.metadata\.json", str(raised.value))
    java.sql(f"CALL system.register_table('db.rescued', '{metadata_file}')")
    assert java.rows("db.rescued VERSION AS OF 'late'") == rows


def _leave_strays(folder: str) -> set[str]:
    """What a failed write leaves, and a hidden file that is nobody's orphan."""
    Path(folder, "data", "_SUCCESS").touch()
    originals = (next(Path(folder).rglob(f"[!.]*.{kind}")) for kind in ("parquet", "avro"))
    return {str(shutil.copy(path, path.with_name(f"failed-{path.name}"))) for path in originals}
