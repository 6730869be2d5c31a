"""One attempt at each thing that is done to a file, in as few requests as its FileIO allows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

import pyarrow as pa
from pyiceberg.io import FileIO

from compaction_assets.storage import fsspec_io, local, s3_shortcuts, tally
from compaction_assets.storage.renewal import underlying
from compaction_assets.storage.s3_shortcuts import UnansweredError
from compaction_assets.storage.schemes import refuse_misread

_ARROW_PART_BYTES, _FSSPEC_PART_BYTES = 10 * 2**20, 50 * 2**20
_WRITE_BEHIND_BYTES = 16 * 2**20
_S3 = ("s3:", "s3a:", "s3n:")


def read(io: FileIO, location: str) -> Any:
    """A whole file, as bytes or an Arrow buffer."""
    current = underlying(io)
    tally.count(io, location, "get")
    with suppress(UnansweredError):
        bucket, key = s3_shortcuts.locate(current, location)
        return bucket.read(key)
    if location.startswith(_S3) and _is_plain_fsspec(current):
        # With more than one connection, s3fs would first ask for the size.
        return fsspec_io.filesystem_of(current, location).cat_file(location, max_concurrency=1)
    with closing(open_input(io, location)) as stream:
        return stream.read_buffer() if isinstance(stream, pa.NativeFile) else stream.read()


def open_input(io: FileIO, location: str) -> Any:
    """The caller counts what it reads."""
    tally.count(io, location, "head")
    return io.new_input(location).open()


def size_of(io: FileIO, location: str) -> int:
    tally.count(io, location, "head")
    with suppress(UnansweredError):
        bucket, key = s3_shortcuts.locate(underlying(io), location)
        return bucket.size_of(key)
    return len(io.new_input(location))


class Upload:
    """A new file. Our names are unique, so no request looks for an older one."""

    def __init__(self, io: FileIO, location: str) -> None:
        self._io, self._location, self._size_bytes = io, location, 0
        self._unsynced_bytes = 0
        refuse_misread(io, location)
        try:
            self._stream: Any = s3_shortcuts.create(underlying(io), location)
        except UnansweredError:
            self._stream = io.new_output(location).create(True)

    def write(self, data: Any) -> None:
        self._size_bytes += len(data)
        self._stream.write(data)
        self._unsynced_bytes += len(data)
        # So that the disk works meanwhile, and the flush at the end has little to wait for.
        if self._unsynced_bytes >= _WRITE_BEHIND_BYTES:
            self._unsynced_bytes = 0
            local.start_sync(self._location)

    def catch_up(self) -> None:
        """pyarrow sends parts to S3 in the background, and would queue them without limit."""
        if self._location.startswith(_S3) and isinstance(self._stream, pa.NativeFile):
            self._stream.flush()

    def close(self) -> None:
        is_arrow = isinstance(self._stream, pa.NativeFile)
        part_bytes = _ARROW_PART_BYTES if is_arrow else _FSSPEC_PART_BYTES
        tally.count_upload(self._io, self._location, self._size_bytes, part_bytes)
        self._stream.close()


def delete(io: FileIO, location: str) -> None:
    refuse_misread(current := underlying(io), location)
    tally.count(io, location, "delete")
    with suppress(UnansweredError):
        bucket, key = s3_shortcuts.locate(current, location)
        return bucket.delete([key])
    if fsspec_io.deletes_in_bulk(current, location):
        return fsspec_io.delete_one(current, location)
    return current.delete(location)


def batches(locations: Iterable[str]) -> Iterator[list[str]]:
    """Those that one request could delete."""
    by_bucket: dict[str, list[str]] = defaultdict(list)
    for location in locations:
        if not location.startswith(_S3):
            yield [location]
            continue
        (batch := by_bucket[bucket := location.split("/")[2]]).append(location)
        if len(batch) == tally.KEYS_PER_REQUEST:
            yield by_bucket.pop(bucket)
    yield from by_bucket.values()


def delete_batch(io: FileIO, locations: list[str]) -> list[str]:
    """Returns those that are still to be deleted one by one, which tells what is wrong."""
    current, left, keys, bucket = underlying(io), [], [], None
    if len(locations) < 2:
        return locations
    if _is_plain_fsspec(current) and "s3.signer" not in current.properties:
        return _delete_through_s3fs(io, locations)
    for location in locations:
        refuse_misread(current, location)
        try:
            bucket, key = s3_shortcuts.locate(current, location)
            keys.append(key)
        except UnansweredError:
            left.append(location)
    with suppress(UnansweredError):
        if bucket:
            bucket.delete(keys)
            tally.count(io, locations[0], "delete")
            return left
    return locations


def _delete_through_s3fs(io: FileIO, locations: list[str]) -> list[str]:
    """Not for a remote signer: pyiceberg does not show it the body, which holds the keys."""
    filesystem = fsspec_io.filesystem_of(underlying(io), locations[0])
    # XML would respell some characters.
    keys = {at.split("/", 3)[3]: at for at in locations if at.isprintable() and "?" not in at}
    plain = {key: at for key, at in keys.items() if key == key.strip()}
    order = {"Objects": [{"Key": key} for key in plain], "Quiet": True}
    tally.count(io, locations[0], "delete")
    try:
        answer = filesystem.call_s3(
            "delete_objects", Bucket=locations[0].split("/")[2], Delete=order
        )
    except Exception:
        return locations
    filesystem.invalidate_cache()
    refused = {error["Key"] for error in answer.get("Errors", ())}
    if not refused <= plain.keys():
        return locations
    return sorted(set(locations) - {at for key, at in plain.items() if key not in refused})


def _is_plain_fsspec(io: FileIO) -> bool:
    return fsspec_io.is_one(io) and local.has_methods_of(io, "pyiceberg.io.fsspec")
