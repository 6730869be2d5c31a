"""Access through a FileIO that outlasts passing faults, names the file, and can list."""

from compaction_assets.storage.concurrency import (
    MAX_CONCURRENT_REQUESTS,
    Results,
    concurrently,
    in_background,
    read_ahead,
)
from compaction_assets.storage.disk_io import DiskFileIO, drop_from_cache
from compaction_assets.storage.faults import is_passing
from compaction_assets.storage.files import (
    MissingFileError,
    StorageError,
    accessing,
    delete,
    delete_all,
    is_local,
    is_plain_disk,
    read_bytes,
    read_from,
    read_whole,
    request,
    size_of,
    start_sync,
    sync,
    write_bytes,
)
from compaction_assets.storage.listing import ListedFile, can_list, list_files
from compaction_assets.storage.renewal import RenewingFileIO, underlying
from compaction_assets.storage.retries import ATTEMPTS, outlasting, release_frames, retrying

__all__ = [
    "ATTEMPTS",
    "MAX_CONCURRENT_REQUESTS",
    "DiskFileIO",
    "ListedFile",
    "MissingFileError",
    "RenewingFileIO",
    "Results",
    "StorageError",
    "accessing",
    "can_list",
    "concurrently",
    "delete",
    "delete_all",
    "drop_from_cache",
    "in_background",
    "is_local",
    "is_passing",
    "is_plain_disk",
    "list_files",
    "outlasting",
    "read_ahead",
    "read_bytes",
    "read_from",
    "read_whole",
    "release_frames",
    "request",
    "retrying",
    "size_of",
    "start_sync",
    "sync",
    "underlying",
    "write_bytes",
]
