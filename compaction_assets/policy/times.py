"""Moments as people type them: a date, a timestamp, or a time relative to now."""

import re
from datetime import UTC, datetime, time, timedelta

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_SHORT_UNITS = {"s": "second", "m": "minute", "min": "minute", "h": "hour", "d": "day", "w": "week"}

_NOW = r"now\s*\(\s*\)|current_(?:timestamp|date)\b(?:\s*\(\s*\))?"
_STEP = re.compile(
    r"\s*([-+])\s*(?:interval\s*)?'?\s*(\d+)'?(?:\s*((?!(?:and|or)\b)[a-z]+\b))?'?", re.IGNORECASE
)
_TERM = re.compile(
    rf"""(?:\b(?:date|timestamp(?:_ntz|_ltz)?)\s*)?(?P<quoted>'(?:[^']|'')*'|"[^"]*")
    |\b(?P<day>\d{{4}}-\d\d-\d\d)\b(?![-:T])
    |\b(?P<now>{_NOW})""",
    re.IGNORECASE | re.VERBOSE,
)


def parse_moment(text: str) -> datetime | None:
    """With no zone it is in UTC. None if it is not meant as a date."""
    bare = re.sub(r"(?i)^(?:date|timestamp)\s*'(.*)'$", r"\1", text.strip())
    if not re.match(r"\d{4}-\d", bare):
        return None
    try:
        moment = datetime.fromisoformat(bare)
    except ValueError:
        raise ValueError("write a date as 2026-01-31, or 2026-01-31T14:30:00+01:00") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def cutoff_of(age: timedelta | datetime, now: float) -> float:
    """In seconds since the epoch, as `now` is."""
    return age.timestamp() if isinstance(age, datetime) else now - age.total_seconds()


def is_relative(where: str) -> bool:
    return any(term["now"] for term in _TERM.finditer(where))


def with_plain_times(where: str, now: float) -> str:
    """A filter with each of its times as quoted text. Raises `ValueError`."""
    parts, at = [], 0
    while term := _TERM.search(where, at):
        parts.append(where[at : term.start()])
        at, text = term.end(), term["quoted"] or f"'{term['day']}'"
        if term["now"]:
            moment = datetime.fromtimestamp(now, UTC).replace(tzinfo=None)
            if is_date := "date" in term["now"].lower():
                moment = datetime.combine(moment, time())
            while step := _STEP.match(where, at):
                unit = step[3] or ("day" if is_date else "")
                at, moment = step.end(), _shifted(moment, int(step[1] + step[2]), unit)
            text = f"'{moment.isoformat()}'"
        parts.append(text)
    return "".join([*parts, where[at:]])


def _shifted(moment: datetime, amount: int, unit: str) -> datetime:
    name = _SHORT_UNITS.get(unit, unit.lower().removesuffix("s"))
    if name not in _SECONDS:
        raise ValueError(
            "give seconds, minutes, hours, days or weeks, as in now() - INTERVAL '30' DAY"
        )
    try:
        return moment + timedelta(seconds=amount * _SECONDS[name])
    except OverflowError:
        raise ValueError("its interval leads beyond any date") from None
