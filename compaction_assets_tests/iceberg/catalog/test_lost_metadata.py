"""A SQL catalog writes a commit's metadata file before it finds out who won the swap."""

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException
from sqlalchemy.orm import Session

from compaction_assets import compact, maintain
from compaction_assets_tests.kit.lake import local


def assert_only_logged_metadata_is_stored(table):
    table.refresh()
    logged = [table.metadata_location, *(old.metadata_file for old in table.metadata.metadata_log)]
    assert set(local(table.location()).rglob("*.metadata.json")) == set(map(local, logged))


@pytest.mark.parametrize("work", [compact, lambda table: maintain(table, expire_older_than="0s")])
def test_commit_that_loses_the_swap_leaves_no_metadata_file(lake, monkeypatch, work):
    table, write = lake.fragmented(), SqlCatalog._write_metadata
    lake.append_events(table)

    def write_and_be_overtaken(**arguments):
        monkeypatch.undo()
        write(**arguments)
        lake.append_events(lake.catalog.load_table(table.name()))

    monkeypatch.setattr(lake.catalog, "_write_metadata", write_and_be_overtaken)
    work(table.refresh())

    assert_only_logged_metadata_is_stored(table)
    assert len(table.scan().to_arrow()) == 21


def test_success_that_comes_back_as_a_conflict_keeps_its_metadata_file(lake, monkeypatch):
    table = lake.fragmented()

    def land_and_deny(session):
        monkeypatch.undo()
        session.commit()
        raise CommitFailedException("Sent twice")

    table.refresh()
    monkeypatch.setattr(Session, "commit", land_and_deny)
    compact(table)

    assert_only_logged_metadata_is_stored(table)
    assert len(table.scan().plan_files()) == 1
