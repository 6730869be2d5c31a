"""What we rely on of pyiceberg's and pyarrow's internals, and that importing us changes neither."""

import ast
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.schema import Schema
from sqlalchemy.orm import Session

from compaction_assets import CommitOutcomeUnknownError, compact, prepare
from compaction_assets.iceberg import compat
from compaction_assets.iceberg.catalog.catalogs import load_table

NO_STATUS_CHECKS = {"commit.status-check.num-retries": "0"}
SWAPS = {
    "pyiceberg.catalog.sql": "Session(",
    "pyiceberg.catalog.hive": "alter_table_with_environment_context(",
    "pyiceberg.catalog.glue": "_update_glue_table(",
}

IMPORT_EVERYTHING = """
import importlib, pkgutil, sys, types
import pyarrow.compute, pyarrow.fs, pyarrow.parquet
import pyiceberg.catalog.rest, pyiceberg.catalog.sql, pyiceberg.expressions.parser
import pyiceberg.io.pyarrow, pyiceberg.table.update

def state(owner, path):
    for name, value in list(vars(owner).items()):
        if name.startswith("__") and not callable(value) or isinstance(value, types.ModuleType):
            continue
        yield (*path, name), value
        if hasattr(type(value), "register") and hasattr(value, "dispatcher"):
            value = value.dispatcher
        if isinstance(value, types.FunctionType):
            for kind, handler in getattr(value, "registry", {}).items():
                yield (*path, name, kind), handler
        elif isinstance(value, type) and len(path) == 1 and value.__module__ == path[0]:
            yield from state(value, (*path, name))

theirs = {n: m for n, m in sys.modules.items() if n.startswith(("pyiceberg", "pyarrow"))}
look = lambda: {key: value for n, m in theirs.items() for key, value in state(m, (n,))}
before = look()
import compaction_assets
for module in pkgutil.walk_packages(compaction_assets.__path__, "compaction_assets."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
after = look()
changed = [key for key in {**before, **after} if before.get(key) is not after.get(key)]
assert not changed, changed

from compaction_assets.iceberg.compat import updates
updates.RemoveSnapshots(snapshot_ids=[1])
assert len(look()) > len(before), "a registration would have gone unnoticed"
"""


@pytest.mark.slow
def test_importing_every_module_patches_nothing():
    result = subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("module", compat.METADATA_STEPS)
def test_every_watched_step_comes_before_the_swap(module):
    # From the source, since importing these catalogs needs their clients.
    tree = ast.parse(Path(find_spec(module).origin).read_text())
    (commit,) = (node for node in ast.walk(tree) if getattr(node, "name", "") == "commit_table")
    before, swap, after = ast.unparse(commit).partition(SWAPS[module])

    assert swap
    assert "metadata_path=" in before
    for step in compat.METADATA_STEPS[module]:
        assert f"self.{step}" in before
        assert f"self.{step}" not in after


def test_commit_is_made_again_if_the_catalog_could_not_read_its_file(lake, monkeypatch):
    table = lake.fragmented(properties=NO_STATUS_CHECKS)
    ids, staged = lake.ids(table), prepare(table)
    send, faults = compat.WatchedCommit.send, [ConnectionResetError()]

    def fail(*_):
        raise faults.pop()

    def send_over_bad_storage(*request):
        with monkeypatch.context() as patch:
            if faults:
                patch.setattr(PyArrowFileIO, "new_input", fail)
            return send(*request)

    monkeypatch.setattr(compat.WatchedCommit, "send", send_over_bad_storage)

    assert staged.commit().files_after == 1
    assert (faults, lake.ids(table)) == ([], ids)


def test_commit_is_not_sent_again_after_a_passing_fault_in_the_swap(lake, monkeypatch):
    table, swaps = lake.fragmented(properties=NO_STATUS_CHECKS), []

    def reset(session):
        swaps.append(session)
        raise ConnectionResetError

    monkeypatch.setattr(Session, "commit", reset)
    with pytest.raises(CommitOutcomeUnknownError):
        compact(table)
    assert len(swaps) == 1


def test_commit_leaves_the_users_catalog_as_it_was(lake):
    table = lake.fragmented()
    before = dict(vars(table.catalog))
    compact(table)
    assert vars(table.catalog) == before


@pytest.mark.parametrize(("kind", "zone"), [("timestamp_ns", ""), ("timestamptz_ns", "+00:00")])
def test_nanosecond_default_can_be_read_and_written_once_a_table_was_loaded(lake, kind, zone):
    load_table(lake.catalog, lake.create().name())
    default = f"1970-01-01T00:00:01.000000002{zone}"
    field = {"id": 1, "name": "at", "type": kind, "required": False, "initial-default": default}

    schema = Schema.model_validate({"type": "struct", "fields": [field]})

    assert schema.fields[0].initial_default == 1_000_000_002
    assert default in schema.model_dump_json()


def test_avro_decoder_has_its_bulk_reads():
    decoder, pairs = compat.new_decoder(b"\x02\x04\x06\x02a"), {}
    assert list(decoder.read_ints(2)) == [1, 2]
    decoder.read_int_bytes_dict(1, pairs)
    assert (pairs, decoder.tell()) == ({3: b"a"}, 5)


def test_parquet_reader_names_its_leaves():
    pq.write_table(pa.table({"a": [{"b": 1}]}), sink := pa.BufferOutputStream())
    reader = compat.ParquetReader()
    reader.open(pa.BufferReader(sink.getvalue()))
    assert (reader.column_paths, reader.num_row_groups) == ([["a", "b"]], 1)
