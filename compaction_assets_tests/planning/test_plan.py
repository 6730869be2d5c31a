import random

import pytest
from pyiceberg.manifest import FileFormat

from compaction_assets import InvalidPolicyError, Policy, compact, plan
from compaction_assets_tests.kit.faults import FaultyFileIO


def reasons(table, **options):
    return {part.key: part.reason for part in plan(table, Policy(**options)).partitions}


def noisy_rows(seed, count):
    generator = random.Random(seed)
    return {
        "id": range(seed * count, (seed + 1) * count),
        "city": [generator.randbytes(16).hex() for _ in range(count)],
    }


def test_planning_opens_no_data_file_and_writes_nothing(lake):
    table = lake.fragmented(["Oslo", "Lima"])
    io = FaultyFileIO.on(table)

    with lake.unchanged(table):
        planned = plan(table)

    assert [len(group.locations) for group in planned.groups] == [5, 5]
    assert io.opens
    assert not [location for location in io.opens if location.endswith(".parquet")]


def test_every_skipped_partition_has_a_reason(lake):
    table = lake.fragmented(["Oslo"])
    lake.append_events(table, ["Lima"], files=2)
    other = [lake.write(table, [{"id": n, "city": "Pune"}]).file_path for n in range(5)]
    lake.commit(table, [lake.describe(table, at, 1, ("Pune",), FileFormat.ORC) for at in other])

    assert reasons(table) == {
        "city=Lima": "only 2 small files; min_input_files is 5",
        "city=Oslo": "5 files too small",
        "city=Pune": "ORC files are left alone",
    }


def test_where_selects_partitions_and_never_drops_a_row(lake):
    table = lake.fragmented(["Oslo", "Lima"])
    before = lake.ids(table)

    report = compact(table, Policy(where="city = 'Lima' AND id > 20"))

    assert [part.key for part in report.partitions if part.work.groups] == ["city=Lima"]
    assert lake.ids(table) == before


@pytest.mark.parametrize("where", ["town = 'Oslo'", "city ="])
def test_a_bad_filter_is_quoted_back(lake, where):
    with pytest.raises(InvalidPolicyError, match=where):
        plan(lake.fragmented(["Oslo"]), Policy(where=where))


def test_quiet_period_leaves_a_hot_partition_alone(lake):
    table = lake.fragmented(["Oslo"])

    assert reasons(table, quiet_period="1h") == {"city=Oslo": "written to within quiet_period"}
    assert plan(table, Policy(quiet_period="1ms")).groups


def test_an_empty_table_has_nothing_to_do(lake):
    table = lake.create()

    with lake.unchanged(table):
        assert compact(table).snapshot_id is None


@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
def test_outputs_land_near_the_target_however_the_inputs_were_compressed(lake, codec):
    table = lake.create(properties={"write.parquet.compression-codec": "zstd"})
    lake.append(table, [noisy_rows(n, 1_000) for n in range(40)], compression=codec)

    compact(table, Policy(target_file_size=200_000))

    *full, last = [file.file_size_in_bytes for file in lake.files(table)]
    assert len(full) >= 2
    assert all(180_000 < size < 225_000 for size in full), full
    assert last < 225_000
    assert [row["id"] for row in lake.rows(table)] == list(range(40_000))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_file_size": 30_000},
        {"target_file_size": 3_000},
        {"max_group_size": 40_000, "min_input_files": 2},
        {"target_file_size": 50_000, "max_group_size": 45_000, "min_input_files": 1},
    ],
)
def test_the_second_run_is_idle(lake, options):
    table = lake.create()
    lake.append(table, [noisy_rows(n, 200) for n in range(17)])
    assert compact(table, Policy(**options)).snapshot_id

    with lake.unchanged(table):
        assert compact(table, Policy(**options)).snapshot_id is None
