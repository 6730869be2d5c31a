"""Distinct counts and partition statistics are right, and cost only what has changed."""

import random
import struct
import uuid
from decimal import Decimal

import datasketches
import mmh3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.types import LongType, NestedField
from pyiceberg.utils.decimal import decimal_to_bytes

from compaction_assets import maintain
from compaction_assets.iceberg.statistics import sketches
from compaction_assets.iceberg.statistics.hashing import hashes_of
from compaction_assets_tests.iceberg.deletes.tables import KEY, MergeOnRead
from compaction_assets_tests.kit.lake import local

RANDOM = random.Random(0)
EDGES = [sign * 2**power + step for power in range(120) for sign in (1, -1) for step in (-1, 0)]
COLUMNS = [
    (pa.bool_(), [True, False], lambda value: bytes([value])),
    (pa.int32(), [-1, 0, 2**31 - 1], struct.Struct("<i").pack),
    (pa.timestamp("us"), [-1, 0, 2**62], struct.Struct("<q").pack),
    (pa.float32(), [0.0, -0.0, 1.5], struct.Struct("<f").pack),
    (pa.large_binary(), [RANDOM.randbytes(size) for size in range(300)], bytes),
    (pa.large_string(), ["", "naïve 😀"], str.encode),
    (pa.uuid(), [uuid.UUID(int=5).bytes], bytes),
    (pa.binary(3), [b"abc", b"\0\0\0"], bytes),
    (pa.decimal128(38, 0), list(map(Decimal, EDGES)), decimal_to_bytes),
    (pa.decimal128(18, 0), [Decimal(n) for n in EDGES if abs(n) < 10**18], decimal_to_bytes),
]


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def table(tmp_path, request):
    return MergeOnRead(tmp_path, request.param)


def stats(table, **options):
    return maintain(table.load(), compute_stats=True, **options).stats


def attached(table) -> dict[int, int]:
    """The head's counts by field id, as a planner finds them."""
    head = table.rival.head.snapshot_id
    [file] = [file for file in table.catalog.metadata.statistics if file.snapshot_id == head]
    assert local(file.statistics_path).stat().st_size == file.file_size_in_bytes
    return {blob.fields[0]: int(blob.properties["ndv"]) for blob in file.blob_metadata}


@pytest.mark.parametrize(("kind", "values", "encode"), COLUMNS, ids=[str(c[0]) for c in COLUMNS])
def test_hashes_are_those_of_the_bytes_that_bounds_have(kind, values, encode):
    column = pa.array([values[0], None, *values], getattr(kind, "storage_type", kind)).cast(kind)
    stored = filter(None, map(encode, values))

    expected = [mmh3.hash64(data, 9001, signed=False)[0] >> 1 for data in stored]

    assert sorted(hashes_of(column[1:])) == sorted(expected)
    assert sorted(hashes_of(column[2:])) == sorted(expected)


def test_a_sketch_merges_with_the_librarys_own_without_counting_twice():
    ours, theirs = sketches.ColumnSketch(), datasketches.update_theta_sketch(13)
    for start in range(0, 100_000, 10_000):
        ours.add(pa.arange(start, start + 10_000))
    for number in range(100_000):
        theirs.update(number)

    both = sketches.merged([ours.serialized(), theirs.compact().serialize()])

    assert sketches.estimate(both) == sketches.estimate(ours.serialized())
    assert sketches.estimate(both) == pytest.approx(100_000, rel=0.05)


def test_only_appended_files_are_read_until_a_row_is_deleted(table):
    table.append(files=3, rows=10)
    assert stats(table, dry_run=True).files_read == 3
    assert not table.catalog.metadata.statistics
    assert stats(table).distinct_values == {"id": 30, "city": 1, "key": 30}
    assert stats(table).was_current

    table.append(city="Rome")
    table.compact()
    added = stats(table)

    assert (added.files_read, added.is_incremental, attached(table)) == (
        1,
        True,
        {1: 34, 2: 2, 3: 34},
    )

    table.delete(0)
    table.upsert(1)

    assert (stats(table).is_incremental, attached(table)) == (False, {1: 32, 2: 2, 3: 32})


def test_a_widened_column_is_counted_anew(table):
    table.append(files=2)
    stats(table)
    table.set_columns(NestedField(KEY, "key", LongType()))
    table.compact()
    assert attached(table).keys() == {1, 2}
    table.append_rows({KEY: 0})

    assert stats(table).distinct_values == {"id": 9, "city": 1, "key": 8}


def test_statistics_outlive_compaction_and_expiry_but_not_deduplication(table):
    table.append(files=2)
    location = stats(table).location
    table.compact()

    maintain(table.load(), rewrite_manifests=True, expire_older_than="0s")

    assert attached(table) == {1: 8, 2: 1, 3: 8}
    assert len(table.catalog.metadata.snapshots) == 1

    table.prepare(deduplicate_by="city", latest_by="id").commit()
    maintain(table.load(), expire_older_than="0s")

    assert not table.catalog.metadata.statistics
    assert not local(location).exists()


def test_a_damaged_file_is_named_and_replaced(table):
    table.append()
    local(stats(table).location).write_bytes(b"PFA1")

    report = maintain(table.load(), compute_stats=True)

    assert "cannot be read" in report.warnings[0]
    assert attached(table)[1] == 4


def test_partition_counts_follow_every_change_from_its_manifests_alone(table):
    def counted():
        found = maintain(table.load(), compute_partition_stats=True).partition_stats
        names = "data_record_count", "data_file_count", "position_delete_record_count"
        rows = pq.read_table(local(found.location)).to_pylist()
        return found, [
            (r["partition"]["city"], *map(r.get, names), r["equality_delete_file_count"])
            for r in rows
        ]

    for city in ("Rome", "Oslo", None):
        table.append(files=2, city=city)
    assert counted()[1] == [(None, 8, 2, 0, 0), ("Oslo", 8, 2, 0, 0), ("Rome", 8, 2, 0, 0)]
    assert counted()[0].was_current

    table.delete(0, 1)
    table.upsert(8)
    table.rival.delete(lambda row: row[1] >= 16)
    found, rows = counted()

    assert rows == [("Oslo", 8, 2, 0, 1), ("Rome", 8, 2, 2, 0)]
    assert (found.is_incremental, found.files_read) == (True, 3)


def test_a_table_with_no_partitions_or_no_rows_is_no_error(lake):
    table = lake.create()
    assert maintain(table, compute_stats=True, compute_partition_stats=True).stats.was_current
    lake.append_events(table)

    report = maintain(table, compute_stats=True, compute_partition_stats=True)

    assert "has no partitions" in report.warnings[0]
    assert len(lake.load(table).metadata.statistics) == 1
