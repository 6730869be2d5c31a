"""A table with a past, and what Spark's procedures would remove from it."""

import os
import shutil
import time
from pathlib import Path

from compaction_assets_tests.java.judge import LINEAGE, Judge, Rows
from compaction_assets_tests.java.scenarios import MERGE_ON_READ, SparkTable
from compaction_assets_tests.java.writer import upsert

LASTING_REFS, LAPSED_REFS = {"main", "audit", "release"}, {"abandoned", "lapsed"}


def write_history(table: SparkTable, version: int) -> None:
    """Every kind of file is both among those to expire and among those that a ref keeps."""
    java, name = table.java, table.name
    table.create("part bigint", "part", version)
    table.alter(
        "SET TBLPROPERTIES ('history.expire.max-snapshot-age-ms' = '1', "
        "'write.metadata.previous-versions-max' = '5')",
        *([MERGE_ON_READ] if version > 1 else []),
    )

    def head() -> int:
        return java.table(name).currentSnapshot().snapshotId()

    def refs():
        return java.table(name).manageSnapshots()

    table.insert("id % 2")
    write_statistics(java, name)
    refs().createTag("lapsed", head()).setMaxRefAgeMs("lapsed", 1).commit()
    refs().createBranch("abandoned", head()).setMaxRefAgeMs("abandoned", 1).commit()
    table.insert("id % 2", branch="abandoned")
    # On v3, the second leaves a Puffin file with one deletion vector replaced and one live.
    java.sql(f"DELETE FROM {name} WHERE id IN (2, 26, 3)")
    java.sql(f"DELETE FROM {name} WHERE id = 4")
    refs().createTag("release", head()).createBranch("audit", head()).commit()
    refs().setMinSnapshotsToKeep("audit", 2).commit()
    for part in (7, 8, 9):
        java.sql(f"INSERT OVERWRITE {name}.branch_audit {table.select(str(part))}")
    table.insert("id % 2")
    if version > 1:
        upsert(java, name, [{"id": 7, "part": 1}], key=["id"])
    java.sql(f"DELETE FROM {name} WHERE id = 6")
    java.sql(f"INSERT OVERWRITE {name} SELECT * FROM {name}")
    before_mistake = head()
    table.insert("0")
    refs().rollbackTo(before_mistake).commit()
    table.insert("id % 2")
    if version > 1:
        upsert(java, name, [{"id": 9, "part": 1}], key=["id"])
    java.sql(f"DELETE FROM {name} WHERE id = 8")
    write_statistics(java, name)


def write_statistics(java: Judge, name: str) -> None:
    actions = java.spark._jvm.org.apache.iceberg.spark.actions.SparkActions.get()
    actions.computeTableStats(java.table(name)).execute()
    actions.computePartitionStats(java.table(name)).execute()


def rows_by_ref(java: Judge, name: str) -> dict[str, Rows]:
    """With their row ids on v3."""
    columns = ", ".join(["*", *(LINEAGE if java.has_lineage(name) else ())])
    return {
        ref: java.rows(f"(SELECT {columns} FROM {name} VERSION AS OF '{ref}')")
        for ref in java.table(name).refs()
    }


def files_under(folder: str) -> set[str]:
    """Without the checksum that Hadoop hides beside each file on a local disk."""
    found = Path(folder).rglob("*")
    return {str(path) for path in found if path.is_file() and path.suffix != ".crc"}


def make_old(paths: set[str]) -> None:
    for path in paths:
        os.utime(path, (time.time() - 10 * 86_400,) * 2)


def removed_by_spark(table: SparkTable, procedure: str, *arguments: str) -> set[str]:
    """Run it on a second registration of the table, then put the folder back."""
    java, twin, saved = table.java, "db.twin", table.scratch / "saved"
    metadata = java.table(table.name).operations().current()
    folder = metadata.location()
    before = files_under(folder)
    shutil.copytree(folder, saved)
    java.sql(f"CALL system.register_table('{twin}', '{metadata.metadataFileLocation()}')")
    try:
        java.sql(f"CALL system.{procedure}({', '.join([f'table => {twin!r}', *arguments])})")
        return before - files_under(folder)
    finally:
        java.sql(f"DROP TABLE {twin}")
        shutil.rmtree(folder)
        saved.rename(folder)
