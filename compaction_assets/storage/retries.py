"""Try again where a server throttles, drops a connection, or finds credentials expired.

The SDKs retry too, but give up within seconds.
"""

import logging
import random
import time
import traceback
from collections.abc import Callable

from pyiceberg.io import FileIO

from compaction_assets.errors import describe, redact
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
    """Retry the passing faults of storage, with new credentials if the old were refused."""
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
    attempt = 0
    while True:
        attempt += 1
        try:
            return work()
        except Exception as error:
            # Otherwise retries within retries would multiply.
            has_given_up = any(hasattr(cause, _GIVEN_UP) for cause in faults.causes(error))
            if has_given_up or not may_pass(error) or attempt >= attempts:
                setattr(error, _GIVEN_UP, True)
                for cause in faults.causes(error):
                    redact(cause)
                raise
            wait = FIRST_WAIT_SECONDS * (2 ** (attempt - 1) + random.random())
            level = logging.INFO if attempt <= _QUIET_ATTEMPTS else logging.WARNING
            logger.log(level, "Trying again in %.1f s after: %s", wait, describe(error))
            release_frames(error)
        time.sleep(wait)


def release_frames(error: BaseException) -> None:
    """An error keeps the failed work's buffers alive, which would count against the budget."""
    for cause in faults.causes(error):
        traceback.clear_frames(cause.__traceback__)
