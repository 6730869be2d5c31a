"""Made-up rows of a web shop. The same moment always gives the same rows."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
from pyiceberg.schema import Schema
from pyiceberg.types import DoubleType, LongType, NestedField, StringType, TimestamptzType

EVENTS = Schema(
    NestedField(1, "event_time", TimestamptzType(), required=True),
    NestedField(2, "user_id", LongType(), required=True),
    NestedField(3, "action", StringType(), required=True),
    NestedField(4, "product_id", LongType()),
    NestedField(5, "country", StringType()),
    NestedField(6, "amount", DoubleType()),
)
CUSTOMERS = Schema(
    NestedField(1, "customer_id", LongType(), required=True),
    NestedField(2, "updated_at", TimestamptzType(), required=True),
    NestedField(3, "country", StringType()),
    NestedField(4, "points", LongType()),
    identifier_field_ids=[1],
)
ORDERS = Schema(
    NestedField(1, "ordered_at", TimestamptzType(), required=True),
    NestedField(2, "customer_id", LongType(), required=True),
    NestedField(3, "amount", DoubleType()),
)

_USERS = 50_000
_ACTIONS = {"view": 0.7, "search": 0.17, "add_to_cart": 0.09, "purchase": 0.04}
_COUNTRIES = ("BR", "DE", "FR", "GB", "IN", "JP", "US")


def traffic(moment: datetime) -> int:
    """Rows for one flush: they come in bursts, and peak in the afternoon."""
    return int((1500 - 90 * abs(moment.hour - 15)) * _random(moment).lognormal(0, 0.6)) + 1


def events(start: datetime, span: timedelta, count: int) -> pa.Table:
    random = _random(start)
    actions = random.choice(list(_ACTIONS), count, p=list(_ACTIONS.values()))
    return pa.table(
        {
            "event_time": _times(start, span, count),
            "user_id": random.integers(1, _USERS, count),
            "action": actions,
            "product_id": pa.array(random.zipf(1.3, count) % 5000, mask=actions == "search"),
            "country": random.choice(_COUNTRIES, count),
            "amount": pa.array(_amounts(random, count), mask=actions != "purchase"),
        }
    )


def customers(start: datetime, span: timedelta, count: int) -> pa.Table:
    """New states of some customers, each at most once."""
    random = _random(start)
    ids = random.choice(np.arange(1, _USERS), min(count, _USERS - 1), replace=False)
    return pa.table(
        {
            "customer_id": ids,
            "updated_at": _times(start, span, len(ids)),
            "country": np.take(_COUNTRIES, ids % len(_COUNTRIES)),
            "points": random.integers(0, 10_000, len(ids)),
        }
    )


def orders(start: datetime, span: timedelta, count: int) -> pa.Table:
    random = _random(start)
    return pa.table(
        {
            "ordered_at": _times(start, span, count),
            "customer_id": random.integers(1, _USERS, count),
            "amount": _amounts(random, count),
        }
    )


def requests(start: datetime, span: timedelta, count: int) -> pa.Table:
    random = _random(start)
    return pa.table(
        {
            "received_at": _times(start, span, count),
            "path": random.choice(["/", "/search", "/product", "/cart"], count),
            "status": random.choice([200, 404, 500], count, p=[0.97, 0.025, 0.005]),
            "milliseconds": random.lognormal(4, 0.7, count).round(),
        }
    )


def _random(moment: datetime) -> np.random.Generator:
    return np.random.default_rng(int(moment.timestamp()))


def _times(start: datetime, span: timedelta, count: int) -> pa.Array:
    offsets = np.sort(_random(start).integers(0, span // timedelta(microseconds=1), count))
    return pa.array(int(start.timestamp()) * 1_000_000 + offsets, pa.timestamp("us", "UTC"))


def _amounts(random: np.random.Generator, count: int) -> pa.Array:
    return pa.array(random.lognormal(3.5, 0.8, count).round(2))
