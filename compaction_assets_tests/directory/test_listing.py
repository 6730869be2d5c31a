"""What a compaction takes from a folder, and what it leaves alone."""

import os
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import CompactionError, compact
from compaction_assets_tests.directory.swap_archives import Archive, one_batch, parquet_bytes

ODD = ["a#b", "a?b=c", "a%20b%", " a b ", "[a]*{b,c}", "día=ñ", "a:b;c", "a\\b'\"", "a\nb", "~"]


@pytest.fixture
def archive(tmp_path):
    made = Archive(tmp_path / "archive")
    one_batch(made)
    return made


def ids_in(data):
    return pq.read_table(pa.BufferReader(data))["id"].to_pylist()


@pytest.mark.parametrize("odd", ODD)
def test_odd_names_of_roots_folders_and_files_stay_text(tmp_path, odd):
    archive = Archive(tmp_path / odd)
    archive.add(f"{odd}/{odd}1.parquet", [1])
    archive.add(f"{odd}/{odd}2.parquet", [2])

    archive.compact()

    ((name, data),) = archive.contents().items()
    assert name.startswith(f"{odd}/")
    assert ids_in(data) == [1, 2]
    assert os.listdir(tmp_path) == [odd]
    assert archive.compact().work.groups == 0


def test_names_that_are_not_utf8_are_named_and_skipped(archive):
    odd = os.fsdecode(b"caf\xe9")
    names = [f"t/{odd}.parquet", f"{odd}/a.parquet", f"{odd}/b.parquet"]
    for name in names:
        archive.put(name, parquet_bytes((99,)))

    report = archive.compact()

    assert archive.names() == sorted([*names, "t/t.parquet"])
    assert sum("not UTF-8" in text for text in report.warnings) == 2
    with pytest.raises(CompactionError, match="not UTF-8") as refusal:
        compact(archive.root / odd)
    assert "caf" in str(refusal.value).encode().decode()


def test_other_and_hidden_files_stay_as_they_are(archive):
    others = ["t/a.csv", "t/_SUCCESS", "t/.a.parquet", "t/_b.parquet", "t/.mine.parquet.tmp"]
    others += ["_temporary/0/a.parquet", "_temporary/0/b.parquet", "t/c.parquet.part"]
    for name in others:
        archive.put(name, parquet_bytes((99,)))
    os.mkfifo(archive.root / "t/pipe.parquet")

    archive.compact()

    archive.remove("t/pipe.parquet")
    contents = archive.contents()
    assert ids_in(contents.pop("t/t.parquet")) == list(range(20))
    assert contents == dict.fromkeys(others, parquet_bytes((99,)))


@pytest.mark.parametrize("length", [0, 3, 4, 500, -1])
def test_empty_or_cut_off_file_is_named_and_kept_even_under_the_outputs_name(archive, length):
    damaged = parquet_bytes((99,))[:length]
    archive.put("t/t.parquet", damaged)

    report = archive.compact()

    assert "t/t.parquet was skipped" in report.warnings[0]
    contents = archive.contents()
    assert contents.pop("t/t.parquet") == damaged
    assert [ids_in(data) for data in contents.values()] == [list(range(20))]
    assert archive.compact().work.groups == 0


def test_links_and_what_they_point_to_are_left_alone(archive, tmp_path):
    outside = Archive(tmp_path / "outside")
    one_batch(outside)
    archive.add("t/newest.parquet", [99])
    links = {
        "t/t.parquet": outside.root / "t/a.parquet",
        "t/t_pt001.parquet": "nowhere",
        "latest.parquet": "t/newest.parquet",
        "elsewhere": outside.root,
        "t/loop": "..",
    }
    for name, leads_to in links.items():
        (archive.root / name).symlink_to(leads_to)
    before = outside.contents()

    archive.compact()

    for name, leads_to in links.items():
        assert os.readlink(archive.root / name) == str(leads_to)
        archive.remove(name)
    assert outside.contents() == before
    assert archive.names() == ["t/newest.parquet", "t/t_pt002.parquet"]
    archive.assert_exact()


def test_file_with_two_names_keeps_its_rows_twice(archive):
    os.link(archive.root / "t/a.parquet", archive.root / "t/again.parquet")
    archive.expected += Counter((id, 0) for id in range(10))

    archive.compact()

    archive.assert_exact()
    assert archive.names() == ["t/t.parquet"]


def test_folder_that_cannot_be_listed_is_named_and_skipped(archive, monkeypatch):
    (archive.root / "lost+found").mkdir()

    # Modes do not stop root, who may be running this.
    def scandir(path, real=os.scandir):
        if str(path).endswith("lost+found"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    report = archive.compact()

    assert "lost+found was skipped" in report.warnings[0]
    assert archive.names() == ["t/t.parquet"]
