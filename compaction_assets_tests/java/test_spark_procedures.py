"""Each of Spark's maintenance procedures and our equivalent, on twin tables."""

import os
import time
from datetime import UTC, datetime

import pytest
from pyiceberg.catalog import Catalog

from compaction_assets import Policy, compact, maintain
from compaction_assets_tests.java.judge import Judge, assert_same_rows
from compaction_assets_tests.java.scenarios import (
    EVERY_TYPE,
    MERGE_ON_READ,
    SparkTable,
    every_type,
    odd_partition_types,
    partition_evolution,
)
from compaction_assets_tests.java.writer import upsert
from compaction_assets_tests.kit.lake import local

pytestmark = pytest.mark.java


class Twins:
    """Two names for one history. Spark works on the first, and we on the second."""

    def __init__(self, java: Judge, catalog: Catalog, table: SparkTable) -> None:
        self.java, self._catalog = java, catalog
        self.theirs, self.ours = table.name, f"{table.name}_twin"
        catalog.register_table(self.ours, catalog.load_table(table.name).metadata_location)

    @property
    def table(self):
        return self._catalog.load_table(self.ours)

    def call(self, procedure: str, *arguments: str) -> list:
        named = ", ".join([f"table => '{self.theirs}'", *arguments])
        return self.java.sql(f"CALL system.{procedure}({named})")

    def assert_alike(self, query: str = "SELECT * FROM {}") -> None:
        theirs, ours = (self.java.rows(f"({query.format(n)})") for n in (self.theirs, self.ours))
        assert theirs
        assert_same_rows(ours, theirs, query)

    @property
    def original(self):
        return self._catalog.load_table(self.theirs)

    def drop_twin(self) -> None:
        self._catalog.drop_table(self.ours)

    def erasing(self, step) -> set:
        """The files that a step erases. They are put back, since the twins share them."""
        paths = local(self.original.location()).rglob("[!.]*.*")
        before = {path: path.read_bytes() for path in paths if path.is_file()}
        step()
        erased = {path for path in before if not path.exists()}
        for path in erased:
            path.write_bytes(before[path])
        return erased

    def metadata(self) -> list:
        return [self._catalog.load_table(name).metadata for name in (self.theirs, self.ours)]


@pytest.fixture
def twins(java: Judge, shared_catalog: Catalog, table: SparkTable):
    return lambda: Twins(java, shared_catalog, table)


LAYOUT = "SELECT spec_id, partition, file_format, record_count FROM {}.data_files"


@pytest.mark.parametrize("version", [1, 3])
def test_rewrite_data_files_into_the_current_spec(table, twins, version):
    partition_evolution(table, version)
    both = twins()

    both.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    compact(both.table, Policy(repartition=True, rewrite_all=True))

    both.assert_alike("SELECT *, _row_id FROM {}" if version == 3 else "SELECT * FROM {}")
    both.assert_alike(
        "SELECT spec_id, partition, sum(record_count) FROM {}.data_files GROUP BY 1, 2"
    )


def test_partition_values_of_every_type_are_javas(table, twins):
    odd_partition_types(table)
    table.alter("ADD PARTITION FIELD bucket(7, price)", "ADD PARTITION FIELD truncate(1, bytes)")
    both = twins()

    both.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    compact(both.table, Policy(repartition=True))

    both.assert_alike(LAYOUT)


def test_rewrite_data_files_with_a_filter_and_a_zorder(table, twins):
    table.create("day date, n int", "day")
    for _ in range(3):
        table.insert("date '2026-01-01' + int(id % 2)", "int(id % 7)")
    both, where = twins(), "day >= DATE '2026-01-02'"

    both.call(
        "rewrite_data_files",
        "strategy => 'sort', sort_order => 'zorder(id, n)'",
        f'where => "{where}"',
    )
    compact(both.table, Policy(strategy="sort", sort_by="zorder(id, n)", where=where))

    both.assert_alike()
    both.assert_alike(LAYOUT)


