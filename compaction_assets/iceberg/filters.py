"""Parse the `where` option. Unlike pyiceberg, take timestamps in the forms that SQL does."""

import re
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from pyiceberg import expressions
from pyiceberg.expressions.literals import TimestampLiteral
from pyiceberg.expressions.parser import parse
from pyiceberg.expressions.visitors import BindVisitor, visit
from pyiceberg.schema import Schema
from pyiceberg.utils.datetime import datetime_to_micros

from compaction_assets.errors import InvalidPolicyError, describe
from compaction_assets.iceberg.partitions import Field
from compaction_assets.iceberg.values import kind_of
from compaction_assets.policy.times import with_plain_times

_TIMESTAMP = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?:(:\d\d)(?:\.(\d{1,9}))?)? ?(Z|[-+]\d\d(?::?\d\d)?)?)?"
)
_FUNCTION = re.compile(r"\b(?!(?:in|and|or|not|now|current_\w+)\b)(\w+)\(", re.IGNORECASE)
# As days since 1970, 20260131 lies in the year 57440.
_MOST_DAYS = 150_000
# As microseconds, any recent time in seconds or milliseconds, or any 20260131, lies before 1974.
_DOUBTFUL_MICROS = range(10**7, 10**14)
_EXAMPLES = {
    "boolean": "true",
    "date": "'2026-01-31'",
    "time": "'14:30:00'",
    "timestamp": "'2026-01-31' or '2026-01-31 14:30:00', with no time zone",
    "timestamptz": "'2026-01-31' or '2026-01-31 14:30:00+01:00' (UTC if no zone is given)",
    "string": "'Oslo', in single quotes",
    "uuid": "'f79c3e09-677c-4bbd-a479-3f349cb785e7'",
    **dict.fromkeys(("int", "long", "float", "double"), "42"),
}
_UNIT_EXAMPLES = {"year": "2026", "month": "'2026-01'", "hour": "'2026-01-31-14'"}
_AFTER_MIDNIGHT: dict[Any, Any] = {
    **dict.fromkeys(
        (expressions.LessThan, expressions.LessThanOrEqual), expressions.LessThanOrEqual
    ),
    **dict.fromkeys(
        (expressions.GreaterThan, expressions.GreaterThanOrEqual), expressions.GreaterThan
    ),
}


def parse_filter(
    where: str, schema: Schema, partition_fields: Mapping[str, Field]
) -> expressions.BooleanExpression:
    """The schema has a column for each of the partition fields, which are by name."""
    try:
        expression = parse(with_plain_times(where, time.time()))
    except Exception as error:
        if call := _FUNCTION.search(re.sub(r"'[^']*'", "''", where)):
            raise InvalidPolicyError(
                f"where cannot be {where!r}: functions such as {call[1]} are not supported. "
                'Compare a column or a partition field with a value: "ts >= current_date - 1".'
            ) from error
        raise InvalidPolicyError(
            f"where cannot be {where!r}: {describe(error)}. Compare columns with values as in SQL, "
            "with text and dates in single quotes: \"city = 'Oslo' AND id >= 42\"."
        ) from error
    try:
        return visit(expression, _Checker(schema, partition_fields))
    except ValueError as error:
        raise InvalidPolicyError(f"where cannot be {where!r}: {error}.") from error


class _Instant(TimestampLiteral):
    """Already in its column's unit. pyiceberg converts no literal to nanoseconds."""

    def to(self, _: Any) -> Any:  # type: ignore[override]
        return self


