"""A folder must look plain before its files are deleted."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import Policy, compact

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"
PLAIN = Policy(assume_plain=True)


def write(archive, name, /, **columns):
    pq.write_table(pa.table(columns), archive.path / name)


def put(archive, name, text="x"):
    (archive.path / name).parent.mkdir(parents=True, exist_ok=True)
    (archive.path / name).write_text(text)


def with_field_ids(archive, *names):
    schema = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    for name in names:
        pq.write_table(pa.table({"id": [1]}, schema), archive.path / name)


def assert_refused(archive, seen, inside="."):
    before = archive.state()

    (part,) = compact(archive.path / inside).partitions

    assert part.refused
    assert seen in part.skipped
    assert "assume_plain" in part.skipped
    assert archive.state() == before


def assert_merged_and_settled(archive, policy=None):
    assert compact(archive.path, policy).files_after == 1
    before = archive.state()
    assert not compact(archive.path).warnings
    assert archive.state() == before


@pytest.mark.parametrize(
    ("name", "seen"),
    [
        (f"part-00000-{UUID}_0000{{}}.c000.snappy.parquet", "bucket"),
        ("00000{}_0.parquet", "bucket"),
        ("00000{}_0_copy_1.parquet", "bucket"),
        ("txn_1{}.parquet", "transaction"),
        ("part-0-tid-176722560000000{}-1.parquet", "transaction"),
        ("latest/test-0000{}-of-00002.parquet", "split 'test'"),
        ("20260501_abcde_bucket-0000{}.parquet", "bucket"),
        ("bucket-0/{}.parquet", "bucket"),
        ("delta_0000001_0000001_0000/{}.parquet", "transaction"),
        (f"part-0000{{}}-tid-11-{UUID}-1-c000.snappy.parquet", "transaction"),
        (f"{UUID}-{{}}_0-21-24_20260501120000000.parquet", "transaction"),
        ("ducklake-{}.parquet", "DuckLake"),
        ("test-0000{}-of-00002.parquet", "split 'test'"),
    ],
)
def test_names_that_a_table_depends_on_are_kept_unless_assumed_plain(archive, name, seen):
    archive.add(name.format(0), name.format(1))

    assert_refused(archive, seen)
    assert_merged_and_settled(archive, PLAIN)


@pytest.mark.parametrize(
    "name",
    [
        f"part-0000{{}}-{UUID}-c000.snappy.parquet",
        f"day=1/part-0000{{}}-{UUID}.c000.snappy.parquet",
        "part.{}.parquet",
        "data_{}.parquet",
        "0000000{}.parquet",
        f"{UUID.replace('-', '')}-{{}}.parquet",
        "202605_{}.parquet",
        "events_0000{}.parquet",
        "bucket=3/{}.parquet",
        "test_{}.parquet",
        "events_2026-01-01_2026010112000{}.parquet",
        "txn_2026011{}.parquet",
        "txn_176722560{}.parquet",
        "card_txn_2026-01-1{}.parquet",
        "my-bucket-2026-01-1{}.parquet",
        "output-2026-01-01T0{}-00000-of-00001.parquet",
        "output-2026-01-01T0{0}:00:00.000Z-00000-of-0001{0}.parquet",
        "output-0000{}-of-00002.parquet",
        "train-0000{}-of-00002.parquet",
        "test/test-0000{}-of-00002.parquet",
    ],
)
def test_ordinary_names_need_no_option(archive, name):
    archive.add(name.format(0), name.format(1))

    assert_merged_and_settled(archive)


@pytest.mark.parametrize(
    "names",
    [
        ("train-00000-of-00004.parquet", "test-00000-of-00002.parquet"),
        ("en-00000-of-00001-9a1f.parquet", "fr-00000-of-00001-77c2.parquet"),
        ("train.parquet", "validation.parquet"),
        ("Train.parquet", "Test.parquet"),
        ("data.parquet", "test.parquet"),
        ("train-00000-of-00001.parquet", "holdout.parquet"),
        ("train-00000-of-00002.parquet", "train-00000-of-00004.parquet"),
        ("a-2026-01-01T00-00000-of-00001.parquet", "b-2026-01-01T01-00000-of-00001.parquet"),
        ("a-2026-01-01T00-00000-of-00001.parquet", "a-2026-01-01T00-00000-of-00002.parquet"),
    ],
)
def test_named_sets_are_not_mixed(archive, names):
    archive.add(*names)

    assert_refused(archive, "different sets")


def test_pattern_keeps_splits_apart(archive):
    names = "{0}-00000-of-00002.parquet {0}-00001-of-00002.parquet"
    ids = {f"{s}.parquet": archive.add(*names.format(s).split()) for s in ("train", "test")}

    compact(archive.path, Policy(name_pattern="(train|test)-.*"))

    assert {name: archive.ids_in(name) for name in archive.names()} == ids


@pytest.mark.parametrize("inside", [".", "data", "data/day=1"])
@pytest.mark.parametrize(
    ("sign", "text", "seen"),
    [
        ("data/day=1/_started_11", "", "_started_11"),
        ("data/day=1/_committed_11", "{}", "_committed_11"),
        ("_started_11", "", "_started_11"),
        ("_commits/0.json", "{}", "_commits"),
        ("_versions/0.json", "{}", "_versions"),
        ("_snapshots/0.json", "{}", "_snapshots"),
        ("_foo_log/0.json", "{}", "_foo_log"),
        ("manifests/current.json", "{}", "manifests"),
        ("manifests/0001.json", "{}", "manifests"),
        ("metadata/snap-1.avro", "x", "manifests"),
        ("_symlink_format_manifest/day=1/manifest", "x", "manifests"),
        ("manifest.json", '["in-000.parquet"]', "manifest.json"),
        ("README.md", "---\nconfigs:\n- data_files: data/*/in-*\n---", "README.md"),
    ],
)
def test_markers_and_manifests_are_seen_from_any_level(archive, sign, text, seen, inside):
    archive.add_many(2, "data/day=1")
    put(archive, sign, text)

    assert_refused(archive, seen, inside)


@pytest.mark.parametrize("inside", [".", "t"])
@pytest.mark.parametrize(
    ("sign", "text"),
    [
        ("t_manifest.json", "t/in-000.parquet"),
        ("manifests/current.json", "t/in-000.parquet"),
        ("manifests/0001.json", "{}"),
        ("manifests/current.avro", "Obj\0"),
        ("_commits/head", "x"),
    ],
)
def test_lists_beside_a_table_are_evidence(archive, sign, text, inside):
    archive.add_many(2, "t")
    put(archive, sign, text)

    assert_refused(archive, sign.partition("/")[0], inside)


@pytest.mark.parametrize("inside", [".", "events"])
@pytest.mark.parametrize("name", ["manifests/deploy.json", "_audit_log/x.txt"])
def test_unrelated_texts_beside_a_table_are_no_evidence(archive, name, inside):
    archive.add_many(2, "events")
    put(archive, name)

    assert compact(archive.path / inside).files_after == 1


def test_ordinary_neighbours_are_no_evidence(archive):
    archive.add_many(2, "data")
    for name in ("data/_SUCCESS", "README.md", "manifest.json", "manifests/a.yaml", "metadata/a"):
        put(archive, name)

    assert_merged_and_settled(archive)


def test_field_ids_are_evidence_except_in_our_own_outputs(archive):
    with_field_ids(archive, "a.parquet", "b.parquet")

    assert_refused(archive, "field ids")
    assert_merged_and_settled(archive, PLAIN)
    archive.add_many(1)
    assert_merged_and_settled(archive)


def test_group_with_nothing_to_merge_is_not_refused(archive):
    with_field_ids(archive, "a.parquet", "b.parquet")

    before = archive.state()

    report = compact(archive.path, Policy(max_group_size=500))

    (warning,) = report.warnings
    assert warning.startswith("The target file size is only 500 bytes")
    assert not any(part.refused for part in report.partitions)
    assert archive.state() == before


def test_tables_with_no_column_in_common_are_not_merged(archive):
    write(archive, "customers.parquet", name=["a"], __index_level_0__=[1])
    write(archive, "orders.parquet", total=[1], __index_level_0__=[1])

    assert_refused(archive, "customers.parquet and orders.parquet have no column in common")
    assert_merged_and_settled(archive, PLAIN)


def test_unrelated_table_is_not_merged_into_an_output(archive):
    archive.add_many(2)
    compact(archive.path)
    write(archive, "orders.parquet", total=[1])

    assert_refused(archive, "no column in common")


def test_schema_that_drifts_is_still_united(archive):
    for number, columns in enumerate(["ab", "cd", "bc"]):
        write(archive, f"{number}.parquet", **{column: [1] for column in columns})

    assert_merged_and_settled(archive)


@pytest.mark.parametrize("other", ["users.parquet", "users_pt001.parquet"])
def test_file_that_only_has_a_groups_name_is_left_alone(archive, other):
    daily, own = archive.add("users_20260501.parquet", "users_20260502.parquet"), archive.add(other)

    for _ in range(2):
        compact(archive.path, Policy(name_pattern=r"(.+)_\d{8}\.parquet"))

    assert archive.ids_in(other) == own
    assert sorted(map(archive.ids_in, archive.names())) == [daily, own]