@pytest.mark.parametrize("format", ["orc", "avro"])
def test_rewrite_data_files_from_another_format(java, table, twins, format):
    kinds = ", ".join(f"{name} {kind}" for name, (kind, _) in EVERY_TYPE.items())
    table.create(kinds)
    table.alter(MERGE_ON_READ, f"SET TBLPROPERTIES ('write.format.default' = '{format}')")
    table.insert(*(value for _, value in EVERY_TYPE.values()))
    java.sql(f"DELETE FROM {table.name} WHERE id IN (1, 40)")
    table.alter(
        "SET TBLPROPERTIES ('write.format.default' = 'parquet')", "RENAME COLUMN big TO huger"
    )
    both = twins()

    both.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    compact(both.table, Policy(convert_formats=True))

    both.assert_alike()
    both.assert_alike("SELECT file_format, record_count FROM {}.data_files")
    assert not java.delete_files(both.ours)


def test_rewrite_position_delete_files_and_manifests(java, table, twins):
    table.create("word string")
    table.alter(MERGE_ON_READ, "SET TBLPROPERTIES ('write.delete.granularity' = 'partition')")
    table.insert("'first'")
    for id_ in range(20):
        java.sql(f"DELETE FROM {table.name} WHERE id = {id_}")
    both = twins()

    both.call("rewrite_position_delete_files")
    both.call("rewrite_manifests")
    compact(both.table, Policy(delete_ratio_threshold=1))
    maintain(both.table, rewrite_manifests=True)

    both.assert_alike()
    both.assert_alike("SELECT content, record_count FROM {}.files")
    both.assert_alike("SELECT content, count(*) FROM {}.manifests GROUP BY 1")


def test_expire_snapshots(table, twins):
    table.create("word string, gone int", "word")
    table.insert("'old'", "1")
    table.alter("DROP COLUMN gone", "DROP PARTITION FIELD word")
    table.java.sql(f"INSERT OVERWRITE {table.name} {table.select(repr('new'))}")
    for _ in range(4):
        table.insert("'new'")
    both = twins()
    ids = [snapshot.snapshot_id for snapshot in both.table.snapshots()]
    time.sleep(0.01)
    now = f"TIMESTAMP '{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}'"
    steps = [
        ([f"snapshot_ids => array({ids[1]}L)"], {"expire_snapshot_ids": ids[1]}),
        (
            [f"older_than => {now}", "retain_last => 3", "clean_expired_metadata => true"],
            {"expire_older_than": now, "retain_last": 3, "clean_expired_metadata": True},
        ),
    ]

    for arguments, options in steps:
        erased = both.erasing(lambda given=arguments: both.call("expire_snapshots", *given))
        assert both.erasing(lambda given=options: maintain(both.table, **given)) == erased
        both.assert_alike("SELECT snapshot_id FROM {}.snapshots")

    theirs, ours = both.metadata()
    assert (ours.schemas, ours.partition_specs) == (theirs.schemas, theirs.partition_specs)
    assert (len(ours.snapshots), len(ours.schemas), len(ours.partition_specs)) == (3, 1, 1)
    both.assert_alike()


def test_remove_orphan_files(table, twins):
    table.create("word string")
    table.insert("'first'")
    both = twins()
    stray = local(both.table.location()) / "data" / "stray.parquet"
    stray.write_bytes(b"PAR1")
    os.utime(stray, (0, 0))
    both.drop_twin()
    age = "TIMESTAMP '2020-01-01 00:00:00'"

    theirs = both.erasing(lambda: both.call("remove_orphan_files", f"older_than => {age}"))
    # We go by the time that the file came to lie there, which cannot be set back.
    now = {"orphans_older_than": "0s", "allow_recent_orphans": True}
    ours = both.erasing(lambda: maintain(both.original, **now))

    assert ours == theirs == {stray}


def sketches_of(java: Judge, name: str) -> dict:
    """As Java's Puffin reader and DataSketches find them, by field id."""
    iceberg, table = java.spark._jvm.org.apache.iceberg, java.table(name)
    shaded, head = iceberg.shaded.org.apache.datasketches, table.currentSnapshot().snapshotId()
    [file] = [file for file in table.statisticsFiles() if file.snapshotId() == head]
    reader = iceberg.puffin.Puffin.read(table.io().newInputFile(file.path()))
    reader = reader.withFileSize(file.fileSizeInBytes())
    reader = reader.withFooterSize(file.fileFooterSizeInBytes()).build()
    found = {}
    for blob in reader.fileMetadata().blobs():
        pair = reader.readAll([blob]).iterator().next()
        data = iceberg.util.ByteBuffers.toByteArray(pair.second())
        found[blob.inputFields()[0]] = shaded.theta.Sketches.wrapSketch(
            shaded.memory.Memory.wrap(data)
        )
    return found