class _Checker(BindVisitor):
    """Gives the filter back unbound, with its timestamps parsed. Raises `ValueError`."""

    def __init__(self, schema: Schema, partition_fields: Mapping[str, Field]) -> None:
        super().__init__(schema, case_sensitive=True)
        self._partition_fields = partition_fields

    def visit_unbound_predicate(self, predicate: Any) -> Any:
        name = predicate.term.name
        try:
            column_type = self.schema.find_type(name)
        except ValueError:
            names = ", ".join(field.name for field in self.schema.fields[:30])
            raise ValueError(f"the table has no column {name!r}. Choose from {names}") from None
        kind = kind_of(column_type)
        is_like = isinstance(predicate, expressions.StartsWith | expressions.NotStartsWith)
        if is_like and kind.startswith("timestamp"):
            raise ValueError(f"{name!r} is a timestamp, and LIKE is for text. Use >= and < instead")
        if (field := self._partition_fields.get(name)) and field.transform in _UNIT_EXAMPLES:
            return _with_values(predicate, lambda value: _ordinal(value, field))
        try:
            if kind.startswith("timestamp"):
                predicate = _with_values(predicate, lambda value: _instant(value, kind))
            elif kind == "date":
                predicate = _in_whole_days(predicate)
            predicate.bind(self.schema)
        except Exception as error:
            example = _EXAMPLES.get(kind.removesuffix("_ns"))
            if kind == "decimal":
                example = f"{42:.{column_type.scale}f}"  # type: ignore[attr-defined]
            advice = f"Write its values like {example}" if example else "Filter on another column"
            raise ValueError(
                f"{describe(error)}. The column {name!r} has the type {column_type}. {advice}"
            ) from error
        return predicate


def _with_values(predicate: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(predicate, expressions.SetPredicate):
        values: Any = {convert(literal.value) for literal in predicate.literals}
    elif isinstance(predicate, expressions.LiteralPredicate):
        values = convert(predicate.literal.value)
    else:
        return predicate
    return type(predicate)(predicate.term, values)


def _ordinal(value: Any, field: Field) -> Any:
    """Iceberg counts these from 1970, but people read them as a partition's key has them."""
    try:
        if field.transform != "year" or len(str(value)) == len("2026"):
            return field.parse(str(value))
    except ValueError:
        pass
    raise ValueError(
        f"{field.name!r} is a partition field of {field.transform}s. Write its values like "
        f"{_UNIT_EXAMPLES[field.transform]}"
    )


def _in_whole_days(predicate: Any) -> Any:
    """As in SQL, a date beside a timestamp stands for its midnight."""

    def day_of(value: Any) -> Any:
        if type(value) is int and value > _MOST_DAYS:
            raise ValueError(f"{value} would count days since 1970")
        if not (parts := _TIMESTAMP.fullmatch(str(value))) or not parts[2]:
            return value
        day, rest = divmod(_instant(value, "timestamptz").value, 86_400 * 10**6)
        if rest and type(predicate) not in _AFTER_MIDNIGHT:
            raise ValueError(f"'{value}' has a time of day. For today, write current_date")
        times.append(rest)
        return day

    times: list[int] = []
    days = _with_values(predicate, day_of)
    return _AFTER_MIDNIGHT[type(days)](days.term, days.literal) if any(times) else days


def _instant(value: Any, kind: str) -> _Instant:
    if type(value) is int:
        if value in _DOUBTFUL_MICROS or (
            kind.endswith("_ns") and value // 1000 in _DOUBTFUL_MICROS
        ):
            raise ValueError(f"{value} would be a time before 1974")
        return _Instant(value)
    if not (parts := _TIMESTAMP.fullmatch(str(value))):
        raise ValueError(f"'{value}' is not a timestamp")
    day, minute, second, fraction, zone = parts.groups("")
    if zone and "tz" not in kind:
        raise ValueError(f"'{value}' has a time zone")
    moment = datetime.fromisoformat(f"{day}T{minute or '00:00'}{second}{zone}")
    # Without a zone, this counts from 1970 as UTC does, whatever the machine's zone is.
    nanos = datetime_to_micros(moment) * 1000 + int(fraction.ljust(9, "0"))
    if kind.endswith("_ns"):
        return _Instant(nanos)
    if nanos % 1000:
        raise ValueError(f"'{value}' is finer than a microsecond")
    return _Instant(nanos // 1000)
