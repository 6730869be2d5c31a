"""Fewer requests to S3 than PyArrowFileIO makes, through obstore, and as the same identity.

pyarrow asks for a file's size before it reads it, takes three requests to write a small one, and
three to delete one, of which the last puts a folder marker. A shortcut that fails is never an
error: the FileIO is asked instead, and has the last word.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyarrow import fs as arrow_fs
from pyiceberg.io import FileIO

from compaction_assets.storage import local
from compaction_assets.storage.s3_identity import S3Identity

Result = TypeVar("Result")

_SCHEMES = ("s3://", "s3a://", "s3n://")
# obstore refuses or respells these, and XML would respell some in a batch of deletes.
_AWKWARD_KEY = re.compile(r"^/|/$|//|(^|/)\.\.?(/|$)|[\x00-\x1f\x7f]|^\s|\s$|^$")
# The two clients do not heed the same ones.
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
_FAILURES_IN_A_ROW = 8
_REQUEST_SECONDS = 60
# boto3 renews temporary credentials ten minutes ahead, and obstore asks five ahead.
_CREDENTIALS_LAST = timedelta(minutes=6)

_eager_filesystems: WeakKeyDictionary[FileIO, dict[str, Any]] = WeakKeyDictionary()


class UnansweredError(Exception):
    """Ask the FileIO."""


class Bucket:
    """Until it has read a file, it may be talking to another store, so it only reads."""

    def __init__(self, identity: S3Identity, name: str, region: str) -> None:
        from obstore.store import S3Store

        self._is_proven, self._failures = False, 0
        options: Any = {
            "allow_http": True,
            "timeout": timedelta(seconds=identity.request_seconds or _REQUEST_SECONDS),
            **({"proxy_url": identity.proxy} if identity.proxy else {}),
        }
        config: Any = {"region": region}
        if endpoint := identity.endpoint:
            if identity.is_virtual_hosted:
                endpoint = endpoint.replace("://", f"://{name}.", 1)
            # Under its second name too, or the variable AWS_ENDPOINT_URL_S3 would win.
            config |= dict.fromkeys(("endpoint", "aws_endpoint_url_s3"), endpoint.rstrip("/"))
        config["virtual_hosted_style_request"] = identity.is_virtual_hosted or not (
            endpoint or "." in name
        )
        self._store = S3Store(
            name,
            config=config,
            client_options=options,
            retry_config={"max_retries": 0},
            credential_provider=_credentials_of(identity),
        )

    @property
    def is_usable(self) -> bool:
        return self._is_proven or self._failures < _FAILURES_IN_A_ROW

    def read(self, key: str) -> pa.Buffer:
        data = self._ask(lambda: self._store.get(key).bytes(), needs_proof=False)
        self._is_proven = True
        return pa.py_buffer(data)

    def size_of(self, key: str) -> int:
        return self._ask(lambda: self._store.head(key)["size"])

    def delete(self, keys: Sequence[str]) -> None:
        self._ask(lambda: self._store.delete(keys), may_be_missing=False)

    def _ask(
        self, send: Callable[[], Result], *, needs_proof: bool = True, may_be_missing: bool = True
    ) -> Result:
        if needs_proof and not self._is_proven:
            raise UnansweredError
        try:
            return send()
        except BaseException as error:
            # A panic in Rust, as on a malformed answer, is no Exception and cannot be imported.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            is_missing = isinstance(error, FileNotFoundError)
            if is_missing and may_be_missing and self._is_proven:
                # Its text would quote the address that was asked for.
                raise FileNotFoundError from None
            self._failures += not is_missing
            raise UnansweredError from None


def locate(io: Any, location: str) -> tuple[Bucket, str]:
    """Its bucket and key. Raises `UnansweredError` where no shortcut applies."""
    if not (found := _parsed(io, location)):
        raise UnansweredError
    if not io.properties.get("s3.endpoint") and any(map(os.environ.get, _ENDPOINT_VARIABLES)):
        raise UnansweredError
    filesystem, path = found
    name, _, key = path.partition("/")
    bucket = _bucket(S3Identity.of(io.properties), name, filesystem.region, os.getpid())
    if not (bucket and bucket.is_usable) or _AWKWARD_KEY.search(key):
        raise UnansweredError
    return bucket, key


def create(io: Any, location: str) -> pa.NativeFile:
    """A stream that becomes a multipart upload only once it outgrows one part."""
    if not (found := _parsed(io, location)) or "s3.retry-strategy-impl" in io.properties:
        raise UnansweredError
    filesystem, path = found
    known, bucket = _eager_filesystems.setdefault(io, {}), path.partition("/")[0]
    if bucket not in known:
        rebuild, (settings,) = filesystem.__reduce__()
        known[bucket] = rebuild({**settings, "allow_delayed_open": True})
    return known[bucket].open_output_stream(path, compression=None)


def _parsed(io: Any, location: str) -> tuple[Any, str] | None:
    if not (location.startswith(_SCHEMES) and local.has_arrows_own_methods(io)):
        return None
    scheme, netloc, path = io.parse_location(location, io.properties)
    filesystem = io.fs_by_scheme(scheme, netloc)
    return (filesystem, path) if type(filesystem) is arrow_fs.S3FileSystem else None


@lru_cache(maxsize=16)
def _bucket(identity: S3Identity, name: str, region: str, process_id: int) -> Bucket | None:
    """A forked process cannot use its parent's connections."""
    with suppress(Exception):
        return Bucket(identity, name, region)
    return None


def _credentials_of(identity: S3Identity) -> Callable[[], Any]:
    """Raises if only pyarrow can find them, as it does those of a role where there is no boto3."""
    if identity.is_anonymous:
        raise UnansweredError
    keys = identity.key, identity.secret, identity.token
    if not (identity.key or identity.role):
        names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
        keys = (os.environ.get(names[0]), os.environ.get(names[1]), os.environ.get(names[2]))
    fields = "access_key_id", "secret_access_key", "token"
    if keys[0] and keys[1] and not identity.role:
        return lambda: {**dict(zip(fields, keys, strict=True)), "expires_at": None}
    if not (found := identity.boto3_session().get_credentials()):
        raise UnansweredError

    def current() -> Any:
        now, ends = found.get_frozen_credentials(), datetime.now(UTC) + _CREDENTIALS_LAST
        return {**dict(zip(fields, now[:3], strict=True)), "expires_at": ends}

    return current
