"""Iceberg Java's REST catalog behind a proxy that goes silent, throttles or loses answers."""

import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from compaction_assets import (
    CommitOutcomeUnknownError,
    CompactionError,
    compact,
    maintain,
    prepare,
)
from compaction_assets.iceberg.catalog.catalogs import open_catalog
from compaction_assets_tests.kit.servers.fault_proxy import Answer, Request, proxy
from compaction_assets_tests.kit.servers.s3_server import s3_properties
from compaction_assets_tests.servers.s3_tables import EVERYTHING

pytestmark = pytest.mark.servers

TIMEOUT = "compaction.timeout-seconds"


@pytest.fixture
def front(rest_uri):
    with proxy(rest_uri) as server:
        yield server


@pytest.fixture
def table(rest_table, front, s3_port):
    with rest_table.grow().table.transaction() as transaction:
        transaction.set_properties({"commit.status-check.min-wait-ms": "10"})
    catalog = open_catalog("rest", {"uri": front.uri, **s3_properties(s3_port)})
    return catalog.load_table(rest_table.name)


class HeldCommit:
    """Keeps the first commit waiting, before or after it lands, for longer than the client does."""

    def __init__(self, table, *, lands_first=False) -> None:
        self._properties, self._lands_first = table.catalog.properties, lands_first
        self._properties[TIMEOUT] = "2"
        self._released, self._done = threading.Event(), threading.Event()
        self._is_taken = False

    def __call__(self, request):
        if request.method != "POST" or self._is_taken:
            return request.forward()
        self._is_taken = True
        # Only this call is meant to time out, however busy the machine is.
        del self._properties[TIMEOUT]
        self._answer = request.forward() if self._lands_first else None
        self._released.wait(60)
        self._answer = self._answer or request.forward()
        self._done.set()
        return self._answer

    def release(self) -> int:
        self._released.set()
        assert self._done.wait(60)
        return self._answer.status


@pytest.mark.parametrize("route", ["/config", "/tables/"], ids=["open", "load"])
def test_a_command_ends_though_the_catalog_never_answers(route, front):
    ended = threading.Event()
    front.rule = lambda r: (ended.wait(120) and None) if route in r.path else r.forward()
    settings = {"URI": front.uri, "COMPACTION__TIMEOUT_SECONDS": "1", "TOKEN": "hush-hush"}
    variables = {f"PYICEBERG_CATALOG__DEFAULT__{name}": value for name, value in settings.items()}
    command = [Path(sys.executable).with_name("compaction-assets"), "plan", "servers.t"]
    try:
        done = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=60
        )
    finally:
        ended.set()
    said = " ".join(done.stderr.split())
    assert done.returncode == 1
    assert f"no answer within 1 s ({TIMEOUT})" in said
    assert "hush-hush" not in said


def test_a_commit_that_landed_in_silence_is_found(table, front, rest_table):
    staged = prepare(table)
    front.rule = held = HeldCommit(table, lands_first=True)
    assert staged.commit().snapshot_id == rest_table.head.snapshot_id
    assert held.release() == 200
    assert rest_table.strays() == set()


def test_a_commit_that_lands_after_the_timeout_finds_all_its_files(table, front, rest_table):
    staged = prepare(table)
    rest_table.delete_multiples_of(3)
    front.rule = held = HeldCommit(table)
    with pytest.raises(CommitOutcomeUnknownError, match="no answer within 2 s"):
        staged.commit()

    staged.discard()
    maintain(table, orphans_older_than="0s", allow_recent_orphans=True)
    assert held.release() == 200

    assert rest_table.compactions == 1
    assert len(rest_table.live_files) == 2, "an output, and the deletes that were carried over"
    assert staged.commit().snapshot_id == rest_table.head.snapshot_id
    assert all("/_compaction/" in stray for stray in rest_table.strays())


def test_a_commit_that_arrives_after_its_successor_brings_no_row_back(table, front, rest_table):
    staged = prepare(table)
    front.rule = held = HeldCommit(table)
    with pytest.raises(CommitOutcomeUnknownError):
        staged.commit()

    rest_table.delete_multiples_of(3)
    assert compact(table).work.files_removed >= 5
    assert held.release() == 409
    assert all(stray.endswith((".avro", ".json")) for stray in rest_table.strays())


def test_an_expiry_that_times_out_is_sent_again(table, front, rest_table):
    compact(table)
    front.rule = held = HeldCommit(table)
    assert len(maintain(table, expire_older_than="0s").expiry.snapshot_ids) == 1
    rest_table.grow(files=1)
    held.release()
    assert rest_table.strays() == set()


@pytest.mark.parametrize("fault", [Answer(429), Answer(503), None], ids=["429", "503", "drop"])
def test_reading_a_catalog_outlasts_passing_faults(
    fault, front, rest_table, s3_port, no_sdk_retries
):
    rest_table.grow().drop_an_orphan()
    asked = Counter()

    def every_other_read(request):
        asked[request.path] += request.method == "GET"
        return fault if request.method == "GET" and asked[request.path] % 2 else request.forward()

    front.rule = every_other_read
    catalog = open_catalog("rest", {"uri": front.uri, **s3_properties(s3_port)})
    front.rule = Request.forward
    table = catalog.load_table(rest_table.name)
    front.rule = every_other_read

    assert compact(table).files_after == 1
    assert maintain(table, **EVERYTHING).expiry.files
    assert rest_table.strays() <= {f"{rest_table.location}/data/failed.parquet"}


def test_a_throttled_commit_says_so_and_stays_staged(table, front, rest_table):
    with rest_table.table.transaction() as transaction:
        transaction.set_properties({"commit.retry.num-retries": "1"})
    front.rule = lambda request: Answer(429) if request.method == "POST" else request.forward()
    with pytest.raises(CompactionError, match="throttled the last of 2 attempts"):
        compact(table)
    front.rule = Request.forward
    assert compact(table).work.files_removed == 5
    assert rest_table.strays() == set()
