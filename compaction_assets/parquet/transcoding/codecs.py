"""Compress a page, or decompress many and prove that they come to their recorded sizes."""

import threading
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

import pyarrow as pa
import zstandard

from compaction_assets.parquet.format import levels, structs
from compaction_assets.parquet.transcoding.arrays import Array

_ARROW_NAMES = {"lz4": "lz4_raw"}
_ARROW_ZSTD_LEVEL = 1

# A smaller table of earlier matches is faster, and often loses nothing. As powers of two.
_HASH_SIZES = (8, 13)
_TOLERATED_GROWTH = 1.025
_TELLING_PAGE_BYTES, _PAGES_BEFORE_TUNING = 2**16, 3


class _Contexts(threading.local):
    """pyarrow sets zstd up afresh for each page, which takes as long as a page of indices does."""

    def __init__(self) -> None:
        self.zstd = cache(_new_context)


def _new_context(level: int, hash_size: int | None) -> zstandard.ZstdCompressor:
    if hash_size is None:
        return zstandard.ZstdCompressor(level)
    parameters = zstandard.ZstdCompressionParameters.from_level(level, hash_log=hash_size)
    return zstandard.ZstdCompressor(compression_params=parameters)


_contexts = _Contexts()


class Compressor:
    """For the pages of one chunk. Safe on any thread."""

    def __init__(self, name: str, level: int | None) -> None:
        self._name, self._level = name, level
        self._hash_size: int | None = None
        self._plain_pages = count()

    def compressed(self, body: Any, *, is_plain: bool = False) -> bytes:
        if self._name == "none":
            return bytes(body)
        if self._name != "zstd":
            return bytes(arrow_codec(self._name, self._level).compress(body, asbytes=True))
        if self._level is not None:
            return _contexts.zstd(self._level, None).compress(body)
        packed = _contexts.zstd(_ARROW_ZSTD_LEVEL, self._hash_size).compress(body)
        is_telling = is_plain and len(body) >= _TELLING_PAGE_BYTES
        if is_telling and next(self._plain_pages) == _PAGES_BEFORE_TUNING:
            self._hash_size = _least_hash_size(body, _TOLERATED_GROWTH * len(packed))
        return packed


def _least_hash_size(body: Any, most_bytes: float) -> int | None:
    for size in _HASH_SIZES:
        if len(_contexts.zstd(_ARROW_ZSTD_LEVEL, size).compress(body)) <= most_bytes:
            return size
    return None


def arrow_codec(name: str, level: int | None = None) -> Any:
    return pa.Codec(_ARROW_NAMES.get(name, name), level)


def decompressed(packed: Array, chunks: Array, pages: Array) -> list[Any]:
    """`packed` has the compressed parts of these chunks' pages, all in one codec."""
    name, size_bytes = structs.CODECS[int(chunks["codec"][0])], int(chunks["unpacked_bytes"].sum())
    if not size_bytes:
        return []
    codec = arrow_codec(name)
    if name == "zstd":
        # It takes frames laid end to end, and checks their size.
        return [codec.decompress(packed, size_bytes)]
    return [_exactly(codec, body, size) for body, size in _bodies(packed, chunks, pages)]


def _bodies(packed: Array, chunks: Array, pages: Array) -> Iterator[tuple[memoryview, int]]:
    data, at = memoryview(packed), 0
    firsts, counts = chunks["first_page"].tolist(), chunks["page_count"].tolist()
    numbers = [
        n for first, count in zip(firsts, counts, strict=True) for n in range(first, first + count)
    ]
    columns = (
        pages[name][numbers].tolist() for name in ("is_packed", "stored_bytes", "size_bytes")
    )
    for is_packed, stored_bytes, size_bytes in zip(*columns, strict=True):
        if is_packed:
            yield data[at : at + stored_bytes], size_bytes
            at += stored_bytes


def _exactly(codec: Any, body: memoryview, size_bytes: int) -> Any:
    """With these codecs, pyarrow would leave the end of too large a buffer unwritten."""
    if codec.name in ("gzip", "brotli"):
        data = pa.CompressedInputStream(pa.BufferReader(body), codec.name).read_buffer(
            size_bytes + 1
        )
        is_exact = len(data) == size_bytes
    else:
        data = codec.decompress(body, size_bytes)
        is_exact = _fills(codec, body, size_bytes)
    if not is_exact:
        raise ValueError("a page does not decompress to its recorded size")
    return data


def _fills(codec: Any, body: memoryview, size_bytes: int) -> bool:
    if codec.name == "snappy":
        return levels.varint(bytes(body[:5]), 0)[0] == size_bytes
    try:
        codec.decompress(body, size_bytes - 1)
    except OSError:
        return True
    return False
