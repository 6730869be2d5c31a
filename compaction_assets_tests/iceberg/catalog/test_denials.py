"""A catalog that says no: to a listing, to another table, or to our commit."""

import pytest
from botocore.exceptions import ClientError
from hive_metastore.ttypes import MetaException
from pyiceberg.catalog.dynamodb import DynamoDbCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import BadRequestError, ForbiddenError
from sqlalchemy import event

from compaction_assets import (
    CompactionError,
    UnsupportedTableError,
    compact,
    health,
    maintain,
    prepare,
)
from compaction_assets.iceberg.catalog.committable import refuse_uncommittable
from compaction_assets.iceberg.catalog.denials import is_refused_swap
from compaction_assets.iceberg.catalog.patterns import tables_of
from compaction_assets_tests.kit.catalogs import rest_catalog_of
from compaction_assets_tests.kit.lake import EVENTS, local

ORPHANS = {"orphans_older_than": "0s", "allow_recent_orphans": True}


def glue_error(code, retries=0):
    answer = {"Error": {"Code": code}, "ResponseMetadata": {"RetryAttempts": retries}}
    return ClientError(answer, "UpdateTable")


DENIALS = [
    ForbiddenError("no"),
    glue_error("AccessDeniedException"),
    MetaException("java.security.AccessControlException: Permission denied"),
    PermissionError("Cannot open file, access denied"),
    OSError("AWS Error ACCESS_DENIED during HeadObject operation"),
]


@pytest.fixture
def fail(lake, monkeypatch):
    def install(method, error, where):
        call = getattr(lake.catalog, method)

        def answer(at=()):
            if where(lake.catalog.identifier_to_tuple(at)):
                raise error
            return call(at)

        monkeypatch.setattr(lake.catalog, method, answer)

    return install


@pytest.fixture
def table(lake):
    """It has an orphan, and a neighbour in db.hr."""
    table = lake.fragmented(files=1)
    lake.write(table, {"id": [0], "city": ["Oslo"]})
    lake.catalog.create_namespace("db.hr")
    lake.catalog.create_table("db.hr.pay", EVENTS, f"file://{lake.warehouse}/pay")
    return table


@pytest.mark.parametrize("error", DENIALS, ids=lambda error: type(error).__name__)
@pytest.mark.parametrize("method", ["list_tables", "load_table"])
def test_orphans_are_removed_beside_what_is_closed(table, fail, method, error):
    fail(method, error, lambda at: "hr" in at)

    report = maintain(table, **ORPHANS)

    assert len(report.orphans.files) == 1
    assert sum("db.hr" in warning for warning in report.warnings) == 1


@pytest.mark.parametrize("error", [PermissionError("ExpiredToken"), ValueError("odd")])
@pytest.mark.parametrize("method", ["list_tables", "load_table"])
def test_any_other_fault_stops_the_removal(lake, table, fail, method, error):
    fail(method, error, lambda at: "hr" in at)

    with lake.unchanged(table), pytest.raises(CompactionError):
        maintain(table, **ORPHANS)


def test_a_closed_table_may_keep_its_data_under_our_location(table, fail):
    (theirs := local(f"{table.location()}/pay/a.parquet")).parent.mkdir()
    theirs.touch()
    fail("list_tables", DENIALS[0], lambda at: "hr" in at)

    assert len(maintain(table, **ORPHANS).orphans.files) == 1
    assert theirs.exists()


def test_a_closed_root_does_not_hide_the_tables_own_namespace(lake, table, fail):
    inner = f"{table.location()}/data/inner"
    guest = lake.fragmented(name="guest", files=1, properties={"write.data.path": inner})
    local(inner).mkdir()
    local(f"{inner}/a.parquet").touch()
    fail("list_namespaces", DENIALS[0], lambda at: not at)

    assert len(maintain(table, **ORPHANS).orphans.files) == 1
    assert local(f"{guest.properties['write.data.path']}/a.parquet").exists()


def test_only_the_namespace_that_was_named_must_be_open(lake, table, fail, caplog):
    for method in ("list_tables", "list_namespaces"):
        fail(method, DENIALS[0], lambda at: "hr" in at)

    assert tables_of(lake.catalog, "db") == [table.name()]
    assert tables_of(lake.catalog, "db.*.*") == []
    assert [each.table for each in health(lake.catalog).tables] == ["db.events"]
    assert caplog.text.count("Cannot list the namespace 'db.hr'") == 3
    with pytest.raises(CompactionError, match=r"Cannot list the namespace 'db\.hr'"):
        tables_of(lake.catalog, "db.hr.*")


def test_a_catalog_that_nests_no_namespaces_may_say_so_with_400(lake, table, fail):
    fail("list_namespaces", BadRequestError("does not support multipart namespace"), bool)

    for name in ("db", "*", "*.*", "db.*"):
        assert tables_of(lake.catalog, name) == [table.name()]
    assert len(maintain(table, **ORPHANS).orphans.files) == 1


@pytest.mark.parametrize("work", [compact, lambda table: maintain(table, expire_older_than="0s")])
def test_a_read_only_database_is_a_certain_refusal_that_leaves_nothing(lake, work):
    table = lake.fragmented()
    lake.append_events(table)
    reader = SqlCatalog("lake", **lake.properties)
    event.listen(reader.engine, "begin", lambda c: c.exec_driver_sql("PRAGMA query_only=1"))
    metadata = set(local(table.location()).rglob("*.metadata.json"))

    with pytest.raises(CompactionError, match="refused the commit"):
        work(reader.load_table(table.name()))

    assert set(local(table.location()).rglob("*.metadata.json")) == metadata
    assert lake.ids(table) == list(range(18))


@pytest.mark.parametrize(
    ("error", "is_certain"),
    [
        (glue_error("AccessDeniedException"), True),
        (glue_error("AccessDeniedException", retries=1), False),
        (glue_error("OperationTimeoutException"), False),
    ],
)
def test_only_a_plain_no_to_the_only_request_is_certain(error, is_certain):
    assert is_refused_swap(error) == is_certain


@pytest.mark.parametrize("work", [prepare, lambda table: maintain(table, rewrite_manifests=True)])
def test_a_catalog_that_takes_no_commit_is_refused_first(lake, monkeypatch, work):
    table, path = lake.fragmented(), "/v1/{prefix}/namespaces/{namespace}/tables/{table}"

    with rest_catalog_of(table, f"GET {path}", f"POST {path}") as catalog:
        refuse_uncommittable(catalog.load_table("db.events"))
    with (
        rest_catalog_of(table, f"GET {path}") as catalog,
        lake.unchanged(table),
        pytest.raises(UnsupportedTableError, match="endpoints"),
    ):
        work(catalog.load_table("db.events"))

    monkeypatch.setattr(SqlCatalog, "commit_table", DynamoDbCatalog.commit_table)
    with lake.unchanged(table), pytest.raises(UnsupportedTableError, match="DynamoDB"):
        work(table)
