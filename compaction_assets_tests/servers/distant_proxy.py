"""A fault proxy in another process: pyarrow's GCS and Azure clients hold the GIL in some calls."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.pool import Pool

from compaction_assets_tests.kit.servers.fault_proxy import Answer, Proxy, Request, proxy

_open = ExitStack()
_proxies: dict[int, Proxy] = {}


@dataclass
class Gate:
    """Gives `answer` to the first requests that match, and counts the parts of uploads."""

    answer: Answer | None = None
    times: int = 0
    method: str = "GET HEAD PUT POST DELETE"
    at: str = ""
    """A pattern in the path, or text near the start of the body."""
    is_final: bool = False
    """A token that was refused once is refused from then on."""
    spent: set[str] = field(default_factory=set)
    parts: int = 0

    def __call__(self, request: Request) -> Answer | None:
        signature = re.search(r"sig=([^&]+)", request.path)
        token = signature[1] if signature else request.headers["Authorization"]
        if token in self.spent:
            return self._refusal(request)
        is_meant = re.search(self.at, request.path) or self.at.encode() in request.body[:500]
        if self.times > 0 and is_meant and request.method in self.method:
            self.times -= 1
            if self.is_final:
                self.spent.add(token)
            return self._refusal(request)
        self.parts += len(request.body) > 2**16
        answer = request.forward()
        # Azurite's names are in lower case, and aiohttp refuses a second Content-Length.
        answer.headers = {
            n.replace("content-length", "Content-Length"): value
            for n, value in answer.headers.items()
        }
        return answer

    def _refusal(self, request: Request) -> Answer | None:
        if not self.answer or request.method != "HEAD":
            return self.answer
        # As on Azure. Its C++ client aborts the process over an empty body that is called XML.
        headers = {name: value for name, value in self.answer.headers.items() if "x-ms" in name}
        return Answer(self.answer.status, headers=headers)


@dataclass
class DistantProxy:
    process: Pool
    port: int

    @property
    def gate(self) -> Gate:
        return self.process.apply(_gate, [self.port])

    @gate.setter
    def gate(self, gate: Gate) -> None:
        self.process.apply(_gate, [self.port, gate])


@contextmanager
def distant_proxy(process: Pool, upstream: int) -> Iterator[DistantProxy]:
    """`process` is a pool of one."""
    try:
        yield DistantProxy(process, process.apply(_start, [upstream]))
    finally:
        process.apply(_stop)


def _start(upstream: int) -> int:
    server = _open.enter_context(proxy(upstream, Gate()))
    _proxies[server.port] = server
    return server.port


def _stop() -> None:
    _open.close()


def _gate(port: int, gate: Gate | None = None):
    _proxies[port].rule = gate or _proxies[port].rule
    return _proxies[port].rule
