"""Tell a fault that may pass from one that will not. pyarrow's differ only in their text."""

import re
from collections.abc import Iterator

_PASSING = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|NETWORK_CONNECTION"
    r"|REQUEST_TIMEOUT|NO_SUCH_UPLOAD)|\(HTTP status (408|429|50[0234])\)"
    # An upload is unknown to an SDK that completes it again because the answer was lost.
    r"|occurred \((SlowDown|ServiceUnavailable|InternalError|RequestTimeout|TooManyRequests"
    r"|NoSuchUpload|408|429|50[0234])\)"
    r"|cloud::Status\((UNAVAILABLE|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED|INTERNAL)\b"
    # All that pyarrow says when GCS has found a file, and then fails to send it.
    r"|^I/O operation on closed file$"
    r"|Azure Error: \[\w*\] (408|429|50[0234])\b"
    r"|Azure Error: \[\] (Error while|Fail to get a new connection|Connection (was )?closed)"
    r"|Failed to sign request (408|429|50[0234])\b"
)
# By name, since botocore and aiohttp are there only for users of fsspec.
_BROKEN_CONNECTION = re.compile(
    r"Connection(Reset|Aborted|Closed|Refused)Error|(Endpoint|Client)ConnectionError|\w*TimeoutError"
    r"|BrokenPipeError|ClientPayloadError|IncompleteReadError|ResponseStreamingError"
    # A cut answer, when botocore expected XML.
    r"|ResponseParserError"
    # Azure's, and those of requests, which a remote signer is called with.
    r"|Service(Request|Response)Error|ConnectionError|ChunkedEncodingError"
)
# The answer to a HEAD has no body, and so no code.
_EXPIRED = re.compile(
    r"Expired_?Token|\b400\) (during|when calling the) HeadObject"
    r"|cloud::Status\(UNAUTHENTICATED|Invalid Credentials|raw token expires|not valid, or expired"
    r"|AuthenticationFailed|InvalidAuthenticationInfo|Failed to sign request (401|419)\b",
    re.IGNORECASE,
)
_DENIED = re.compile(
    r"ACCESS_DENIED|AccessDenied|Invalid_?Token|Invalid_?Access_?Key"
    r"|(HTTP status |occurred \()40[013]\)"
    r"|cloud::Status\((PERMISSION_DENIED|UNAUTHENTICATED)|^Forbidden: "
    r"|Azure Error: \[\w*\] 40[13]\b"
    # Nessie answers 400 for what it will not sign.
    r"|Failed to sign request (40[013]|419)\b",
    re.IGNORECASE,
)


def is_passing(error: BaseException) -> bool:
    """Throttling, a server's own error, or a broken connection."""
    return any(
        _PASSING.search(str(cause))
        or _status(cause) in (408, 429, 500, 502, 503, 504)
        or _is_broken_connection(cause)
        for cause in causes(error)
    )


def is_expiry(error: BaseException) -> bool:
    return any(_EXPIRED.search(str(cause)) for cause in causes(error))


def is_denial(error: BaseException) -> bool:
    """Some stores say no more than this when credentials have expired."""
    return any(
        isinstance(cause, PermissionError)
        or _DENIED.search(str(cause))
        or _status(cause) in (401, 403)
        for cause in causes(error)
    )


def _status(error: BaseException) -> object:
    """The HTTP status in an error of gcsfs or of Azure's SDK."""
    library = type(error).__module__.partition(".")[0]
    attribute = {"gcsfs": "code", "azure": "status_code"}.get(library)
    return attribute and getattr(error, attribute, None)


def _is_broken_connection(error: BaseException) -> bool:
    kinds = [kind.__name__ for kind in type(error).__mro__]
    # requests counts a bad certificate among its connection errors.
    return "SSLError" not in kinds and any(map(_BROKEN_CONNECTION.fullmatch, kinds))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Each once: FsspecFileIO raises a missing file's error from itself."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
