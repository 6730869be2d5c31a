"""Puffin, the file that holds deletion vectors and sketches as blobs."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import zstandard

_MAGIC = b"PFA1"
_TRAILER_BYTES = 12

FIRST_BLOB_OFFSET = len(_MAGIC)

Blob = tuple[Mapping[str, Any], bytes]
"""Its description, less its place, and its bytes."""


def file_of(blobs: Iterable[Blob]) -> tuple[bytes, int]:
    """The file, and the length of its footer."""
    body, described = bytearray(_MAGIC), []
    for description, data in blobs:
        described.append({**description, "offset": len(body), "length": len(data)})
        body += data
    payload = json.dumps({"blobs": described}).encode()
    footer = _MAGIC + payload + len(payload).to_bytes(4, "little") + bytes(4) + _MAGIC
    return bytes(body + footer), len(footer)


def blobs_in(file: bytes, kind: str) -> Iterator[Blob]:
    """Those of one type. Raises `ValueError` for a file that cannot be read."""
    length = int.from_bytes(file[-_TRAILER_BYTES:][:4], "little")
    try:
        for blob in json.loads(file[-_TRAILER_BYTES - length : -_TRAILER_BYTES])["blobs"]:
            if blob["type"] == kind:
                data = file[blob["offset"] : blob["offset"] + blob["length"]]
                yield blob, zstandard.decompress(data) if blob.get("compression-codec") else data
    except (LookupError, TypeError, zstandard.ZstdError) as error:
        raise ValueError("it is no Puffin file, or is compressed in an unknown way") from error
