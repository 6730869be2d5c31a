"""A delete that names a file applies to it, whichever partition its writer filed it under."""

from dataclasses import replace

import pytest

from compaction_assets import Policy, UnsupportedTableError, compact, plan
from compaction_assets_tests.kit.catalogs import NAME
from compaction_assets_tests.kit.rival import Rival


def misfile(table, *, of: str, under: str) -> None:
    """Delete the first row of a city's file, and file that under another city."""
    [file] = [file for file in table.data_files() if file.partition == (of,)]
    moved = replace(file, data_file=file.data_file | {"partition": {"city": under}})
    table.rival.commit("delete", table.rival.position_deletes([(moved, {0})], file_scoped=True))


@pytest.mark.parametrize("under", ["Lima", "Nowhere"])
def test_it_is_kept_while_other_partitions_are_compacted(either, under):
    either.append(rows=100, city="Bern")
    either.append(files=5, city="Lima")
    misfile(either, of="Bern", under=under)

    assert compact(either.load()).work.files_removed == 5

    assert len(either.delete_files()) == 1


def test_a_run_that_would_miss_it_is_refused_and_a_whole_one_applies_it(either):
    either.rival = Rival(either.catalog, NAME, summaries=True)
    either.append(city="Bern")
    misfile(either, of="Bern", under="Lima")

    with pytest.raises(UnsupportedTableError, match="filed it under another partition"):
        compact(either.load(), Policy(rewrite_all=True, where="city = 'Bern'"))
    compact(either.load(), Policy(rewrite_all=True))

    assert either.ids() == [1, 2, 3]
    assert not either.delete_files()


def test_the_light_tier_gives_no_second_vector_to_its_file(v3):
    v3.rival = Rival(v3.catalog, NAME, summaries=True)
    v3.append(rows=200, city="Bern")
    misfile(v3, of="Bern", under="Lima")
    for id in range(1, 21):
        v3.delete_keys({1: id}, city="Bern")

    with pytest.raises(UnsupportedTableError, match="filed it under another partition"):
        compact(v3.load(), Policy(where="city = 'Bern'"))
    compact(v3.load())

    assert v3.ids() == list(range(21, 200))
    assert [file.partition for file in v3.delete_files()] == [("Bern",)]


def test_two_vectors_on_one_file_refuse_its_partition_alone(v3):
    v3.append(city="Bern")
    v3.append(files=2, city="Lima")
    [file] = [file for file in v3.data_files() if file.partition == ("Bern",)]
    for position in (0, 1):
        v3.rival.commit("delete", v3.rival.position_deletes([(file, {position})]))
    policy = Policy(rewrite_all=True)

    assert [part.refused for part in plan(v3.load(), policy).partitions] == [True, False]
    bern, lima = compact(v3.load(), policy).partitions

    assert bern.refused
    assert f"{file.location} has two deletion vectors" in bern.skipped
    assert (bern.work.files_removed, lima.work.files_removed) == (0, 2)
