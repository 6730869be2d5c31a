"""Count the requests that go to an object store through each FileIO."""

import math
import threading
from collections import Counter
from typing import Any, Literal
from weakref import WeakKeyDictionary

from compaction_assets.report import Requests

Kind = Literal["get", "head", "put", "list", "delete"]

KEYS_PER_REQUEST = 1000
"""In a listing, and in a batch of deletes."""

_counts: WeakKeyDictionary[Any, Counter[Kind]] = WeakKeyDictionary()
_lock = threading.Lock()


def is_local(location: str) -> bool:
    return "://" not in location or location.startswith("file:")


def count(io: Any, location: str, kind: Kind, requests: int = 1) -> None:
    if not is_local(location):
        with _lock:
            _counts.setdefault(io, Counter())[kind] += requests


def count_upload(io: Any, location: str, size_bytes: int, part_bytes: int) -> None:
    parts = math.ceil(size_bytes / part_bytes)
    # A multipart upload is also begun and completed.
    count(io, location, "put", 1 if size_bytes < part_bytes else parts + 2)


def requests_of(io: Any) -> Requests:
    """Since it was made."""
    with _lock:
        return Requests(**{str(kind): n for kind, n in _counts.get(io, Counter()).items()})
