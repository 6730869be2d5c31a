"""An HTTP proxy on loopback, in which a test decides what becomes of each request."""

import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_FRAMING = ("content-length", "transfer-encoding", "connection")


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    is_cut: bool = False
    """The connection breaks halfway through it."""


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    upstream_port: int

    def forward(self) -> Answer:
        """Headers pass unchanged, so signatures hold."""
        with closing(HTTPConnection("127.0.0.1", self.upstream_port, timeout=60)) as upstream:
            upstream.putrequest(self.method, self.path, skip_host=True, skip_accept_encoding=True)
            for name, value in self.headers.items():
                upstream.putheader(name, value)
            upstream.endheaders(self.body, encode_chunked="Transfer-Encoding" in self.headers)
            answer = upstream.getresponse()
            framing = _FRAMING[1:] if self.method == "HEAD" else _FRAMING
            headers = {n: value for n, value in answer.getheaders() if n.lower() not in framing}
            return Answer(answer.status, answer.read(), headers)


Rule = Callable[[Request], Answer | None]
"""None drops the connection."""


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream_port: int, rule: Rule) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream_port, self.rule = upstream_port, rule
        self.port = self.server_address[1]
        self.uri = f"http://127.0.0.1:{self.port}"


@contextmanager
def proxy(upstream: int | str, rule: Rule = Request.forward) -> Iterator[Proxy]:
    """`upstream` is a port, or an address that ends in one. `rule` can be changed later."""
    with Proxy(int(str(upstream).rpartition(":")[2]), rule) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Connection(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def handle_expect_100(self) -> bool:
        # With no body to wait for, the answer would follow at once. If Azure's C++ client gets
        # both in one read, it takes the end of the headers for XML, and aborts the process.
        return self.headers["Content-Length"] == "0" or super().handle_expect_100()

    def relay(self) -> None:
        upstream = self.server.upstream_port
        answer = self.server.rule(
            Request(self.command, self.path, self.headers, self.read_body(), upstream)
        )
        if answer is None:
            self.close_connection = True
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return
        body = b"" if self.command == "HEAD" else answer.body
        if answer.is_cut:
            self.close_connection = True
            if not body:
                return
        self.send_response_only(answer.status)
        for name, value in ({"Content-Length": str(len(body))} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if answer.is_cut else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)
