"""S3 behind a proxy that throttles and drops connections, through both of pyiceberg's FileIOs."""

import logging
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from itertools import count

import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.io import load_file_io

from compaction_assets import CompactionError, Policy, compact, maintain, storage
from compaction_assets.parquet.limits import Limits
from compaction_assets_tests.kit.servers.fault_proxy import Answer, Request, proxy
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties
from compaction_assets_tests.servers.s3_faults import (
    FAULTS,
    EachKindOnce,
    Nth,
    operation,
    s3_error,
)
from compaction_assets_tests.servers.s3_tables import EVERYTHING, S3Table

pytestmark = pytest.mark.servers


@pytest.fixture
def s3(s3_port):
    with proxy(s3_port) as server:
        yield server


@pytest.fixture
def properties(s3, file_io, no_sdk_retries):
    return s3_properties(s3.port) | file_io | no_sdk_retries


@pytest.fixture
def folder():
    return f"s3://{BUCKET}/faults/{uuid.uuid4().hex}"


@pytest.mark.parametrize("fault", FAULTS)
def test_whichever_request_fails_the_answer_is_the_same(fault, s3, properties, folder, mirror):
    """An error must never pass for an absence: marks that are not seen protect nothing."""
    io, first, second = load_file_io(properties), f"{folder}/first", f"{folder}/in/second"
    content = bytes(range(256)) * 64
    mirror.put(second, b"2")

    def listed(**options):
        return {file.location for file in storage.list_files(io, folder, **options)}

    def write():
        storage.write_bytes(io, first, content)
        return mirror.get(first)

    def delete():
        mirror.put(first, content)
        storage.delete(io, first)
        return mirror.stored(folder)

    for call, expected in [
        (write, content),
        (lambda: storage.read_bytes(io, first), content),
        (lambda: storage.size_of(io, first), len(content)),
        (lambda: storage.size_of(io, f"{folder}/absent"), None),
        (listed, {first}),
        (lambda: listed(recursive=True), {first, second}),
        (delete, {second}),
    ]:
        for number in count():
            s3.rule = rule = Nth(number, FAULTS[fault])
            assert call() == expected, f"when request {number} failed"
            if rule.requests <= number:
                break
        assert number, "it made no request"


@pytest.mark.parametrize("fault", ["503", "drop-during", "drop-after"])
def test_a_table_is_compacted_and_maintained_though_every_kind_of_request_fails(
    fault, s3, properties, s3_port, mirror, tmp_path
):
    # This catalog reads and writes its metadata files through the proxy too.
    catalog = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": f"s3://{BUCKET}/faults"}
    rival = S3Table(load_catalog("sql", **catalog, **s3_properties(s3_port)), mirror).grow()
    rival.delete_multiples_of(7)
    rival.drop_an_orphan()
    table = load_catalog("sql", **catalog, **properties).load_table(rival.name)

    s3.rule = rule = EachKindOnce(FAULTS[fault])
    assert compact(table).files_after == 1
    assert rule.operations >= {"list", "head", "read", "delete"}
    assert {"write", "upload part"} & rule.operations
    # pyiceberg's file of a commit that it gave up on may have arrived.
    strays = {stray for stray in rival.strays() if not stray.endswith(".metadata.json")}
    assert strays == {f"{rival.location}/data/failed.parquet"}
    assert rival.compactions == 1

    time.sleep(1)  # S3 rounds a file's time to the second.
    s3.rule = EachKindOnce(FAULTS[fault])
    assert maintain(table, **EVERYTHING).expiry.files
    assert all(stray.endswith(".metadata.json") for stray in rival.strays())


def test_a_group_outlasts_broken_streams_of_large_files(
    rest_table, rest_uri, s3, properties, monkeypatch
):
    monkeypatch.setattr("s3fs.S3FileSystem.default_block_size", 5 * 2**20)
    # Inputs are then too large to be held, and pyarrow reads them piece by piece.
    within = Limits.within
    monkeypatch.setattr(
        Limits, "within", lambda *a, **k: replace(within(*a, **k), read_ahead_bytes=2**21)
    )
    rest_table.grow(files=2, rows=400, row_bytes=15_000).delete_multiples_of(7)
    table = load_catalog("rest", uri=rest_uri, **properties).load_table(rest_table.name)
    reads, parts, ends = count(1), count(1), count(1)

    def rule(request):
        name = operation(request) if ".parquet" in request.path else None
        if name == "read" and next(reads) in (3, 6):
            return FAULTS["drop-during"](request)
        if name == "upload part" and next(parts) == 1:
            return FAULTS["503"](request)
        if name == "end upload" and next(ends) <= 2:
            return FAULTS["drop-after"](request)
        return request.forward()

    s3.rule = rule
    assert compact(table, Policy(rewrite_all=True)).files_after == 1
    assert next(reads) > 6
    assert next(ends) > 3
    assert rest_table.strays() == set()


def test_throttling_that_outlasts_the_sdks_own_retries(
    rest_table, rest_uri, s3, file_io, caplog, monkeypatch
):
    # botocore's default of 5, times s3fs's own 5, would take most of a minute.
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    catalog = load_catalog("rest", uri=rest_uri, **s3_properties(s3.port), **file_io)
    table, refused = catalog.load_table(rest_table.grow().name), []
    caplog.set_level(logging.INFO, "compaction_assets.storage")

    def rule(request):
        if request.method == "PUT" and ".parquet" in request.path and "again" not in caplog.text:
            refused.append(request)
            return FAULTS["503"](request)
        return request.forward()

    s3.rule = rule
    assert compact(table).files_after == 1
    assert len(refused) > 1, "the SDK did not retry"
    assert rest_table.strays() == set()


def test_an_outage_that_lasts_is_an_error_and_the_next_run_sweeps(
    rest_table, rest_uri, s3, properties
):
    table = load_catalog("rest", uri=rest_uri, **properties).load_table(rest_table.grow().name)
    s3.rule = lambda r: FAULTS["drop-after"](r) if "-m0.avro" in r.path else r.forward()
    with pytest.raises(CompactionError, match=r"Cannot write s3://.*-m0\.avro"):
        compact(table)
    assert rest_table.compactions == 0

    s3.rule = Request.forward
    assert compact(table).work.files_removed == 5
    assert rest_table.strays() == set()


@pytest.mark.parametrize("recursive", [False, True])
def test_a_refused_listing_is_not_taken_for_an_empty_one(recursive, s3, properties, folder, mirror):
    mirror.put(f"{folder}/mark", b"1")
    for number in count():
        s3.rule = rule = Nth(number, lambda _: s3_error(403, "AccessDenied", "Access Denied"))
        with suppress(storage.StorageError):
            assert storage.list_files(load_file_io(properties), folder, recursive=recursive)
        if rule.requests <= number:
            break
    assert number, "it made no request"


def test_a_refused_delete_is_not_taken_for_a_done_one(s3, properties, folder, mirror):
    def refuse(request):
        if operation(request) != "delete":
            return request.forward()
        denial = s3_error(403, "AccessDenied", "Access Denied")
        # S3 answers a bulk delete with 200, and lists the keys that it refused.
        in_bulk = Answer(200, b"<DeleteResult>%s</DeleteResult>" % denial.body)
        return in_bulk if request.method == "POST" else denial

    mirror.put(location := f"{folder}/kept", b"1")
    s3.rule = refuse
    with pytest.raises(storage.StorageError, match=f"Cannot delete {location}"):
        storage.delete(load_file_io(properties), location)
