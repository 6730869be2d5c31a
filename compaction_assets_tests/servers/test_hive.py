"""Many tables at once in a real Hive metastore, whose client in pyiceberg serves one thread."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hive_metastore.ThriftHiveMetastore import Client
from pyiceberg.catalog.hive import HiveCatalog

from compaction_assets import compact, health, maintain
from compaction_assets.iceberg.catalog.catalogs import load_table
from compaction_assets_tests.kit.servers.hive_metastore import hive_metastore
from compaction_assets_tests.servers.s3_tables import EVERYTHING

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def metastore(tmp_path_factory):
    with hive_metastore(tmp_path_factory.mktemp("hive")) as uri:
        yield uri


@pytest.fixture
def hive(lake, metastore):
    sql, lake.catalog = lake.catalog, HiveCatalog("hive", uri=metastore)
    lake.catalog.create_namespace("db", {"location": f"file://{lake.warehouse}/db"})
    create = lake.catalog.create_table
    # Hive would spell it file:/path, which the kit does not read.
    lake.catalog.create_table = lambda name, schema, **options: create(
        name, schema, f"file://{lake.warehouse}/{name}", **options
    )
    yield lake
    for name in lake.catalog.list_tables("db"):
        lake.catalog.drop_table(name)
    lake.catalog.drop_namespace("db")
    lake.catalog = sql


def test_sixteen_tables_are_compacted_and_maintained_side_by_side(hive):
    tables = [hive.fragmented(name=f"t{number}") for number in range(16)]
    ids = [hive.ids(table) for table in tables]

    def work(table):
        assert compact(table).files_after == 1
        return maintain(table, **EVERYTHING)

    assert len(health(hive.catalog).tables) == 16
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(work, tables))

    assert [hive.ids(table) for table in tables] == ids
    assert sum(location.endswith(".parquet") for location in hive.on_disk()) == 16
    assert not [text for report in reports for text in report.warnings if "Cannot" in text]


def test_a_hung_call_holds_up_no_other_and_keeps_its_connection(hive, monkeypatch):
    slow, quick = hive.create(name="slow"), hive.fragmented(name="quick")
    get_table, is_hanging, may_go_on = Client.get_table, threading.Event(), threading.Event()

    def hang(client, dbname, tbl_name):
        if tbl_name == "slow":
            is_hanging.set()
            assert may_go_on.wait(30)
        return get_table(client, dbname, tbl_name)

    monkeypatch.setattr(Client, "get_table", hang)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load_table, hive.catalog, slow.name())
        assert is_hanging.wait(30)
        assert compact(quick).files_after == 1
        may_go_on.set()
        assert loading.result().catalog is hive.catalog
