"""A directory on S3: kills, leases that lapse, and stores without conditional puts."""

import http.client
import itertools
import os
import signal
import tempfile
import threading
import time
import uuid
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from compaction_assets import CompactionError, Directory, Policy, UnsupportedTableError, prepare
from compaction_assets.directory.stores import lease
from compaction_assets.directory.stores.s3_store import S3Store
from compaction_assets.directory.target import DirectoryTarget
from compaction_assets_tests.directory import swap_archives as shapes
from compaction_assets_tests.directory.swap_steps import (
    JOURNAL,
    LOCK,
    Moment,
    before_each_step,
    exit_code,
    in_swap,
    killed_at,
    on,
    start,
)
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties

pytestmark = pytest.mark.servers


class S3Archive(shapes.Archive):
    def __init__(self, s3, port, prefix=""):
        self._s3, self._prefix = s3, f"{uuid.uuid4().hex}{prefix}/"
        super().__init__(Directory(f"s3://{BUCKET}/{self._prefix}", s3_properties(port)))

    def put(self, name, data):
        self._s3.put_object(Bucket=BUCKET, Key=self._prefix + name, Body=data)

    def names(self):
        found = self._s3.list_objects_v2(Bucket=BUCKET, Prefix=self._prefix)["Contents"]
        return sorted(at["Key"][len(self._prefix) :] for at in found if at["Key"][-1] != "/")

    def contents(self):
        return {
            name: self._s3.get_object(Bucket=BUCKET, Key=self._prefix + name)["Body"].read()
            for name in self.names()
        }

    def rows(self):
        with tempfile.TemporaryDirectory() as folder:
            for number, (name, data) in enumerate(self.contents().items()):
                Path(folder, f"{number}{Path(name).suffix}").write_bytes(data)
            return shapes.rows_under(folder)


def keys(port):
    properties = s3_properties(port)
    return properties["s3.access-key-id"], properties["s3.secret-access-key"]


@pytest.fixture(scope="module")
def s3(s3_port):
    session = boto3.Session(*keys(s3_port), region_name="us-east-1")
    return session.client("s3", endpoint_url=f"http://127.0.0.1:{s3_port}")


@pytest.fixture
def archive(s3, s3_port):
    return S3Archive(s3, s3_port)


@pytest.fixture
def leases_lapse_at_once(monkeypatch):
    real = S3Store.idle_note
    monkeypatch.setattr(S3Store, "idle_note", lambda store, location, _: real(store, location, -5))


@pytest.mark.usefixtures("leases_lapse_at_once")
@pytest.mark.parametrize(
    ("shape", "counts"),
    [
        (shapes.reused_name, lambda verb, name: (verb, name) != ("write", LOCK)),
        (shapes.reused_parts, in_swap),
        (shapes.deduplicated, in_swap),
    ],
    ids=["reused_name", "reused_parts", "deduplicated"],
)
def test_kill_at_each_step_and_again_in_recovery_keeps_each_row_once(s3, s3_port, shape, counts):
    for number in itertools.count():
        archive = S3Archive(s3, s3_port)
        outputs = shape(archive)
        if not killed_at(number, archive.compact, counts):
            break
        archive.assert_none_missing()
        if f"t/{JOURNAL}" in archive.names():
            killed_at(1, archive.compact, in_swap)
            archive.assert_none_missing()

        archive.compact()

        archive.assert_exact()
        assert archive.names() == outputs
    assert number >= 8


@pytest.mark.usefixtures("leases_lapse_at_once")
def test_kill_at_each_step_of_an_undo_keeps_each_row_once(s3, s3_port):
    def undo():
        return DirectoryTarget(archive.subject, Policy()).undo(dry_run=False)

    for number in itertools.count():
        archive = S3Archive(s3, s3_port)
        shapes.reused_name(archive)
        before = archive.contents()
        archive.compact(keep_originals="1d")
        assert archive.names() == ["t/t.parquet"]
        if not killed_at(number, undo, in_swap):
            break
        archive.assert_none_missing()

        assert not undo().left

        assert archive.contents() == before
    assert number >= 6


