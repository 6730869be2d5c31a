"""An input goes only if all that it holds is in the output, and only if it can go."""

import errno
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import InvalidPolicyError, Policy, compact, prepare
from compaction_assets.directory import paths
from compaction_assets.directory.stores.local_store import LocalStore
from compaction_assets.parquet.format.footer import footer_bytes, footer_length, parse_footer
from compaction_assets.storage import StorageError


def miscount(path, in_footer, in_row_group):
    data = memoryview(path.read_bytes())
    footer = parse_footer(data)
    footer.num_rows, footer.row_groups[0].num_rows = in_footer, in_row_group
    path.write_bytes(bytes(data[: -footer_length(data)]) + footer_bytes(footer))


@pytest.mark.parametrize("options", [{}, {"verify": "content"}, {"copy_pages": False}])
@pytest.mark.parametrize("counted", [0, 1])
def test_rows_that_the_footer_does_not_count_are_kept(archive, options, counted):
    archive.add_many(3)
    miscount(archive.path / "in-001.parquet", counted, 2)

    compact(archive.path, Policy(**options))

    assert archive.names() == ["events.parquet"]
    assert archive.ids_in("events.parquet") == archive.written


@pytest.mark.parametrize("counts", [(0, 0), (1, 1), (5, 2), (2, 0)])
def test_file_whose_row_groups_may_hide_rows_is_left_alone(archive, counts):
    archive.add_many(3)
    miscount(archive.path / "in-001.parquet", *counts)

    (warning,) = compact(archive.path).warnings

    assert "in-001.parquet was skipped" in warning
    assert archive.names() == ["events.parquet", "in-001.parquet"]


def test_numbered_files_are_merged_in_numeric_order(archive):
    archive.add(*(f"part.{n}.parquet" for n in range(12)))

    compact(archive.path)

    assert archive.ids_in("events.parquet") == archive.written


def test_files_named_by_uuids_are_merged_in_the_order_that_readers_list_them(archive):
    archive.add(*(f"{start:a<32}-0.parquet" for start in ("10", "2", "b")))

    compact(archive.path)

    assert archive.ids_in("events.parquet") == archive.written


def test_ordered_categories_of_fastparquet_are_left_alone(archive):
    column = {"name": "size", "pandas_type": "categorical", "metadata": {"ordered": True}}
    described = json.dumps({"index_columns": [], "columns": [column]})
    table = pa.table({"size": ["low", "high"]})
    for name in ("a.parquet", "b.parquet"):
        with pq.ParquetWriter(archive.path / name, table.schema, store_schema=False) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata({"pandas": described})

    report = compact(archive.path)

    assert "order of the categories in its column 'size'" in report.warnings[0]
    assert archive.names() == ["a.parquet", "b.parquet"]


def as_another_account(archive, monkeypatch):
    archive.path.chmod(0o1777)
    monkeypatch.setattr(os, "geteuid", lambda: archive.path.stat().st_uid + 1)


def as_immutable(archive, monkeypatch):
    def rmdir(path, real=os.rmdir, **options):
        if str(path).endswith("in-001.parquet"):
            raise PermissionError(errno.EPERM, "Operation not permitted")
        real(path, **options)

    monkeypatch.setattr(os, "rmdir", rmdir)


@pytest.mark.parametrize("protect", [as_another_account, as_immutable])
def test_group_whose_inputs_cannot_be_deleted_is_refused(archive, monkeypatch, protect):
    archive.add_many(2)
    protect(archive, monkeypatch)
    before = archive.state()

    (part,) = compact(archive.path, Policy(assume_plain=True)).partitions

    assert part.refused
    assert "cannot be deleted" in part.skipped
    assert archive.state() == before


def test_inputs_that_were_protected_after_the_rewrite_get_no_output(archive, monkeypatch):
    archive.add_many(2)
    staged = prepare(archive.path)
    as_another_account(archive, monkeypatch)

    report = staged.commit()

    assert "cannot be deleted" in str(report.conflicts)
    assert archive.names() == ["in-000.parquet", "in-001.parquet"]


def test_store_that_denies_deletes_gets_no_output(archive, monkeypatch):
    def deny(store, folder):
        raise StorageError("Cannot delete: access denied.")

    archive.add_many(2)
    staged = prepare(archive.path)
    monkeypatch.setattr(LocalStore, "try_deleting", deny)

    with pytest.raises(StorageError, match="denied"):
        staged.commit()

    assert not (archive.path / "events.parquet").exists()
    assert archive.ids() == archive.written


@pytest.mark.parametrize("path", ["", " ", "file://", "file:", "file:// "])
def test_empty_path_is_not_taken_for_the_current_folder(archive, monkeypatch, path):
    archive.add_many(2)
    monkeypatch.chdir(archive.path)

    with pytest.raises(InvalidPolicyError, match="path is empty"):
        compact(path)

    assert len(archive.names()) == 2


@pytest.mark.parametrize("path", ["/", "//", "file:///", "s3://", "s3:///events", "s3a:// "])
def test_what_an_unset_variable_leaves_of_a_path_is_refused(path):
    # Only the check, so that a fault in it compacts nothing real.
    with pytest.raises(InvalidPolicyError, match="not set"):
        paths.check(path)
