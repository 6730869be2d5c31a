"""The catalog vends the only keys there are, and S3 refuses them once they have expired."""

import gc
import logging
import time
import traceback
from contextlib import ExitStack

import pytest
from pyiceberg.catalog import load_catalog

from compaction_assets import CompactionError, compact, maintain, plan, prepare
from compaction_assets_tests.kit.servers.fault_proxy import Answer, proxy
from compaction_assets_tests.servers.s3_faults import EachKindOnce
from compaction_assets_tests.servers.s3_tables import EVERYTHING
from compaction_assets_tests.servers.vending import Vendor

pytestmark = pytest.mark.servers


@pytest.fixture
def vended(rest_table, rest_uri, s3_port, file_io, no_sdk_retries, caplog):
    """Gives a table as a vendor's catalog loads it, and the proxies of the catalog and of S3."""
    caplog.set_level(logging.DEBUG, "compaction_assets")
    rest_table.grow().delete_multiples_of(7)
    with ExitStack() as stack:

        def load(vendor):
            front = stack.enter_context(proxy(rest_uri, vendor.catalog))
            s3 = stack.enter_context(proxy(s3_port, vendor.storage))
            properties = {"s3.endpoint": s3.uri, "s3.region": "us-east-1", **no_sdk_retries}
            catalog = load_catalog("rest", uri=front.uri, **properties, **file_io)
            return catalog.load_table(rest_table.name), front, s3

        yield load


def test_keys_that_expire_unannounced_at_every_kind_of_request(vended, rest_table, mirror, caplog):
    table, _, s3 = vended(vendor := Vendor())
    once = EachKindOnce(lambda _: vendor.expire_all(), otherwise=lambda _: None)
    s3.rule = lambda request: once(request) or vendor.storage(request)

    staged = prepare(table)
    [record] = mirror.stored(f"{rest_table.location}/_compaction")
    content = mirror.get(record).decode()
    reports = staged.commit(), maintain(table, **EVERYTHING)

    assert reports[0].files_after == 1
    assert vendor.refusals >= len(once.seen) > 10
    assert rest_table.strays() == set()
    said = f"{content} {reports} {caplog.text} {rest_table.table.metadata.model_dump_json()}"
    assert not [secret for secret in vendor.secrets if secret in said]


def test_keys_with_an_announced_end_are_replaced_before_it(vended, rest_table):
    table, _, _ = vended(vendor := Vendor(lifetime_seconds=4, announces=True))
    first_end = time.time() + vendor.lifetime_seconds
    vendor.lifetime_seconds = 3600
    staged = prepare(table)
    time.sleep(max(0, first_end - time.time()))
    refused_so_far = vendor.refusals

    assert staged.commit().files_after == 1
    assert vendor.refusals == refused_so_far
    assert vendor.used - set(vendor.secrets[:1])
    assert rest_table.strays() == set()


@pytest.mark.parametrize("file_io", ["fsspec"], indirect=True)
def test_a_process_that_keeps_loading_tables_does_not_keep_their_clients(vended):
    from s3fs import S3FileSystem

    table, _, _ = vended(vendor := Vendor())
    for _ in range(3):
        assert plan(table.catalog.load_table(table.name())).groups
    gc.collect()  # The FileIOs go, and then their clients.
    gc.collect()
    kept = [o for o in gc.get_objects() if type(o) is S3FileSystem]
    assert len(vendor.used) == 3
    assert not vendor.used & {client.client_kwargs["aws_session_token"] for client in kept}


def test_keys_that_cannot_be_renewed_give_an_error_without_them(vended, rest_table, caplog):
    table, front, s3 = vended(vendor := Vendor())

    def lose_access(request):
        if request.method == "PUT" and ".parquet" in request.path:
            vendor.expire_all()
            front.rule = lambda _: Answer(403)
        return vendor.storage(request)

    s3.rule = lose_access
    with pytest.raises(CompactionError, match=r"Cannot write s3://.*expired") as raised:
        compact(table)

    assert "could not be renewed" in caplog.text
    said = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not [secret for secret in vendor.secrets if secret in said]
    assert all("/_compaction/" in stray for stray in rest_table.strays())
