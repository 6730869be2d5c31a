"""Let pyiceberg load and save a schema in which a nanosecond timestamp has a default.

Version 0.12 has no JSON form for these values, so it cannot load such a table at all.
"""

from typing import Any

from pyiceberg.conversions import from_json, to_json
from pyiceberg.types import PrimitiveType, TimestampNanoType, TimestamptzNanoType
from pyiceberg.utils.datetime import micros_to_timestamp, timestamp_to_nanos, timestamptz_to_nanos


def register() -> None:
    for kind in (TimestampNanoType, TimestamptzNanoType):
        from_json.register(kind, _parse)
        to_json.register(kind, _format)


def _parse(kind: PrimitiveType, value: str | int) -> Any:
    if isinstance(value, int):
        return value
    has_zone = isinstance(kind, TimestamptzNanoType)
    return timestamptz_to_nanos(value) if has_zone else timestamp_to_nanos(value)


def _format(kind: PrimitiveType, nanos: int) -> Any:
    micros, rest = divmod(nanos, 1000)
    zone = "+00:00" if isinstance(kind, TimestamptzNanoType) else ""
    return f"{micros_to_timestamp(micros).isoformat(timespec='microseconds')}{rest:03}{zone}"
