"""A catalog whose OAuth tokens expire, and which signs requests to S3 in place of giving keys."""

import json
import logging
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import PurePath

import pytest
from pyiceberg.catalog import load_catalog

from compaction_assets import CompactionError, Policy, compact, maintain, prepare, storage
from compaction_assets.iceberg.catalog.credentials import lasting_io
from compaction_assets.storage import faults
from compaction_assets_tests.kit.servers.fault_proxy import Answer, proxy
from compaction_assets_tests.kit.servers.s3_server import s3_properties
from compaction_assets_tests.servers.s3_tables import EVERYTHING, FILE_IOS, S3Table
from compaction_assets_tests.servers.signing import CREDENTIAL, Gatekeeper, error

pytestmark = pytest.mark.servers


@pytest.fixture
def keeper(s3_port):
    return Gatekeeper(s3_properties(s3_port))


@pytest.fixture
def front(rest_uri, keeper):
    with proxy(rest_uri, keeper) as server:
        yield server


@pytest.fixture
def login(front, no_sdk_retries, caplog):
    caplog.set_level(logging.DEBUG, "compaction_assets")
    oauth = {"credential": CREDENTIAL, "oauth2-server-uri": f"{front.uri}/v1/oauth/tokens"}
    return lambda properties: load_catalog("rest", uri=front.uri, **oauth, **properties)


@pytest.fixture
def keyless(login, s3_port):
    """A catalog whose tables reach S3 only through the signer."""
    s3 = {name: s3_properties(s3_port)[name] for name in ("s3.endpoint", "s3.region")}
    return login(s3 | {"py-io-impl": FILE_IOS["fsspec"]})


def compact_and_maintain(table, rival):
    assert compact(table).files_after == 1
    assert rival.compactions == 1
    time.sleep(1)  # S3 rounds a file's time to the second.
    assert maintain(table, **EVERYTHING).orphans.files
    assert rival.strays() == set()


@pytest.fixture
def untidy(rest_table):
    rest_table.grow().delete_multiples_of(7)
    rest_table.drop_an_orphan()
    return rest_table


@pytest.mark.parametrize("status", [401, 419])
def test_a_token_that_expires_after_every_call(status, login, keeper, front, untidy, s3_port):
    keeper.keys, keeper.expired_status = None, status
    table = login(s3_properties(s3_port)).load_table(untidy.name)

    def rule(request):
        answer = keeper(request)
        # Other tables are loaded side by side, and would end each other's new tokens.
        if request.path.endswith(("/tables", untidy.table.name()[-1])):
            keeper.expire_all()
        return answer

    front.rule = rule
    compact_and_maintain(table, untidy)
    assert any(call.startswith("POST") for call in keeper.refused)


def test_a_token_that_cannot_be_renewed_at_the_commit(
    login, keeper, front, rest_table, s3_port, caplog
):
    keeper.keys = None
    with rest_table.table.transaction() as change:
        change.set_properties({"commit.status-check.min-wait-ms": "1"})
    staged = prepare(login(s3_properties(s3_port)).load_table(rest_table.grow().name))

    def rule(request):
        if request.path.endswith("/oauth/tokens"):
            return Answer(401, b'{"error": "invalid_client"}')
        if request.method == "POST":
            keeper.expire_all()
        return keeper(request)

    front.rule = rule
    with pytest.raises(CompactionError) as raised:
        staged.commit()
    said = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not [token for token in keeper.tokens if token in said]
    assert rest_table.compactions == 0

    front.rule = keeper
    assert staged.commit().files_after == 1
    assert rest_table.compactions == 1
    assert not [stray for stray in rest_table.strays() if "/data/" in stray]


@pytest.mark.parametrize("statuses", [(401, 419), (429, 503, None)], ids=["expiry", "faults"])
def test_signing_outlasts(statuses, keyless, keeper, front, untidy, caplog):
    table, seen = keyless.load_table(untidy.name), set()
    turns = cycle(statuses)

    def rule(request):
        if request.path.endswith("/sign"):
            asked = json.loads(request.body)
            kind = asked["method"], PurePath(asked["uri"].partition("?")[0]).suffix
            if kind not in seen:
                seen.add(kind)
                if (status := next(turns)) not in (401, 419):
                    return status and error(status, "Busy")
                keeper.expired_status = status
                keeper.expire_all()
        return keeper(request)

    front.rule = rule
    compact_and_maintain(table, untidy)
    assert len(seen) > 6
    assert not [token for token in keeper.tokens if token in caplog.text]


def test_the_parts_of_an_upload_are_signed(keyless, keeper, front, rest_table, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.default_block_size", 5 * 2**20)
    rest_table.grow(files=2, rows=400, row_bytes=15_000)

    def expire_at_the_second_part(request):
        if b"partNumber=2" in request.body and not keeper.refused:
            keeper.expire_all()
        return keeper(request)

    front.rule = expire_at_the_second_part
    assert compact(keyless.load_table(rest_table.name), Policy(rewrite_all=True)).files_after == 1
    assert keeper.refused
    assert rest_table.strays() == set()


@pytest.mark.parametrize("status", [400, 401, 403])
@pytest.mark.parametrize("recursive", [False, True])
def test_a_listing_that_is_not_signed_is_a_denial(status, recursive, keyless, keeper, rest_table):
    keeper.listing_status = status
    io = keyless.load_table(rest_table.name).io
    with pytest.raises(storage.StorageError) as raised:
        storage.list_files(io, f"{rest_table.location}/metadata", recursive=recursive)
    assert faults.is_denial(raised.value)
    assert not faults.is_passing(raised.value)


def test_tables_in_one_process_keep_their_own_signers(keyless, rest_table, mirror, caplog):
    rivals = [rest_table.grow(), S3Table(rest_table.table.catalog, mirror).grow()]
    tables = [keyless.load_table(rival.name) for rival in rivals]
    for table in tables * 2:
        assert storage.read_bytes(lasting_io(table), table.metadata_location)
    with ThreadPoolExecutor(2) as pool:
        assert [report.files_after for report in pool.map(compact, tables)] == [1, 1]
    assert "Trying again" not in caplog.text
    assert [rival.strays() for rival in rivals] == [set(), set()]


@pytest.mark.parametrize("status", [400, 403])
def test_a_signer_that_denies_listings(keyless, keeper, untidy, status, caplog):
    keeper.listing_status, orphan = status, untidy.strays()
    table = keyless.load_table(untidy.name)

    assert compact(table).files_after == 1
    assert maintain(table, expire_older_than="0s").files_freed > 5

    assert "is staged in memory" in caplog.text
    assert untidy.strays() == orphan
