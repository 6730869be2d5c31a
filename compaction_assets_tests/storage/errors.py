"""Errors in the words that pyarrow has for them. `make test-servers` meets the real ones."""

from itertools import count

SLOW_DOWN = "AWS Error SLOW_DOWN during UploadPart operation: Please reduce your request rate."
EXPIRED = (
    "AWS Error UNKNOWN (HTTP status 400) during GetObject operation: "
    "Unable to parse ExceptionName: ExpiredToken Message: The provided token has expired."
)
DENIED = "AWS Error ACCESS_DENIED during CreateMultipartUpload operation: Access Denied."


def failing_at_first(times: int, verb: str, containing: str = "", text: str = SLOW_DOWN):
    """A hook for `FaultyFileIO`."""
    seen = count()

    def hook(asked: str, location: str) -> None:
        if asked == verb and containing in location and next(seen) < times:
            raise OSError(text)

    return hook
