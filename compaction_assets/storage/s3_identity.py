"""Who pyiceberg's PyArrowFileIO is to S3, so that other clients can be the same."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_TRUE = ("y", "yes", "t", "true", "on", "1")


@dataclass(frozen=True, kw_only=True)
class S3Identity:
    endpoint: str | None
    region: str | None
    key: str | None = field(repr=False)
    secret: str | None = field(repr=False)
    token: str | None = field(repr=False)
    role: str | None
    session_name: str | None
    is_anonymous: bool
    is_virtual_hosted: bool
    proxy: str | None = field(repr=False)
    connect_seconds: float | None
    request_seconds: float | None

    @classmethod
    def of(cls, properties: Mapping[str, Any]) -> "S3Identity":
        def either(name: str) -> str | None:
            return properties.get(f"s3.{name}") or properties.get(f"client.{name}") or None

        def seconds(name: str) -> float | None:
            return float(given) if (given := properties.get(f"s3.{name}")) else None

        def is_true(name: str) -> bool:
            return str(properties.get(f"s3.{name}", "")).lower() in _TRUE

        variables = map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
        endpoint = properties.get("s3.endpoint") or next(filter(None, variables), None)
        return cls(
            endpoint=f"https://{endpoint}" if endpoint and "://" not in endpoint else endpoint,
            region=either("region"),
            key=either("access-key-id"),
            secret=either("secret-access-key"),
            token=either("session-token"),
            role=either("role-arn"),
            session_name=either("role-session-name"),
            is_anonymous=is_true("anonymous"),
            is_virtual_hosted=is_true("force-virtual-addressing"),
            proxy=properties.get("s3.proxy-uri"),
            connect_seconds=seconds("connect-timeout"),
            request_seconds=seconds("request-timeout"),
        )

    def boto3_session(self) -> Any:
        import boto3
        import botocore.session
        from botocore.credentials import AssumeRoleCredentialFetcher, DeferredRefreshableCredentials

        own = botocore.session.get_session()
        if self.key and self.secret:
            own.set_credentials(self.key, self.secret, self.token)
        if self.region:
            own.set_config_variable("region", self.region)
        if not self.role:
            return boto3.Session(botocore_session=own)
        named = {"RoleSessionName": self.session_name} if self.session_name else None
        fetcher = AssumeRoleCredentialFetcher(
            own.create_client, own.get_credentials(), self.role, named
        )
        assumed = botocore.session.get_session()
        # botocore has no public way to give a session credentials that refresh themselves.
        assumed._credentials = DeferredRefreshableCredentials(fetcher.fetch_credentials, "sts")
        return boto3.Session(botocore_session=assumed, region_name=self.region)

    def boto3_client(self, **settings: Any) -> Any:
        from botocore import UNSIGNED
        from botocore.config import Config

        own = {
            "signature_version": UNSIGNED if self.is_anonymous else None,
            "s3": {"addressing_style": "virtual"} if self.is_virtual_hosted else None,
            "proxies": {"http": self.proxy, "https": self.proxy} if self.proxy else None,
            "connect_timeout": self.connect_seconds,
            "read_timeout": self.request_seconds,
        }
        config = Config(**settings, **{name: value for name, value in own.items() if value})
        return self.boto3_session().client("s3", endpoint_url=self.endpoint, config=config)
