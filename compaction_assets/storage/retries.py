"""Try again where a server throttles, drops a connection, or finds credentials expired.

The SDKs retry too, but give up within seconds.
"""

import logging
import traceback
from collections.abc import Callable
from typing import Any

from pyiceberg.io import FileIO

from compaction_assets.errors import describe
from compaction_assets.storage import faults
from compaction_assets.storage.concurrency import Result
from compaction_assets.storage.renewal import RenewingFileIO, underlying

ATTEMPTS = 7
FIRST_WAIT_SECONDS = 0.5
_RENEWALS_AFTER_DENIALS = 2
_QUIET_ATTEMPTS = 3
_GIVEN_UP = "_compaction_has_given_up"

logger = logging.getLogger(__name__)


def retrying(io: FileIO, work: Callable[[], Result]) -> Result:
    """`outlasting` the faults of storage, with new credentials where the old were refused."""
    used, denials = io, 0

    def attempt() -> Result:
        nonlocal used
        used = underlying(io)
        return work()

    def may_pass(error: BaseException) -> bool:
        nonlocal denials
        if isinstance(io, RenewingFileIO):
            if faults.is_expiry(error):
                return io.renew(used)
            if faults.is_denial(error):
                denials += 1
                return denials <= _RENEWALS_AFTER_DENIALS and io.renew(used)
        return faults.is_passing(error)

    return outlasting(may_pass, attempt)


def outlasting(
    may_pass: Callable[[BaseException], bool], work: Callable[[], Result], attempts: int = ATTEMPTS
) -> Result:
    """Do something that is safe to repeat. Any other error, or the last, is raised as it is."""

    def is_worth_repeating(error: BaseException) -> bool:
        # Otherwise retries within retries would multiply.
        has_given_up = any(hasattr(cause, _GIVEN_UP) for cause in faults.causes(error))
        return isinstance(error, Exception) and not has_given_up and may_pass(error)

    try:
        try:
            return work()
        except Exception as error:
            failures = [error]
        return _retrier(is_worth_repeating, attempts)(lambda: _after(failures, work))
    except Exception as error:
        setattr(error, _GIVEN_UP, True)
        raise


def _retrier(
    is_worth_repeating: Callable[[BaseException], bool], attempts: int
) -> Callable[[Callable[[], Result]], Result]:
    # Only after a failure, since it would add to every start and to every request.
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_worth_repeating),
        wait=tenacity.wait_exponential(FIRST_WAIT_SECONDS)
        + tenacity.wait_random(0, FIRST_WAIT_SECONDS),
        stop=tenacity.stop_after_attempt(attempts),
        before_sleep=_before_waiting,
        reraise=True,
    )


def _after(failures: list[Exception], work: Callable[[], Result]) -> Result:
    """Shows the retrier the attempt that was made without it."""
    if failures:
        raise failures.pop()
    return work()


def _before_waiting(state: Any) -> None:
    error = state.outcome.exception()
    level = logging.INFO if state.attempt_number <= _QUIET_ATTEMPTS else logging.WARNING
    logger.log(level, "Trying again in %.1f s after: %s", state.next_action.sleep, describe(error))
    release_frames(error)


def release_frames(error: BaseException) -> None:
    """An error keeps the failed work's buffers alive, which would count against the budget."""
    for cause in faults.causes(error):
        traceback.clear_frames(cause.__traceback__)