@pytest.mark.usefixtures("leases_lapse_at_once")
def test_holder_paused_at_each_step_does_no_harm_after_a_takeover(s3, s3_port):
    for number in itertools.count():
        archive = S3Archive(s3, s3_port)
        shapes.reused_name(archive)

        def work(archive=archive):
            try:
                archive.compact()
            except CompactionError:
                os._exit(3)

        holder = start(work, Moment(number, lambda: os.kill(os.getpid(), signal.SIGSTOP), in_swap))
        state = os.waitid(os.P_PID, holder.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if state.si_code != os.CLD_STOPPED:
            break
        try:
            archive.compact()
            archive.add("t/a.parquet", [98])
            archive.add("t/c.parquet", [99])
            archive.compact()
            archive.add("t/a.parquet", [97])
        finally:
            os.kill(holder.pid, signal.SIGCONT)

        code = exit_code(holder)
        assert code in (0, 3)
        assert archive.rows() == archive.expected
        if code:
            # A holder that has noticed the takeover leaves its journal to the next run.
            archive.compact()
        archive.assert_exact()
    assert number == 6


def test_lease_holds_while_it_is_renewed_and_lapses_after_a_kill(archive, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1.5)
    monkeypatch.setattr(lease, "LOCK_WAIT_SECONDS", 4)
    outputs = shapes.one_batch(archive)
    store = S3Store(archive.subject.path, archive.subject.properties)
    with store.lock(f"{store.root}/t") as check:
        with pytest.raises(CompactionError, match="Another compactor"):
            archive.compact()
        check()

    assert killed_at(0, archive.compact, on("promote", ".parquet"))
    assert f"t/{LOCK}" in archive.names()
    killed = time.monotonic()
    archive.compact()

    assert time.monotonic() - killed > 0.5
    archive.assert_exact()
    assert archive.names() == outputs


def test_stranger_under_an_outputs_name_is_untouched(archive):
    shapes.one_batch(archive)
    stranger = Moment(0, lambda: archive.add("t/t.parquet", [99]), on("promote", "t.parquet"))

    with before_each_step(stranger):
        archive.compact()

    archive.assert_exact()
    assert archive.names() == ["t/t.parquet", "t/t_pt001.parquet"]


def test_input_replaced_since_the_plan_stops_the_swap(archive):
    shapes.one_batch(archive)
    staged = prepare(archive.subject)
    archive.add("t/b.parquet", range(30, 40))
    archive.forget(range(10, 20))

    assert "b.parquet was changed" in staged.commit().conflicts["t"]

    archive.assert_exact()


def test_odd_keys_stay_text(s3, s3_port):
    odd = " a#b?c=%20+[é]*"
    archive = S3Archive(s3, s3_port, odd)
    archive.add(f"{odd}/{odd}1.parquet", [1])
    archive.add(f"{odd}/{odd}2.parquet", [2])

    archive.compact()

    archive.assert_exact()
    assert len(archive.names()) == 1


def test_prefix_inside_a_table_is_refused(archive):
    shapes.one_batch(archive)
    archive.put("_delta_log/00000000000000000000.json", b"{}")

    with pytest.raises(UnsupportedTableError, match="Delta"):
        prepare(Directory(f"{archive.subject.path}t", archive.subject.properties))


@contextmanager
def proxy_without(header, port):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            dropped = (header.lower(), "authorization", "expect", "host", "x-amz-date")
            kept = {
                name: text for name, text in self.headers.items() if name.lower() not in dropped
            }
            # The header was signed, so the request is signed again.
            request = AWSRequest(self.command, f"http://127.0.0.1:{port}{self.path}", kept, body)
            S3SigV4Auth(Credentials(*keys(port)), "s3", "us-east-1").add_auth(request)
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as upstream:
                upstream.request(self.command, self.path, body, dict(request.headers))
                answer = upstream.getresponse()
                data = answer.read()
            self.send_response_only(answer.status)
            for name, text in answer.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, text)
            if answer.getheader("Content-Length") is None:
                self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_port
        finally:
            proxy.shutdown()


@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
def test_store_that_ignores_a_condition_is_refused(s3, s3_port, header):
    with proxy_without(header, s3_port) as port:
        archive = S3Archive(s3, port)
        shapes.one_batch(archive)
        before = archive.contents()

        with pytest.raises(UnsupportedTableError, match="conditional puts"):
            archive.compact()

    assert archive.contents() == before
