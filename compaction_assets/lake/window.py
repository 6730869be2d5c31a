"""The hours of each day in which unattended work may begin."""

import math
import re
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

_TIME = r"\s*([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)\s*"
_HOURS = re.compile(rf"{_TIME}(?:[-\u2013\u2014]|to){_TIME}")
_DAY = timedelta(days=1)


def parse_hours(text: str) -> tuple[timedelta, timedelta]:
    """From one midnight to the start and to the end. Raises `ValueError`."""
    if not (found := _HOURS.fullmatch(text)):
        raise ValueError(text)
    start, end = (timedelta(hours=int(found[n]), minutes=int(found[n + 1])) for n in (1, 3))
    if start == end:
        raise ValueError(text)
    return start, end if end > start else end + _DAY


@dataclass(frozen=True, slots=True)
class Window:
    hours: str | None = None
    """None if it is always open."""
    timezone: str = "UTC"

    def closes_at(self, now: float) -> float:
        """No later than `now`, if it is closed."""
        if not self.hours:
            return math.inf
        start, end = parse_hours(self.hours)
        local = datetime.fromtimestamp(now, ZoneInfo(self.timezone))
        today = local.replace(hour=0, minute=0, second=0, microsecond=0)
        # Adding to a local time follows the wall clock, also on the day that it is changed.
        midnight = today if (today + start).timestamp() <= now else today - _DAY
        return (midnight + end).timestamp()

    def why_closed(self) -> str | None:
        if self.closes_at(now := time.time()) > now:
            return None
        local = datetime.fromtimestamp(now, ZoneInfo(self.timezone))
        return f"It is {local:%H:%M} in {self.timezone}, outside the window {self.hours}."
