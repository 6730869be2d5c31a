"""Call a catalog within its time limit, again where that is safe, and never quote its answer."""

from collections.abc import Callable, Mapping
from typing import Any

import pydantic
from pyiceberg import exceptions
from pyiceberg.table import CommitTableResponse

from compaction_assets import storage
from compaction_assets.iceberg.catalog.denials import MetastoreError
from compaction_assets.iceberg.catalog.timeouts import answered
from compaction_assets.iceberg.compat import WatchedCommit
from compaction_assets.storage.concurrency import Result

_BUSY = (
    exceptions.TooManyRequestsError,
    exceptions.ServerError,
    exceptions.ServiceUnavailableError,
)


def read(
    properties: Mapping[str, Any], call: Callable[[], Result], attempts: int = storage.ATTEMPTS
) -> Result:
    """For a call that changes nothing. The time limit covers all attempts."""
    return answered(
        properties, lambda: storage.outlasting(_may_pass, lambda: _discreetly(call), attempts)
    )


def commit(
    properties: Mapping[str, Any], watched: WatchedCommit, *request: Any
) -> CommitTableResponse:
    """Never sent again while it may be under way: a second copy's refusal would prove nothing."""
    return storage.outlasting(
        lambda error: error is watched.error_before_swap and storage.is_passing(error),
        lambda: answered(properties, lambda: _discreetly(lambda: watched.send(*request))),
    )


def _may_pass(error: BaseException) -> bool:
    # Imported late, since only REST catalogs need it.
    from requests.exceptions import ChunkedEncodingError, ConnectionError, SSLError

    is_cut = isinstance(error, ConnectionError | ChunkedEncodingError)
    return (
        isinstance(error, _BUSY)
        or (is_cut and not isinstance(error, SSLError))
        # SQLAlchemy's word for a connection that the database has closed.
        or getattr(error, "connection_invalidated", False)
        or storage.is_passing(error)
    )


def _discreetly(call: Callable[[], Result]) -> Result:
    """pydantic quotes the ends of an answer that it cannot read, and credentials come last."""
    try:
        return call()
    except pydantic.ValidationError as error:
        problems = [" ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors()]
    except Exception as error:
        if type(error).__module__ == "hive_metastore.ttypes":
            raise MetastoreError(repr(error)) from None
        raise
    # Outside the handler, so that no traceback leads back to it.
    raise ValueError(f"its answer cannot be read: {'; '.join(problems)}")
