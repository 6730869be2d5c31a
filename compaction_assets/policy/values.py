"""The kinds of value that options take, parsed as people type them."""

import difflib
import re
import time
from collections.abc import Collection, Container
from datetime import date, datetime, timedelta
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
)

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.policy.times import parse_moment

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_SECONDS_PER_UNIT |= {
    word + ending: _SECONDS_PER_UNIT[word[0]]
    for word in ("second", "minute", "hour", "day", "week")
    for ending in ("", "s")
}
_DAYS_PER_CALENDAR_UNIT = {
    **dict.fromkeys(("mo", "mon", "month", "months"), 30),
    **dict.fromkeys(("y", "yr", "year", "years"), 365),
}
_REMEDIES = {
    "int": "give a whole number",
    "float": "give a plain number, such as 0.3",
    "bool": "give true or false",
}
# Larger values overflow dates and 64-bit sizes.
_LONGEST = timedelta(days=1_000_000)
_CLOCK_SLACK_SECONDS = 60
_LARGEST_BYTES = 2**62
_QUANTITY = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", re.IGNORECASE)
_SORT_TERM = re.compile(r"(.+?)(?:\s+(asc|desc))?(?:\s+nulls\s+(first|last))?", re.IGNORECASE)


def not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return not_a_switch(value)
    # Pydantic alone would read "1,5GB" as one byte.
    if (quantity := _QUANTITY.fullmatch(value)) and (quantity[2] or float(quantity[1]) % 1 == 0):
        try:
            return int(TypeAdapter(ByteSize).validate_python(value))
        except (ValidationError, OverflowError):
            pass
    raise ValueError("give a number of bytes, or a size such as 512MB or 1.5GiB")


def _parse_duration(value: Any) -> timedelta:
    seconds = value.total_seconds() if isinstance(value, timedelta) else _seconds_in(str(value))
    if seconds > _LONGEST.total_seconds():
        raise ValueError(f"give at most {_LONGEST.days}d")
    return value if isinstance(value, timedelta) else timedelta(seconds=seconds)


def _parse_age(value: Any) -> timedelta | datetime:
    if not (isinstance(value, str | date) and (moment := parse_moment(str(value)))):
        try:
            duration = _parse_duration(value)
        except ValueError as error:
            raise ValueError(f"{error}; or a date, such as 2026-01-31") from None
        if duration < timedelta(0):
            raise ValueError("it is negative")
        return duration
    # A slip in the year would take everything.
    if moment.timestamp() > time.time() + _CLOCK_SLACK_SECONDS:
        raise ValueError(f"it lies in the future, at {moment.isoformat()}. For now, give 0s")
    return moment


def as_text(age: timedelta | datetime) -> str:
    """As it would be typed."""
    if isinstance(age, datetime):
        return age.isoformat()
    seconds = age.total_seconds()
    whole = (unit for unit in "dhms" if seconds % _SECONDS_PER_UNIT[unit] == 0)
    unit = next(whole, None) if seconds else "s"
    return f"{seconds / _SECONDS_PER_UNIT[unit]:.0f}{unit}" if unit else f"{seconds:f}s"


def parse_ids(value: Any) -> list[int]:
    items = value if isinstance(value, list | tuple) else [value]
    texts = [part.strip() for item in items for part in str(item).split(",")]
    if not all(re.fullmatch(r"-?\d+", text) for text in texts):
        raise ValueError("give whole numbers, as a list or with commas between them")
    return list(map(int, texts))


def _seconds_in(text: str) -> float:
    if quantity := _QUANTITY.fullmatch(text):
        amount, unit = float(quantity[1]), quantity[2].lower()
        if quantity[2] == "M":
            raise ValueError(
                f"M could mean minutes or months. Write {amount:g}min for minutes, or days for "
                f"months, as in {amount * 30:g}d"
            )
        if days := _DAYS_PER_CALENDAR_UNIT.get(unit):
            raise ValueError(
                f"months and years vary in length. Give days, as in {amount * days:g}d"
            )
        if unit in _SECONDS_PER_UNIT or (amount == 0 and not unit):
            return amount * _SECONDS_PER_UNIT.get(unit, 0)
    raise ValueError("give a duration with its unit, such as 30s, 10m, 2h or 3d")


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank. Give a value, or leave the option out")
    return text


def parse_keys(value: Any) -> list[str]:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
        keys = [part.strip() for item in items for part in item.split(",")]
        if not all(keys):
            raise ValueError("a key is blank. Give each a name, or leave the option out")
        if any(len(key.split()) > 1 for key in keys):
            raise ValueError("a key has whitespace in it. Put commas between keys")
        return keys
    raise ValueError("give keys of snapshot summaries, as a list or with commas between them")


def _parse_columns(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value or []
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("give column names, as a list or with commas between them")
    # Not the comma in bucket(16, id).
    return [part.strip() for item in items for part in re.split(r",(?![^(]*\))", item)]


def check_pattern(pattern: str) -> str:
    try:
        if re.compile(pattern).groups:
            return pattern
    except re.error as error:
        raise ValueError(
            f"it is no regular expression ({error}). For a glob's *, write .*"
        ) from None
    raise ValueError("put parentheses around the parts of a name that files of one partition share")


def split_sort_term(text: str, names: Container[str]) -> tuple[str, bool, bool]:
    """What to sort by, whether it descends, and whether nulls come first."""
    # A column's own name wins over anything that it may look like.
    if text in names or not (parts := _SORT_TERM.fullmatch(text)):
        return text, False, True
    descending = (parts[2] or "").lower() == "desc"
    return parts[1], descending, parts[3].lower() == "first" if parts[3] else not descending


def _check_share(share: float) -> float:
    if not 0 < share <= 1:
        raise ValueError("give a share above 0 and up to 1, such as 0.3 for 30%")
    return share


Share = Annotated[float, BeforeValidator(not_a_switch), AfterValidator(_check_share)]
Count = Annotated[int, BeforeValidator(not_a_switch)]
Size = Annotated[int, Field(gt=0, le=_LARGEST_BYTES), BeforeValidator(_parse_size)]
Duration = Annotated[
    timedelta,
    Field(ge=timedelta(0)),
    BeforeValidator(_parse_duration),
    PlainSerializer(as_text, when_used="json"),
]
Age = Annotated[
    timedelta | datetime, BeforeValidator(_parse_age), PlainSerializer(as_text, when_used="json")
]
"""A duration back from now, or the moment itself."""
Text = Annotated[str, AfterValidator(_check_text)]
Columns = Annotated[tuple[Text, ...], BeforeValidator(_parse_columns)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            known = list(type(self).model_fields)
            problems = (_explain(problem, known) for problem in error.errors())
            raise InvalidPolicyError(" ".join(problems)) from None


def as_flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def no_such(noun: str, name: object, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The {noun}s are {', '.join(known)}."
    return f"There is no {noun} {name!r}. {hint}"


def _explain(problem: Any, known: list[str]) -> str:
    option = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return no_such("option", option, known)
    return f"{option} cannot be {problem['input']!r}: {remedy_for(problem)}."


def remedy_for(problem: Any) -> str:
    """For one of the errors of a pydantic validation."""
    own = str(problem["msg"]).removeprefix("Value error, ").replace("Input should", "it should")
    return _REMEDIES.get(problem["type"].partition("_")[0], own)
