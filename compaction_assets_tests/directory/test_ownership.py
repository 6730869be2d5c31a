"""A folder whose files a table lists is never compacted, by whatever way it is reached."""

import pytest

from compaction_assets import Policy, UnsupportedTableError, compact, prepare
from compaction_assets_tests.directory.swap_archives import Archive, one_batch
from compaction_assets_tests.directory.swap_steps import killed_at, on

SIGNS = {
    "metadata/00001-5d1f.metadata.json": "Iceberg",
    "metadata/v1.gz.metadata.json": "Iceberg",
    "_delta_log/00000000000000000000.json": "Delta",
    ".hoodie/hoodie.properties": "Hudi",
    "schema/schema-0": "Paimon",
    "_versions/1.manifest": "Lance",
    "_spark_metadata/0": "Spark",
    "_metadata": "_metadata",
}
DELTA = "_delta_log/00000000000000000000.json"


@pytest.fixture
def table(tmp_path):
    made = Archive(tmp_path / "table")
    one_batch(made)
    return made


@pytest.mark.parametrize(("sign", "owner"), SIGNS.items())
def test_owned_folder_is_refused_at_its_top_inside_it_and_through_a_link(
    table, tmp_path, sign, owner
):
    table.put(sign, b"{}")
    (tmp_path / "link").symlink_to(table.root / "t")
    before = table.contents()

    for path in (table.root, table.root / "t", tmp_path / "link"):
        with pytest.raises(UnsupportedTableError, match=f"/table belongs to .*{owner}"):
            compact(path)
        with pytest.raises(UnsupportedTableError, match=f"/table belongs to .*{owner}"):
            compact(path, Policy(assume_plain=True))

    assert table.contents() == before


def test_table_below_the_root_is_skipped_and_its_neighbour_compacted(table, tmp_path):
    table.put(DELTA, b"{}")
    before, plain = table.contents(), Archive(tmp_path / "plain")
    outputs = one_batch(plain)

    report = compact(tmp_path)

    assert report.warnings == (f"{table.root} was skipped: it belongs to a Delta table.",)
    assert table.contents() == before
    assert plain.names() == outputs


def test_folder_that_a_table_links_to_is_refused_by_the_tables_path(table, tmp_path):
    Archive(tmp_path / "owner").put(DELTA, b"{}")
    (tmp_path / "owner/data").symlink_to(table.root)

    with pytest.raises(UnsupportedTableError, match="Delta"):
        compact(tmp_path / "owner/data/t")


def test_data_folder_of_a_real_iceberg_table_is_refused(lake):
    made = lake.fragmented()

    with pytest.raises(UnsupportedTableError, match="Iceberg"):
        compact(f"{made.location()}/data")


def test_folder_that_is_only_called_metadata_is_compacted(table):
    table.add("metadata/a.parquet", [98])
    table.add("metadata/b.parquet", [99])

    table.compact()

    assert table.names() == ["metadata/metadata.parquet", "t/t.parquet"]


def test_folder_converted_to_a_table_after_the_rewrite_is_not_swapped(table):
    staged = prepare(table.root)
    table.put(DELTA, b"{}")
    before = table.contents()

    with pytest.raises(UnsupportedTableError, match="Delta"):
        staged.commit()

    assert table.contents() == before


def test_folder_converted_to_a_table_after_a_crash_keeps_its_files(table, tmp_path):
    assert killed_at(0, lambda: compact(tmp_path), on("promote", ".parquet"))
    table.put(DELTA, b"{}")

    with pytest.raises(UnsupportedTableError, match="Delta"):
        compact(tmp_path)

    assert [n for n in table.names() if n.endswith(".parquet")] == ["t/a.parquet", "t/b.parquet"]


def test_discard_does_not_finish_a_swap_in_a_folder_that_has_become_a_table(table):
    staged = prepare(table.root)
    assert killed_at(0, staged.commit, on("promote", ".parquet"))
    table.put(DELTA, b"{}")

    with pytest.raises(UnsupportedTableError, match="Delta"):
        staged.discard()

    assert [n for n in table.names() if n.endswith(".parquet")] == ["t/a.parquet", "t/b.parquet"]
