"""A rule that puts OAuth and a remote signer in front of a REST catalog."""

import json
import secrets
from urllib.parse import parse_qs, urlparse

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from compaction_assets_tests.kit.servers.fault_proxy import Answer, Request

CREDENTIAL = "client:dummy"


class Gatekeeper:
    """With `keys`, S3's properties, it signs requests and tells clients to have them signed."""

    def __init__(self, keys: dict[str, str] | None = None) -> None:
        self.keys = keys
        self.expired_status = 401
        self.listing_status = 200
        """Anything else refuses to sign listings: 403, or 400 as Nessie does."""
        self.tokens: list[str] = []
        self.refused: list[str] = []
        self._valid: set[str] = set()
        self._used: set[str] = set()

    def expire_all(self) -> None:
        """Except those still on their way to the catalog: no real token is that short-lived."""
        self._valid -= self._used

    def __call__(self, request: Request) -> Answer:
        if request.path.endswith("/oauth/tokens"):
            self.tokens.append(token := secrets.token_hex(16))
            self._valid.add(f"Bearer {token}")
            return _json(200, {"access_token": token, "token_type": "bearer", "expires_in": 3600})
        if request.headers["Authorization"] not in self._valid:
            self.refused.append(f"{request.method} {request.path}")
            return error(self.expired_status, "The token has expired")
        if request.path.endswith("/sign"):
            return self._sign(request.path.split("/")[-2], json.loads(request.body))
        self._used.add(request.headers["Authorization"])
        answer = request.forward()
        is_load = request.method == "GET" and "/tables/" in request.path
        if not self.keys or not is_load or answer.status != 200:
            return answer
        # As in Nessie and Lakekeeper, each table has an endpoint that signs only for it.
        name = request.path.partition("?")[0].rpartition("/")[2]
        config = {"s3.signer": "S3V4RestSigner", "s3.signer.endpoint": f"v1/{name}/sign"}
        return _json(200, json.loads(answer.body) | {"config": config})

    def _sign(self, table: str, asked: dict) -> Answer:
        query = parse_qs(urlparse(asked["uri"]).query, keep_blank_values=True)
        if "list-type" in query and self.listing_status != 200:
            return error(self.listing_status, "Listings are not signed")
        if table not in asked["uri"] and "delete" not in query:
            return error(403, "Not a file of this table")
        given = {name: values[0] for name, values in asked["headers"].items()}
        request = AWSRequest(asked["method"], asked["uri"], given)
        credentials = Credentials(self.keys["s3.access-key-id"], self.keys["s3.secret-access-key"])
        _Signer(credentials, "s3", asked["region"]).add_auth(request)
        added = {name: [value] for name, value in request.headers.items() if name not in given}
        return _json(200, {"uri": asked["uri"], "headers": added})


class _Signer(S3SigV4Auth):
    def payload(self, request) -> str:
        """A signer never sees the body."""
        return "UNSIGNED-PAYLOAD"


def error(status: int, message: str) -> Answer:
    return _json(status, {"error": {"message": message, "type": "Refused", "code": status}})


def _json(status: int, content: dict) -> Answer:
    return Answer(status, json.dumps(content).encode(), {"Content-Type": "application/json"})
