"""Call a catalog within its time limit, again where that is safe, and never quote its answer."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

import pydantic
from pyiceberg import exceptions, serializers
from pyiceberg.catalog import Catalog, MetastoreCatalog

from compaction_assets import storage
from compaction_assets.iceberg.catalog.timeouts import Answer, answered

_BUSY = (
    exceptions.TooManyRequestsError,
    exceptions.ServerError,
    exceptions.ServiceUnavailableError,
)


def read(
    properties: Mapping[str, Any], call: Callable[[], Answer], attempts: int = storage.ATTEMPTS
) -> Answer:
    """For a call that changes nothing. The time limit covers all attempts."""
    return answered(
        properties, lambda: storage.outlasting(_may_pass, lambda: _discreetly(call), attempts)
    )


def commit(catalog: Catalog, call: Callable[[], Answer]) -> Answer:
    """Never sent again while it may be under way: a second copy's refusal would prove nothing."""

    def failed_at_metadata_file(error: BaseException) -> bool:
        frames = traceback.walk_tb(error.__traceback__)
        return (
            isinstance(catalog, MetastoreCatalog)
            and any(frame.f_code.co_filename == serializers.__file__ for frame, _ in frames)
            and storage.is_passing(error)
        )

    return storage.outlasting(
        failed_at_metadata_file, lambda: answered(catalog.properties, lambda: _discreetly(call))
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


def _discreetly(call: Callable[[], Answer]) -> Answer:
    """pydantic quotes the ends of an answer that it cannot read, and credentials come last."""
    try:
        return call()
    except pydantic.ValidationError as error:
        problems = [" ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors()]
    # Outside the handler, so that no traceback leads back to it.
    raise ValueError(f"its answer cannot be read: {'; '.join(problems)}")
