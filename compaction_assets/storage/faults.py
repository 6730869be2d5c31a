"""Tell a fault that may pass from one that will not. pyarrow's differ only in their text."""

import re
from collections.abc import Iterator

_PASSING = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|NETWORK_CONNECTION"
    r"|REQUEST_TIMEOUT|NO_SUCH_UPLOAD)|\(HTTP status (408|429|50[0234])\)"
    # An upload is unknown to an SDK that completes it again because the answer was lost.
    r"|occurred \((SlowDown|ServiceUnavailable|InternalError|RequestTimeout|TooManyRequests"
    r"|NoSuchUpload|408|429|50[0234])\)"
)
# By name, since botocore and aiohttp are there only for users of fsspec.
_BROKEN_CONNECTION = re.compile(
    r"Connection(Reset|Aborted|Closed|Refused)Error|(Endpoint|Client)ConnectionError|\w*TimeoutError"
    r"|BrokenPipeError|ClientPayloadError|IncompleteReadError|ResponseStreamingError"
    # A cut answer, when botocore expected XML.
    r"|ResponseParserError"
)
# The answer to a HEAD has no body, and so no code.
_EXPIRED = re.compile(r"Expired_?Token|\b400\) (during|when calling the) HeadObject", re.IGNORECASE)
_DENIED = re.compile(
    r"ACCESS_DENIED|AccessDenied|Invalid_?Token|Invalid_?Access_?Key"
    r"|(HTTP status |occurred \()40[013]\)",
    re.IGNORECASE,
)


def is_passing(error: BaseException) -> bool:
    """Throttling, a server's own error, or a broken connection."""
    return any(
        _PASSING.search(str(cause))
        or any(_BROKEN_CONNECTION.fullmatch(kind.__name__) for kind in type(cause).__mro__)
        for cause in causes(error)
    )


def is_expiry(error: BaseException) -> bool:
    return any(_EXPIRED.search(str(cause)) for cause in causes(error))


def is_denial(error: BaseException) -> bool:
    """Some stores say no more than this when credentials have expired."""
    return any(
        isinstance(cause, PermissionError) or _DENIED.search(str(cause)) for cause in causes(error)
    )


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
