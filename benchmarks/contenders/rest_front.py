"""Serve a catalog's benchmark table over Iceberg's REST protocol, on loopback.

Only what a compactor calls is served: the configuration, loading the table and committing.
It runs in the harness, so its CPU and memory are not charged to the peer.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import CommitTableRequest, CommitTableResponse, Table

from benchmarks.contenders.runners.job import TABLE

_NAMESPACE, _NAME = TABLE.split(".")
_TABLE_ROUTE = f"/v1/namespaces/{_NAMESPACE}/tables/{_NAME}"


@contextmanager
def rest_front(catalog: Catalog, storage: dict[str, str]) -> Iterator[str]:
    """Yield the address of a REST catalog that is backed by `catalog` and hands out `storage`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            route = urlsplit(self.path).path
            if route == "/v1/config":
                self.reply(HTTPStatus.OK, json.dumps({"defaults": {}, "overrides": {}}))
            elif route == _TABLE_ROUTE:
                self.reply_with_table(catalog.load_table(TABLE))
            else:
                self.refuse(HTTPStatus.NOT_FOUND, f"{route} is not served")

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path != _TABLE_ROUTE:
                self.refuse(HTTPStatus.NOT_FOUND, f"{self.path} is not served")
                return
            identifier = {"namespace": [_NAMESPACE], "name": _NAME}
            request = CommitTableRequest.model_validate(body | {"identifier": identifier})
            table = catalog.load_table(TABLE)
            try:
                committed = catalog.commit_table(table, request.requirements, request.updates)
            except CommitFailedException as error:
                self.refuse(HTTPStatus.CONFLICT, str(error))
            else:
                self.reply_with_table(committed)

        def reply_with_table(self, table: Table | CommitTableResponse) -> None:
            metadata = json.loads(table.metadata.model_dump_json())
            body = {"metadata-location": table.metadata_location, "metadata": metadata}
            self.reply(HTTPStatus.OK, json.dumps(body | {"config": storage}))

        def refuse(self, status: HTTPStatus, message: str) -> None:
            error = {"message": message, "type": status.phrase, "code": status.value}
            self.reply(status, json.dumps({"error": error}))

        def reply(self, status: HTTPStatus, body: str) -> None:
            payload = body.encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

        def log_message(self, format: str, *args: object) -> None:
            """Keep requests out of the benchmark's output."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
