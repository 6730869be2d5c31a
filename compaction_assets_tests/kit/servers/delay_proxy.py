"""Put a distant server's latency in front of an HTTP server on loopback.

Bytes pass unchanged, so signatures hold. A request begins when the client speaks after an answer.
"""

import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

_CONTINUE = b"HTTP/1.1 100 "


class DelayProxy(ThreadingTCPServer):
    daemon_threads = True
    # A full queue would cost a client that opens many connections at once a second each.
    request_queue_size = 1024

    def __init__(self, upstream_port: int, delay_seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream_port, self.delay_seconds = upstream_port, delay_seconds
        self.requests = 0
        self.most_at_once: Counter[str] = Counter()
        """By method, the most requests that were held back together."""
        self._held: Counter[str] = Counter()
        self._counting = threading.Lock()

    def delay_request(self, method: str) -> None:
        with self._counting:
            self.requests += 1
            self._held[method] += 1
            self.most_at_once[method] = max(self.most_at_once[method], self._held[method])
        time.sleep(self.delay_seconds)
        with self._counting:
            self._held[method] -= 1


class _Connection(StreamRequestHandler):
    server: DelayProxy
    disable_nagle_algorithm = True
    is_answered = True

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            answering = (upstream, self.request, self.before_answering)
            answers = threading.Thread(target=_relay, args=answering, daemon=True)
            answers.start()
            _relay(self.request, upstream, self.before_asking)
            answers.join()

    def before_asking(self, data: bytes) -> None:
        if self.is_answered:
            self.is_answered = False
            self.server.delay_request(data[:8].partition(b" ")[0].decode("latin-1"))

    def before_answering(self, data: bytes) -> None:
        # The body that follows a go-ahead belongs to the same request.
        self.is_answered = not data.startswith(_CONTINUE)


def _relay(source: socket.socket, sink: socket.socket, before: Callable[[bytes], None]) -> None:
    # Either side may hang up at any time, and the other then sees the same.
    with suppress(OSError):
        while data := source.recv(1 << 20):
            before(data)
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def delay_proxy(upstream_port: int, delay_seconds: float) -> Iterator[DelayProxy]:
    with DelayProxy(upstream_port, delay_seconds) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
