"""Made-up events of an app: ids, skewed labels, nulls, a struct, a list and JSON text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog import Catalog

from benchmarks.workloads.rows import append_all, random_hex

_DEVICE = pa.struct({"os": pa.string(), "version": pa.string(), "width": pa.int32()})
_SCHEMA = pa.schema(
    {
        "event_id": pa.int64(),
        "region": pa.string(),
        "occurred_at": pa.timestamp("us", "UTC"),
        "user_id": pa.int64(),
        "session_id": pa.string(),
        "kind": pa.string(),
        "campaign": pa.string(),
        "amount": pa.float64(),
        "is_signed_in": pa.bool_(),
        "device": _DEVICE,
        "tags": pa.list_(pa.string()),
        "properties": pa.string(),
    }
)
_REGIONS = ("africa", "americas", "asia", "europe")
_KINDS = ("view", "scroll", "click", "search", "add_to_cart", "sign_in", "purchase", "refund")
_SYSTEMS = ("android", "ios", "windows", "macos", "linux")
_WIDTHS = (390, 412, 1920, 360, 1366, 1440, 768, 2560)
_REFERRERS = ("direct", "search", "email", "social", "partner")
_START_MICROSECONDS = 1_767_225_600_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Events:
    """Seeded, and appended in the order of time. Each append adds a file for each region."""

    name: str
    appends: int
    rows_per_append: int

    schema = _SCHEMA
    partition_by = "region"

    def build(self, catalog: Catalog) -> None:
        append_all(catalog, self)

    def batches(self) -> Iterator[pa.Table]:
        random, count = np.random.default_rng(0), self.rows_per_append
        for first_id in range(0, self.appends * count, count):
            yield _events(random, np.arange(first_id, first_id + count))


def _events(random: np.random.Generator, ids: np.ndarray) -> pa.Table:
    count = len(ids)
    sessions = _sessions(random, count // 8).take(random.integers(count // 8, size=count))
    columns = {
        "event_id": ids,
        "occurred_at": _START_MICROSECONDS + ids * 20_000 + random.integers(20_000, size=count),
        "kind": _skewed(random, _KINDS, count),
        "campaign": _skewed(random, [f"campaign-{n}" for n in range(300)], count, nulls=0.6),
        "amount": pa.array(random.lognormal(3, 1, count).round(2), mask=random.random(count) < 0.9),
        "tags": _tags(random, count),
        "properties": _properties(random, count),
        **{name: sessions[name] for name in sessions.column_names},
    }
    return pa.table(columns).select(_SCHEMA.names).cast(_SCHEMA)


def _sessions(random: np.random.Generator, count: int) -> pa.Table:
    """What the events of one visit have in common."""
    versions = [f"{major}.{minor}" for major in range(18, 10, -1) for minor in range(5)]
    device = [
        _skewed(random, _SYSTEMS, count),
        _skewed(random, versions, count, nulls=0.05),
        _skewed(random, _WIDTHS, count).cast(pa.int32()),
    ]
    is_unknown = pa.array(random.random(count) < 0.03)
    return pa.table(
        {
            "region": pa.array(_REGIONS).take(np.arange(count) % len(_REGIONS)),
            "user_id": (random.random(count) ** 3 * 2_000_000).astype(np.int64),
            "session_id": _hex(random, count, 32),
            "is_signed_in": random.random(count) < 0.7,
            "device": pa.StructArray.from_arrays(device, fields=list(_DEVICE), mask=is_unknown),
        }
    )


def _tags(random: np.random.Generator, count: int) -> pa.Array:
    is_null = random.random(count) < 0.1
    lengths = np.where(is_null, 0, random.poisson(2, count))
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    tags = _skewed(random, [f"tag-{n}" for n in range(200)], offsets[-1])
    return pa.ListArray.from_arrays(offsets, tags, mask=pa.array(is_null))


def _properties(random: np.random.Generator, count: int) -> pa.Array:
    # A null part makes the whole text null.
    return pc.binary_join_element_wise(
        '{"path": "/products/',
        _skewed(random, range(50_000), count).cast(pa.string()),
        '", "referrer": "',
        _skewed(random, _REFERRERS, count, nulls=0.05),
        '", "load_ms": ',
        pa.array(random.lognormal(5, 1, count).astype(np.int64)).cast(pa.string()),
        ', "request": "',
        _hex(random, count, 16),
        '"}',
        "",
    )


def _skewed(
    random: np.random.Generator, choices: Sequence[object], count: int, nulls: float = 0
) -> pa.Array:
    """Zipf's law: the nth choice is drawn an nth as often as the first."""
    weights = 1 / np.arange(1, len(choices) + 1)
    drawn = random.choice(len(choices), count, p=weights / weights.sum())
    return pa.array(choices).take(pa.array(drawn, mask=random.random(count) < nulls))


def _hex(random: np.random.Generator, count: int, characters: int) -> pa.Array:
    return pc.utf8_slice_codeunits(random_hex(random, count), 0, characters)