def test_compute_table_stats_gives_sketches_that_java_merges_with_its_own(java, table, twins):
    every_type(table, 2)
    table.alter("DROP COLUMN `odd name.1`")
    table.java.sql(f"INSERT INTO {table.name} SELECT * FROM {table.name}")
    both = twins()

    both.call("compute_table_stats")
    maintain(both.table, compute_stats=True)

    theirs, ours = (sketches_of(java, name) for name in (both.theirs, both.ours))
    assert ours.keys() == theirs.keys()
    for field_id, sketch in theirs.items():
        operations = (
            java.spark._jvm.org.apache.iceberg.shaded.org.apache.datasketches.theta.SetOperation
        )
        union = operations.builder().buildUnion().union(sketch, ours[field_id])
        assert union.getEstimate() == sketch.getEstimate() == ours[field_id].getEstimate(), field_id


def test_sparks_planner_uses_counts_that_we_built_on_its_own(java, shared_catalog, table):
    def insert() -> None:
        query = table.select("'w' || id % 30000", "int(id % 50)", rows=100_000)
        java.sql(f"INSERT INTO {table.name} {query}")

    table.create("word string, n int")
    insert()
    java.sql(f"CALL system.compute_table_stats(table => '{table.name}')")
    insert()

    assert maintain(shared_catalog.load_table(table.name), compute_stats=True).stats.is_incremental
    compact(shared_catalog.load_table(table.name), Policy(rewrite_all=True))
    maintain(shared_catalog.load_table(table.name), expire_older_than="0s")

    java.spark.conf.set("spark.sql.cbo.enabled", "true")
    try:
        planned = java.spark.table(table.name)._jdf.queryExecution().optimizedPlan()
        columns = planned.stats().attributeStats()
        found = [columns.apply(planned.output().apply(n)).distinctCount().get() for n in range(3)]
    finally:
        java.spark.conf.unset("spark.sql.cbo.enabled")
    assert [int(str(count)) for count in found] == pytest.approx([200_000, 30_000, 50], rel=0.05)


@pytest.mark.parametrize("version", [2, 3])
def test_compute_partition_stats(java, table, twins, version):
    def read_by_java(name: str) -> list[str]:
        iceberg, loaded = java.spark._jvm.org.apache.iceberg, java.table(name)
        schema = iceberg.PartitionStatsHandler.schema(
            iceberg.Partitioning.partitionType(loaded), version
        )
        [file] = loaded.partitionStatisticsFiles()
        rows = iceberg.PartitionStatsHandler.readPartitionStatsFile(
            schema, loaded.io().newInputFile(file.path())
        )
        lists = iceberg.relocated.com.google.common.collect.Lists
        kind = java.spark._jvm.java.lang.Class.forName("java.lang.Object")
        return [
            [str(row.partition()), *(row.get(at, kind) for at in range(1, schema.columns().size()))]
            for row in lists.newArrayList(rows)
        ]

    table.create("word string, price decimal(9, 2)", "word", version)
    table.alter(MERGE_ON_READ)
    table.insert("if(id % 3 = 0, NULL, 'w' || id % 2)", "id % 2")
    table.alter("ADD PARTITION FIELD price")
    table.insert("'w0'", "id % 2")
    java.sql(f"DELETE FROM {table.name} WHERE id IN (1, 50)")
    upsert(java, table.name, key=["id"], deleted=[{"id": 2, "word": "w0", "price": "0.00"}])
    both = twins()

    both.call("compute_partition_stats")
    maintain(both.table, compute_partition_stats=True)

    assert read_by_java(both.ours) == read_by_java(both.theirs)
    assert len(read_by_java(both.ours)) == 5
