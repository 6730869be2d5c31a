"""The errors that users catch. Each says what happened, the state of the data and what to do."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

_SECRETS = re.compile(
    r"(?<=://)[^/\s]*:[^\s]*(?=@)"
    r"|(?:(?<=password=)|(?<=token=)|(?<=secret=)|(?<=signature=)|(?<=credential=)|(?<=sig=)"
    r"|(?<=sig%3D)|(?<=accountkey=)|(?<=bearer )(?=\S{12}))[^&\s'\"]+",
    re.IGNORECASE,
)


class CompactionError(Exception):
    """The base of every error that this package raises on purpose."""


class InvalidPolicyError(CompactionError):
    """An option, or a table property that stands in for one, cannot be used."""


class UnsupportedTableError(CompactionError):
    """The table holds something that cannot be rewritten correctly."""


class CommitConflictError(CompactionError):
    """The rewrite was not committed, because the table or the staged rewrite changed."""


class CommitOutcomeUnknownError(CompactionError):
    """The catalog did not say whether the commit landed, so nothing was deleted."""


class PausedError(CompactionError):
    """The table was paused while it was being rewritten."""


class CancelledError(CompactionError):
    """The work stopped because of something that happened elsewhere. Never the first error."""


def describe(error: BaseException) -> str:
    """Another library's error as one line, without the credentials that URLs may carry."""
    return without_secrets(" ".join(str(error).split())) or type(error).__name__


def without_secrets(text: str) -> str:
    return _SECRETS.sub("***", text)


def redact(error: BaseException) -> None:
    """For an error that a traceback will show. pyarrow's quote Azure's URLs, with the SAS token."""
    if any(isinstance(part, str) and _SECRETS.search(part) for part in error.args):
        error.args = tuple(without_secrets(a) if isinstance(a, str) else a for a in error.args)
    if isinstance(error, OSError) and isinstance(error.strerror, str):
        error.strerror = without_secrets(error.strerror)


@contextmanager
def cleaning_up() -> Iterator[None]:
    """Keep a failed clean-up from hiding the error, or the success, that led to it."""
    try:
        yield
    except CompactionError as error:
        logging.getLogger(__name__).warning("Clean-up is left to a later run. %s", error)
