"""Recognise that a catalog or a store said no. Each has its own words, and its own client library.

Errors are told by their attributes, since those libraries may not be installed.
"""

import re

from pyiceberg.exceptions import ForbiddenError

from compaction_assets.storage.faults import causes, is_expiry

_STORE = re.compile(r"ACCESS_DENIED|AccessDenied|(HTTP status |occurred \()403\)")
_HIVE = re.compile(r"AccessControlException|AuthorizationException|Permission denied")
_GLUE = (
    "AccessDeniedException",
    "ExpiredTokenException",
    "InvalidInputException",
    "ResourceNumberLimitExceededException",
    "UnrecognizedClientException",
    "ValidationException",
)
# For each, no privilege and read-only.
_POSTGRES = ("42501", "25006")
_MYSQL = (1142, 1143, 1290, 1792)
_SQLITE = "attempt to write a readonly database"


class MetastoreError(Exception):
    """Stands in for an answer of Hive's. Thrift's own are immutable, which breaks handlers."""


def is_closed(error: BaseException) -> bool:
    """We may not have it. Expired credentials do not count, since new ones might open it."""
    return not is_expiry(error) and any(
        isinstance(cause, ForbiddenError | PermissionError)
        or _is_hives(cause)
        # Our own messages hold names, which may be anything.
        or (cause.__cause__ is None and _STORE.search(str(cause)))
        for cause in causes(error)
    )


def is_refused_swap(error: BaseException) -> bool:
    """Glue, Hive or a database answered the one request that was sent, and turned it down."""
    if isinstance(answer := getattr(error, "response", None), dict):
        # botocore resends by itself, and the refusal of a copy says nothing about the first.
        was_sent_once = answer.get("ResponseMetadata", {}).get("RetryAttempts") == 0
        return was_sent_once and answer.get("Error", {}).get("Code") in _GLUE
    if isinstance(driver := getattr(error, "orig", None), Exception):
        state = getattr(driver, "pgcode", None) or getattr(driver, "sqlstate", None)
        return state in _POSTGRES or next(iter(driver.args), None) in (*_MYSQL, _SQLITE)
    return _is_hives(error)


def _is_hives(error: BaseException) -> bool:
    return isinstance(error, MetastoreError) and bool(_HIVE.search(str(error)))
