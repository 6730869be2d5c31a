"""GCS and Azure as tests meet them. The errors' codes and texts are those of the real services."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from compaction_assets_tests.kit.servers import emulators
from compaction_assets_tests.kit.servers.emulators import ACCOUNT, BUCKET
from compaction_assets_tests.kit.servers.fault_proxy import Answer
from compaction_assets_tests.servers.s3_tables import FILE_IOS, Mirror

# pyarrow has no setting for the waits of its Azure client.
_AT_ONCE = {"x-ms-retry-after-ms": "1"}


def gcs_error(status: int, reason: str, message: str) -> Answer:
    detail = {"message": message, "domain": "global", "reason": reason}
    body = json.dumps({"error": {"code": status, "message": message, "errors": [detail]}})
    return Answer(status, body.encode(), {"Content-Type": "application/json"})


def azure_error(status: int, code: str, message: str) -> Answer:
    body = (
        '<?xml version="1.0" encoding="utf-8"?>'
        f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    )
    headers = {"Content-Type": "application/xml", "x-ms-error-code": code} | _AT_ONCE
    return Answer(status, body.encode(), headers)


ERRORS = {
    "gcs": {
        "throttled": gcs_error(429, "rateLimitExceeded", "The rate of requests is too high."),
        "failed": gcs_error(503, "backendError", "We encountered an internal error."),
        "gateway": Answer(502, b"Bad Gateway", _AT_ONCE),
        "dropped": None,
        "expired": gcs_error(401, "authError", "Invalid Credentials"),
        "denied": gcs_error(403, "forbidden", "Caller does not have storage.objects.get access."),
    },
    "azure": {
        "throttled": azure_error(503, "ServerBusy", "Ingress is over the account limit."),
        "failed": azure_error(500, "OperationTimedOut", "Operation could not be completed."),
        "gateway": Answer(502, b"Bad Gateway", _AT_ONCE),
        "dropped": None,
        "expired": azure_error(
            403, "AuthenticationFailed", "Server failed to authenticate the request."
        ),
        "denied": azure_error(
            403, "AuthorizationPermissionMismatch", "This request is not authorized."
        ),
    },
}


@dataclass(frozen=True)
class Cloud:
    name: str
    file_io: str
    root: str
    settings: Callable[..., dict[str, str]]

    def properties(self, port: int, *token: str) -> dict[str, str]:
        return self.settings(port, *token) | {"py-io-impl": FILE_IOS[self.file_io]}


WITH_ACCOUNT = f"{BUCKET}@{ACCOUNT}.dfs.core.windows.net"
CLOUDS = {
    f"{cloud.name}-{cloud.file_io}": cloud
    for cloud in [
        Cloud("gcs", "pyarrow", f"gs://{BUCKET}", emulators.gcs_properties),
        Cloud("gcs", "fsspec", f"gs://{BUCKET}", emulators.gcs_properties),
        Cloud("azure", "pyarrow", f"abfss://{BUCKET}", emulators.azure_properties),
        Cloud("azure", "fsspec", f"abfss://{WITH_ACCOUNT}", emulators.azure_properties),
    ]
}


class CloudMirror(Mirror):
    def __init__(self, cloud: Cloud, *arguments) -> None:
        self._cloud = cloud
        super().__init__(*arguments)

    def _connect(self, port: int):
        scheme = self._cloud.root.partition(":")[0]
        return emulators.filesystem_of(scheme, self._cloud.settings(port))


def new_token(cloud: Cloud) -> str:
    """No two are alike. Azurite checks a SAS token as Azure does."""
    if cloud.name == "gcs":
        return secrets.token_hex(16)
    from azure.storage.blob import generate_container_sas

    end = datetime.now(UTC) + timedelta(seconds=3600 + secrets.randbelow(10**7))
    key = emulators.ACCOUNT_KEY
    return generate_container_sas(ACCOUNT, BUCKET, key, permission="racwdl", expiry=end)
