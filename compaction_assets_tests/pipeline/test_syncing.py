"""What a snapshot names is on the disk before the catalog hears of it."""

import errno
import os

import pytest

from compaction_assets import CompactionError, compact
from compaction_assets_tests.kit.faults import FaultyCatalog
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.pipeline.staging import fragmented, outputs


def test_new_files_and_their_folders_are_synced_before_the_commit(lake, monkeypatch):
    table = fragmented(lake)
    old, synced, before_commit = lake.on_disk(), [], set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    FaultyCatalog.on(table, before=lambda *_: before_commit.update(synced))

    compact(table)

    new = [local(name) for name in lake.on_disk() - old if name.endswith((".parquet", ".avro"))]
    assert {path.suffix for path in new} == {".parquet", ".avro"}
    assert {each.stat().st_ino for path in new for each in (path, path.parent)} <= before_commit


def test_an_output_that_cannot_be_synced_is_not_committed(lake, monkeypatch):
    table = fragmented(lake)
    head = table.current_snapshot()

    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)

    with pytest.raises(CompactionError, match="Cannot flush"):
        compact(table)

    assert lake.load(table).current_snapshot() == head
    assert not outputs(lake)
