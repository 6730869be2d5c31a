"""pyiceberg's Hive catalog, over a metastore that is imitated in this process."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
from hive_metastore.ttypes import Database, LockResponse, LockState, MetaException
from pyiceberg.catalog.hive import HiveCatalog

from compaction_assets import (
    CompactionError,
    Policy,
    UnsupportedTableError,
    compact,
    maintain,
    prepare,
)
from compaction_assets_tests.kit.lake import EVENTS

SETTING = "engine.hive.lock-enabled"


class Metastore:
    """Holds one table. Like the real one, it replaces that whatever it held before."""

    def get_database(self, name):
        return Database(name=name, parameters={})

    def create_table(self, table):
        self._table = table

    def get_table(self, **_):
        return deepcopy(self._table)

    def alter_table_with_environment_context(self, *, new_tbl, **_):
        self._table = new_tbl

    def lock(self, _):
        return LockResponse(lockid=1, state=LockState.ACQUIRED)

    def unlock(self, _):
        pass


@pytest.fixture
def hive_table(lake, monkeypatch):
    client = nullcontext(Metastore())
    monkeypatch.setattr(HiveCatalog, "_create_hive_client", lambda *_: client)
    sql = lake.catalog

    def create(of_table=None, of_catalog=None):
        lake.catalog = HiveCatalog("hive", warehouse=str(lake.warehouse), **of_catalog or {})
        location = f"file://{lake.warehouse}/events"
        table = lake.catalog.create_table("db.events", EVENTS, location, properties=of_table or {})
        for _ in range(2):
            lake.append_events(table, files=3)
        return table

    yield create
    lake.catalog = sql


@pytest.mark.parametrize(
    "settings",
    [
        {"of_table": {SETTING: "false"}},
        {"of_table": {SETTING: "no"}, "of_catalog": {SETTING: "true"}},
        {"of_catalog": {SETTING: False}},
        {"of_catalog": {f"iceberg.{SETTING}": "FALSE"}},
    ],
    ids=str,
)
def test_a_table_without_locks_is_refused_before_the_rewrite(lake, hive_table, settings):
    table = hive_table(**settings)

    with lake.unchanged(table), pytest.raises(UnsupportedTableError, match=f"{SETTING}=true"):
        prepare(table)


@pytest.mark.parametrize("options", [{"rewrite_manifests": True}, {"expire_older_than": "0s"}])
def test_maintenance_commits_nothing_either(lake, hive_table, options):
    table = hive_table({SETTING: "false"})

    with lake.unchanged(table), pytest.raises(UnsupportedTableError, match="take no lock"):
        maintain(table, **options)


def test_a_rewrite_stays_staged_if_locks_are_turned_off_meanwhile(lake, hive_table):
    table = hive_table()
    staged = prepare(table)
    table.transaction().set_properties({SETTING: "false"}).commit_transaction()

    with lake.unchanged(table), pytest.raises(UnsupportedTableError):
        staged.commit()

    table.transaction().set_properties({SETTING: "true"}).commit_transaction()
    assert staged.commit().work.files_removed == 6


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [("AccessControlException: Permission denied", "refused the commit"), ("Timed out", "may ")],
)
def test_only_a_denial_is_a_certain_refusal(lake, hive_table, monkeypatch, answer, outcome):
    table = hive_table({"commit.status-check.num-retries": "0"})

    def alter(*_, **__):
        raise MetaException(answer)

    monkeypatch.setattr(Metastore, "alter_table_with_environment_context", alter)
    with pytest.raises(CompactionError, match=outcome) as raised:
        compact(table)
    assert answer in str(raised.value)
    assert lake.ids(table) == list(range(18))


def test_the_tables_setting_beats_the_catalogs(lake, hive_table):
    table = hive_table({SETTING: "True"}, {SETTING: "false"})

    assert compact(table, Policy()).work.files_removed == 6
    assert lake.ids(table) == list(range(18))


def test_the_setting_means_nothing_in_another_catalog(lake):
    assert compact(lake.fragmented(properties={SETTING: "false"})).work.files_removed == 5
