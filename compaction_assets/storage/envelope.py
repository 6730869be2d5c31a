"""The version and checksum around the JSON of a staged record or a journal."""

import zlib
from typing import Any, TypeVar

import msgspec

Content = TypeVar("Content")


class NewerFormatError(Exception):
    def __init__(self, found: int, newest: int) -> None:
        super().__init__(f"format version {found}, and this release reads up to {newest}")


class _Versioned(msgspec.Struct):
    """All that a later format has to keep."""

    format_version: int


class _Envelope(_Versioned):
    crc32: int
    content: msgspec.Raw


def wrap(content: Any, version: int) -> bytes:
    encoded = msgspec.json.encode(content)
    return msgspec.json.encode(_Envelope(version, zlib.crc32(encoded), msgspec.Raw(encoded)))


def unwrap(data: bytes, content_type: type[Content], newest_version: int) -> Content:
    """Raises ValueError for any damage, and NewerFormatError."""
    try:
        version = msgspec.json.decode(data, type=_Versioned).format_version
        if version > newest_version:
            raise NewerFormatError(version, newest_version)
        envelope = msgspec.json.decode(data, type=_Envelope)
        # Damage that still parses, such as a changed digit or name, would double or lose rows.
        if zlib.crc32(envelope.content) != envelope.crc32:
            raise ValueError("its checksum does not match")
        return msgspec.json.decode(envelope.content, type=content_type)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from error
