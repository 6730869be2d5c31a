"""Stop waiting for a silent catalog. pyiceberg's REST client would wait for ever."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Any

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.storage import in_background
from compaction_assets.storage.concurrency import Result

PROPERTY = "compaction.timeout-seconds"
_DEFAULT_SECONDS = 60


def answered(properties: Mapping[str, Any], call: Callable[[], Result]) -> Result:
    """Raises `TimeoutError`, while the call goes on and may still take effect."""
    # SQLite has a timeout of its own, and in memory gives each thread a different database.
    if str(properties.get("uri", "")).startswith("sqlite"):
        return call()
    seconds, answer = _seconds(properties), in_background(call)
    if not wait([answer], seconds).done:
        raise TimeoutError(f"it gave no answer within {seconds:g} s ({PROPERTY})")
    return answer.result()


def _seconds(properties: Mapping[str, Any]) -> float:
    given = properties.get(PROPERTY, _DEFAULT_SECONDS)
    try:
        if (seconds := float(given)) > 0:
            return min(seconds, threading.TIMEOUT_MAX)
    except (TypeError, ValueError):
        pass
    raise InvalidPolicyError(f"{PROPERTY} cannot be {given!r}: give a number of seconds above 0")
