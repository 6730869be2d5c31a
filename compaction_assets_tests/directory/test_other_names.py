"""Parquet files that are not named `*.parquet` are taken only when a pattern asks for them."""

import pytest

from compaction_assets import Policy, compact
from compaction_assets.cli.commands import run

BY_TABLE = r"([a-z]+)-\d.*"


@pytest.mark.parametrize("ending", ["", ".parq", ".parquet.gzip", ".PARQUET"])
def test_they_get_a_hint_are_taken_by_a_pattern_and_come_back_on_undo(archive, ending):
    names = [f"logs-{number}{ending}" for number in range(3)]
    ids = archive.add(*names)

    (hint,) = compact(archive.path).warnings
    assert ("name_pattern" in hint, archive.names()) == (True, names)

    compact(archive.path, Policy(name_pattern=BY_TABLE, keep_originals="1d"))
    assert archive.ids_in("logs.parquet") == ids
    assert not any((archive.path / name).exists() for name in names)

    assert run(["undo-directory", str(archive.path)]) == 0
    assert archive.names() == names


def test_a_wide_pattern_takes_no_backup_or_unfinished_copy(archive):
    ids = archive.add("logs-1.parquet", "logs-2.parquet")
    others = ["logs-1.parquet.bak", "logs-3.parquet._COPYING_", "logs-4.tmp"]
    archive.add(*others)

    compact(archive.path, Policy(name_pattern=BY_TABLE))

    assert (archive.names(), archive.ids_in("logs.parquet")) == ([*others, "logs.parquet"], ids)


def test_hives_names_may_be_buckets_so_they_need_assume_plain(archive):
    ids, pattern = archive.add("000000_0", "000001_0"), r"\d+_(0)"

    (partition,) = compact(archive.path, Policy(name_pattern=pattern)).partitions
    assert "assume_plain" in partition.skipped

    compact(archive.path, Policy(name_pattern=pattern, assume_plain=True))
    assert (archive.names(), archive.ids()) == (["0.parquet"], ids)
