"""What S3 does on a bad day, as rules for a proxy. Codes and texts are those of S3's errors."""

import re
import threading
from collections import Counter
from dataclasses import replace
from urllib.parse import parse_qs

from pyarrow.fs import AwsStandardS3RetryStrategy

from compaction_assets_tests.kit.servers.fault_proxy import Answer, Request, Rule


def s3_error(status: int, code: str, message: str, more: str = "") -> Answer:
    error = f"<Error><Code>{code}</Code><Message>{message}</Message>{more}</Error>"
    return Answer(status, error.encode(), {"Content-Type": "application/xml"})


def _drop_the_answer(request: Request) -> None:
    request.forward()


FAULTS: dict[str, Rule] = {
    "503": lambda _: s3_error(503, "SlowDown", "Please reduce your request rate."),
    # A gateway's, in none of S3's forms.
    "429": lambda _: Answer(429, b"Too Many Requests"),
    "500": lambda _: s3_error(500, "InternalError", "We encountered an internal error."),
    "drop-before": lambda _: None,
    "drop-during": lambda request: replace(request.forward(), is_cut=True),
    "drop-after": _drop_the_answer,
}


class NoRetries(AwsStandardS3RetryStrategy):
    """For `s3.retry-strategy-impl`."""

    def __init__(self) -> None:
        super().__init__(max_attempts=1)


def operation(request: Request) -> str:
    query = parse_qs(request.path.partition("?")[2], keep_blank_values=True)
    by_query = {
        "list-type": "list",
        "delete": "delete",
        "uploads": "begin upload",
        "partNumber": "upload part",
        "uploadId": "end upload",
    }
    by_method = {"HEAD": "head", "GET": "read", "PUT": "write", "DELETE": "delete"}
    return next((by_query[key] for key in by_query if key in query), by_method.get(request.method))


class EachKindOnce:
    """Fails the first request of each operation on each kind of file, such as a manifest list."""

    def __init__(self, fault: Rule, otherwise: Rule = Request.forward) -> None:
        self.fault, self.otherwise = fault, otherwise
        self.seen, self._lock = Counter(), threading.Lock()

    @property
    def operations(self) -> set[str]:
        return {name for name, _ in self.seen}

    def __call__(self, request: Request) -> Answer | None:
        name = request.path.partition("?")[0].rpartition("/")[2]
        kind = operation(request), re.sub(r"[0-9a-f-]{4,}|\d", "", name)
        with self._lock:
            self.seen[kind] += 1
            is_first = self.seen[kind] == 1
        return self.fault(request) if is_first else self.otherwise(request)


class Nth:
    """Fails one request, counted from 0."""

    def __init__(self, number: int, fault: Rule) -> None:
        self.number, self.fault, self.requests = number, fault, 0

    def __call__(self, request: Request) -> Answer | None:
        self.requests += 1
        return self.fault(request) if self.requests - 1 == self.number else request.forward()
