"""A directory on S3. pyarrow moves the data, and boto3 does what needs an ETag or a condition."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from email.utils import parsedate_to_datetime
from typing import Any

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets.directory.stores.lease import leased
from compaction_assets.directory.stores.store import Folder, Identity, inside
from compaction_assets.errors import InvalidPolicyError, UnsupportedTableError
from compaction_assets.storage import MAX_CONCURRENT_REQUESTS, MissingFileError, accessing, count
from compaction_assets.storage.s3_identity import S3Identity
from compaction_assets.storage.tally import Kind

_PROBE = ".compaction.probe"
_MAX_COPY_BYTES = 5 * 2**30
_IN_ONE_PIECE = TransferConfig(multipart_threshold=_MAX_COPY_BYTES, use_threads=False)
_NOT_FOUND, _CONFLICT, _CONDITION_FAILED, _NOT_IMPLEMENTED = 404, 409, 412, 501
_REFUSED = (_NOT_FOUND, _CONFLICT, _CONDITION_FAILED)


class _LiteralKeys(PyArrowFileIO):
    @staticmethod
    def parse_location(location: str, properties: Any = None) -> tuple[str, str, str]:
        # pyiceberg would cut a key at `#` or `?`.
        path = location.partition("://")[2]
        return "s3", path.partition("/")[0], path


class S3Store:
    requests_at_once = MAX_CONCURRENT_REQUESTS

    def __init__(self, path: str, properties: Mapping[str, str]) -> None:
        self.root = "s3://" + path.partition("://")[2].rstrip("/")
        with accessing(self.root, "reach"):
            self._s3 = S3Identity.of(properties).boto3_client(
                max_pool_connections=MAX_CONCURRENT_REQUESTS + 1,
                retries={"mode": "standard", "max_attempts": 8},
            )
        # Both clients must talk to one store, wherever its settings came from.
        found = {"s3.region": self._s3.meta.region_name}
        if not self._s3.meta.endpoint_url.endswith(".amazonaws.com"):
            found["s3.endpoint"] = self._s3.meta.endpoint_url
        else:
            found["s3.resolve-region"] = "true"
        self.io: FileIO = _LiteralKeys({**found, **properties})
        self._s3.meta.events.register("before-call.s3", self._count)

    def _count(self, model: Any, **_: Any) -> None:
        kinds: dict[str, Kind] = {"GET": "get", "HEAD": "head", "DELETE": "delete"}
        kind = "list" if model.name.startswith("List") else kinds.get(model.http["method"], "put")
        count(self.io, self.root, kind)

    def parents(self, folder: str) -> list[str]:
        parts = folder.split("/")
        return ["/".join(parts[:end]) for end in range(len(parts) - 1, 2, -1)]

    def list_folder(self, location: str) -> Folder:
        address = _address(f"{location}/")
        prefix, files, folders = address["Key"], {}, set()
        with accessing(location, "list"):
            for page in self._s3.get_paginator("list_objects_v2").paginate(
                Bucket=address["Bucket"], Prefix=prefix, Delimiter="/"
            ):
                for item in page.get("Contents", ()):
                    files[item["Key"][len(prefix) :]] = _identity(item, item["Size"])
                folders |= {at["Prefix"][len(prefix) : -1] for at in page.get("CommonPrefixes", ())}
        files.pop("", None)
        return Folder(location, files, frozenset(folders - {""}))

    def look_into(self, folder: str) -> Folder:
        # One request tells of a thousand names.
        return self.list_folder(folder)

    def identity(self, location: str) -> Identity | None:
        head = self._call("look for", self._s3.head_object, location)
        return head and _identity(head, head["ContentLength"])

    def has_content(self, location: str) -> bool:
        return bool((found := self.identity(location)) and found.size_bytes)

    def why_undeletable(self, folder: str, names: Iterable[str]) -> str | None:
        """S3 tells only by deleting."""
        return None

    def try_deleting(self, folder: str) -> None:
        # A key that is never written. A store may ignore a condition that would spare a real one.
        self.delete(inside(folder, _PROBE))

    def read_tail(self, location: str, length: int) -> bytes:
        answer = self._call("read", self._s3.get_object, location, Range=f"bytes=-{length}")
        if not answer:
            raise MissingFileError(f"Cannot read {location}: it does not exist.")
        with accessing(location, "read"):
            return bytes(answer["Body"].read())

    def seal(self, location: str, inputs: Sequence[str]) -> None:
        """An upload that has ended is durable."""

    def flush(self, folder: str) -> None:
        """So is a copy."""

    def promote(self, source: str, location: str, expected: Identity | None) -> bool:
        # Not every store honours conditions on a copy, so look first.
        if self.identity(location) != expected:
            return False
        if (found := self.identity(source)) and found.size_bytes > _MAX_COPY_BYTES:
            with accessing(location, "write"):
                self._s3.copy(_address(source), **_address(location))
            return True
        copy = self._s3.copy_object
        return self._if_supported("write", copy, location, expected, CopySource=_address(source))

    def copy(self, source: str, location: str) -> None:
        with accessing(location, "write"):
            self._s3.copy(_address(source), **_address(location), Config=_IN_ONE_PIECE)

    def elsewhere(self, path: str) -> str:
        scheme, _, rest = path.partition("://")
        if scheme not in ("s3", "s3a", "s3n") or not rest.strip("/"):
            raise InvalidPolicyError(
                f"{path} is not on S3, as {self.root} is. Give s3://bucket/prefix."
            )
        return f"s3://{rest.rstrip('/')}"

    def make_folder(self, location: str) -> None:
        """A prefix needs no making."""

    def remove_if_empty(self, folder: str) -> None:
        """It goes with its last object."""

    def delete(self, location: str, expected: Identity | None = None) -> bool:
        if not expected:
            self._call("delete", self._s3.delete_object, location)
            return True
        if (found := self.identity(location)) != expected:
            return found is None
        is_done = self._if_supported("delete", self._s3.delete_object, location, expected)
        return is_done or self.identity(location) is None

    def read_note(self, location: str) -> tuple[bytes, Identity] | None:
        if not (answer := self._call("read", self._s3.get_object, location)):
            return None
        with accessing(location, "read"):
            return answer["Body"].read(), _identity(answer, answer["ContentLength"])

    def write_note(self, location: str, data: bytes, replacing: Identity | None) -> Identity | None:
        try:
            if answer := self._call(
                "write", self._s3.put_object, location, Body=data, **_condition(replacing)
            ):
                return Identity(len(data), answer["ETag"].strip('"'))
        except NotImplementedError:
            raise self.no_conditions() from None
        # A request that was sent again fails on its own first success. No two notes are alike.
        found = self.read_note(location)
        return found[1] if found and found[0] == data else None

    def idle_note(self, location: str, seconds: float) -> Identity | None:
        """The note, if nobody has written it for that long by the store's own clock."""
        if not (head := self._call("look for", self._s3.head_object, location)):
            return None
        now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"])
        is_idle = (now - head["LastModified"]).total_seconds() > seconds
        return _identity(head, head["ContentLength"]) if is_idle else None

    def lock(self, folder: str) -> AbstractContextManager[Callable[[], None]]:
        return leased(self, folder)

    def no_conditions(self) -> UnsupportedTableError:
        return UnsupportedTableError(
            f"The store of {self.root} does not honour conditional puts, so two compactors could "
            "double rows. Nothing was changed. Use a store that has If-None-Match and If-Match."
        )

    def _if_supported(
        self, verb: str, request: Any, location: str, expected: Identity | None, **more: Any
    ) -> bool:
        try:
            return bool(self._call(verb, request, location, **more, **_condition(expected)))
        except NotImplementedError:
            return bool(self._call(verb, request, location, **more))

    def _call(self, verb: str, request: Any, location: str, **arguments: Any) -> Any:
        """The answer, or None if the object is missing or a condition does not hold."""
        with accessing(location, verb):
            try:
                return request(**_address(location), **arguments)
            except ClientError as error:
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                if status in _REFUSED and error.response["Error"]["Code"] != "NoSuchBucket":
                    return None
                if status != _NOT_IMPLEMENTED:
                    raise
        raise NotImplementedError(f"The store cannot {verb} {location} as it was asked to")


def _address(location: str) -> dict[str, str]:
    bucket, _, key = location.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _condition(expected: Identity | None) -> dict[str, str]:
    return {"IfMatch": f'"{expected.version}"'} if expected else {"IfNoneMatch": "*"}


def _identity(described: Mapping[str, Any], size_bytes: int) -> Identity:
    return Identity(size_bytes, described["ETag"].strip('"'), described["LastModified"].timestamp())
