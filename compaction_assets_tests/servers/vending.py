"""Temporary keys: a rule that makes a REST catalog vend them, and one that makes S3 check them."""

import json
import re
import secrets
import time

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from compaction_assets_tests.kit.servers.fault_proxy import Answer, Request
from compaction_assets_tests.kit.servers.s3_server import s3_properties
from compaction_assets_tests.servers.s3_faults import s3_error

_TOKEN = "X-Amz-Security-Token"


class Vendor:
    def __init__(self, *, lifetime_seconds: float = 3600, announces: bool = False) -> None:
        self.lifetime_seconds, self._announces = lifetime_seconds, announces
        self.secrets: list[str] = []
        self.refusals = 0
        self.used: set[str] = set()
        self._ends: dict[str, float] = {}

    def expire_all(self) -> None:
        self._ends = dict.fromkeys(list(self._ends), 0)

    def catalog(self, request: Request) -> Answer:
        answer = request.forward()
        if request.method != "GET" or answer.status != 200 or "/tables/" not in request.path:
            return answer
        token, secret = secrets.token_hex(16), secrets.token_hex(16)
        self.secrets += [token, secret]
        self._ends[token] = end = time.time() + self.lifetime_seconds
        keys = {
            "s3.access-key-id": "ASIA",
            "s3.secret-access-key": secret,
            "s3.session-token": token,
        }
        if self._announces:
            keys["s3.session-token-expires-at-ms"] = str(int(end * 1000))
        table = json.loads(answer.body)
        table["storage-credentials"] = [{"prefix": table["metadata"]["location"], "config": keys}]
        return Answer(200, json.dumps(table).encode(), {"Content-Type": "application/json"})

    def storage(self, request: Request) -> Answer:
        token = request.headers[_TOKEN]
        if token not in self._ends:
            return s3_error(403, "AccessDenied", "Access Denied")
        if time.time() > self._ends[token]:
            self.refusals += 1
            echo = f"<Token-0>{token}</Token-0>"
            return s3_error(400, "ExpiredToken", "The provided token has expired.", echo)
        self.used.add(token)
        return _with_the_real_keys(request).forward()


class _Signer(S3SigV4Auth):
    def _modify_request_before_signing(self, request) -> None:
        """The client's date and body hash stay."""
        request.context["timestamp"] = request.headers["X-Amz-Date"]


def _with_the_real_keys(request: Request) -> Request:
    headers, keys = request.headers, s3_properties(request.upstream_port)
    names = re.search(r"SignedHeaders=([^,]+)", headers["Authorization"])[1].split(";")
    del headers[_TOKEN], headers["Authorization"]
    signed = {name: headers[name] for name in names if name in headers}
    copy = AWSRequest(request.method, f"http://{headers['Host']}{request.path}", signed)
    credentials = Credentials(keys["s3.access-key-id"], keys["s3.secret-access-key"])
    _Signer(credentials, "s3", keys["s3.region"]).add_auth(copy)
    headers["Authorization"] = copy.headers["Authorization"]
    return request
