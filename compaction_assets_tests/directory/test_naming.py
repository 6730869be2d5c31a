import glob
import re
from pathlib import Path

import polars as pl
import pytest

from compaction_assets import Policy, compact, plan
from compaction_assets_tests.directory.archive import MONTH_AND_TABLE, Archive

BY_MONTH = Policy(name_pattern=MONTH_AND_TABLE, max_group_size="100KB")


def days(month, table, count=2, first=1):
    return [f"{month}{day:02}_1200_{table}.parquet" for day in range(first, first + count)]


def test_each_folder_is_a_group_of_its_own(archive):
    outputs = {
        ".": "events.parquet",
        "year=2026/month=5": "year=2026/month=5/month_5.parquet",
        "year=2027/month=5": "year=2027/month=5/month_5.parquet",
        "year=2027": "year=2027/year_2027.parquet",
        "_day=1": "_day=1/day_1.parquet",
        "city=São Paulo": "city=São Paulo/city_São_Paulo.parquet",
        "a%2Fb #1?[*]": "a%2Fb #1?[*]/a_2Fb__1____.parquet",
    }
    ids = {output: archive.add_many(2, folder) for folder, output in outputs.items()}

    compact(archive.path)

    assert {name: archive.ids_in(name) for name in archive.names()} == ids


def test_pattern_ties_files_by_month_and_table(archive):
    groups = [("202605", "query"), ("202605", "query_snapshots"), ("202606", "query")]
    ids = {f"{month}_{table}.parquet": archive.add(*days(month, table)) for month, table in groups}
    ids["other.parquet"] = archive.add("other.parquet")

    compact(archive.path, BY_MONTH)

    assert {name: archive.ids_in(name) for name in archive.names()} == ids


def test_pattern_never_ties_files_of_two_folders(archive):
    archive.add(*(f"{folder}/{name}" for folder in "ab" for name in days("202605", "t")))

    report = compact(archive.path, BY_MONTH)

    assert [part.key for part in report.partitions] == ["a/202605_t", "b/202605_t"]
    assert archive.names() == ["a/202605_t.parquet", "b/202605_t.parquet"]


def test_group_goes_from_one_file_to_parts_and_back(archive):
    def names_after(policy):
        compact(archive.path, policy)
        assert archive.ids() == archive.written
        return archive.names()

    archive.add(*days("202605", "t"), kb=20)
    assert names_after(BY_MONTH) == ["202605_t.parquet"]

    archive.add(*days("202605", "t", first=3), kb=20)
    assert names_after(BY_MONTH) == ["202605_t.parquet"]

    archive.add(*days("202605", "t", first=5), kb=20)
    assert names_after(BY_MONTH) == ["202605_t_pt001.parquet", "202605_t_pt002.parquet"]

    assert names_after(Policy(name_pattern=MONTH_AND_TABLE)) == ["202605_t.parquet"]


def test_outputs_of_another_tool_are_known_by_their_names(archive):
    archive.add("202605_t.parquet", "202605_t_pt007.parquet", *days("202605", "t", count=1))

    compact(archive.path, BY_MONTH)

    assert archive.names() == ["202605_t.parquet"]
    assert archive.ids() == archive.written


def test_table_that_is_named_like_a_part_is_not_mixed_in(archive):
    ids = {"t": [], "t_pt001": []}
    for first in (1, 3):
        for table in ids:
            ids[table] += archive.add(*days("202605", table, first=first))
        compact(archive.path, BY_MONTH)

    assert {table: archive.ids_in(f"202605_{table}.parquet") for table in ids} == ids


def test_output_takes_no_name_of_a_file_that_is_not_its_input(archive):
    archive.add_many(2)
    (archive.path / "events.parquet").write_bytes(b"")
    (archive.path / "events_pt001.parquet").mkdir()

    compact(archive.path)

    assert archive.names() == ["events.parquet", "events_pt002.parquet"]
    assert (archive.path / "events.parquet").read_bytes() == b""
    assert archive.ids_in("events_pt002.parquet") == archive.written


def test_forgotten_pattern_does_not_mix_the_tables(archive):
    archive.add(*days("202605", "a"), *days("202605", "b"))
    compact(archive.path, BY_MONTH)

    (part,) = compact(archive.path).partitions

    assert part.refused
    assert "name_pattern" in part.skipped
    assert archive.names() == ["202605_a.parquet", "202605_b.parquet"]


def test_two_groups_that_would_share_a_name_are_refused(archive):
    archive.add("a_b-c-1.parquet", "a-b_c-1.parquet")

    (part,) = compact(archive.path, Policy(name_pattern=r"(.+)-(.+)-\d\.parquet")).partitions

    assert part.refused
    assert archive.names() == ["a-b_c-1.parquet", "a_b-c-1.parquet"]


def test_pattern_that_matches_nothing_is_pointed_out(archive):
    archive.add(*days("202605", "t"))

    (warning,) = plan(archive.path, Policy(name_pattern=r"(\d{6})")).warnings

    assert "20260501_1200_t.parquet" in warning


def test_hidden_and_foreign_files_are_left_alone(archive):
    others = [".a.parquet", "_b.parquet", "_temporary/c.parquet", "_temporary/d.parquet", "e.pq"]
    archive.add(*others)
    ids = archive.add_many(2)

    compact(archive.path)

    assert archive.names() == sorted([*others, "events.parquet"])
    assert archive.ids_in("events.parquet") == ids


@pytest.mark.parametrize("spelling", [".", "../events/", "file://{}", "~/events"])
def test_name_does_not_depend_on_how_the_path_is_spelled(archive, monkeypatch, spelling):
    archive.add_many(2)
    monkeypatch.chdir(archive.path)
    monkeypatch.setenv("HOME", str(archive.path.parent))

    compact(spelling.format(archive.path))

    assert archive.names() == ["events.parquet"]


@pytest.mark.parametrize("name", ["a#b?c", "50% of [it]", "_private", "x" * 255])
def test_awkwardly_named_root_is_compacted(tmp_path, name):
    archive = Archive(tmp_path / name)
    archive.add_many(2)

    compact(archive.path)

    (output,) = archive.names()
    assert not output.startswith((".", "_"))
    assert archive.ids_in(output) == archive.written


def test_glob_in_the_manual_matches_every_form_and_no_other_table(archive):
    manual = (Path(__file__).parents[2] / "docs/guides/compact-a-folder.md").read_text()
    (pattern,) = re.findall(r"read_parquet\('archive/(.*_query.*)'", manual)
    for table in ("query_snapshots", "query_params", "query_pts", "slow_query", "query"):
        ids = archive.add(*days("202605", table))
        ids += archive.add(*days("202606", table, count=4), kb=40)
        ids += archive.add(*days("202607", table, count=1))
    compact(archive.path, BY_MONTH)
    path = f"{archive.path}/{pattern}"

    assert sorted(Path(file).name for file in glob.glob(path)) == [
        "202605_query.parquet",
        "202606_query_pt001.parquet",
        "202606_query_pt002.parquet",
        "20260701_1200_query.parquet",
    ]
    assert archive.ids(pattern) == ids
    assert sorted(pl.read_parquet(path)["id"]) == ids
