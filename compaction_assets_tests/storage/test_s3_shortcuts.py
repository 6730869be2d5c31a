"""The savings on requests to S3, against a store that answers every request in one way."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets import storage
from compaction_assets.storage import objects
from compaction_assets_tests.kit.servers.s3_server import s3_properties

FILE = bytes(3 * 2**20)
ABOUT_ANOTHER_KEY = (
    b"<DeleteResult><Error><Key>other</Key><Code>AccessDenied</Code><Message>no</Message>"
    b"</Error></DeleteResult>"
)


class Store(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.reads += 1
        self.answer(FILE)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(ABOUT_ANOTHER_KEY)

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", self.date_time_string())
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def store():
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        server.reads = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def io_of(store):
    return PyArrowFileIO(s3_properties(store.server_port))


def test_batch_with_a_senseless_answer_is_left_to_single_deletes(store):
    io, locations = io_of(store), ["s3://lake/a", "s3://lake/b"]
    assert storage.read_bytes(io, locations[0]) == FILE

    assert objects.delete_batch(io, locations) == locations


def test_remembered_files_do_not_grow_with_the_open_tables(store):
    tables = [io_of(store) for _ in range(5)]

    for io in tables * 2:
        assert storage.read_immutable(io, "s3://lake/manifest.avro") == FILE

    # Two of them fit into 8 MiB.
    assert store.reads == 10 - 2
