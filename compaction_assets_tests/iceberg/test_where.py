"""The `where` option takes timestamps as SQL does, and explains real mistakes."""

from datetime import datetime
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyiceberg import types
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform, DayTransform, HourTransform, IdentityTransform

from compaction_assets import InvalidPolicyError, Policy, plan
from compaction_assets.iceberg.filters import parse_filter
from compaction_assets.iceberg.partitions import Partitioning
from compaction_assets.iceberg.scope import Scope

TYPES = {
    "timestamp": types.TimestampType(),
    "timestamptz": types.TimestamptzType(),
    "timestamp_ns": types.TimestampNanoType(),
    "timestamptz_ns": types.TimestamptzNanoType(),
    "date": types.DateType(),
    "long": types.LongType(),
    "price": types.DecimalType(9, 2),
}
TIMESTAMPS = list(TYPES)[:4]
EVERY_TYPE = Schema(*(types.NestedField(n, *field) for n, field in enumerate(TYPES.items(), 1)))


def selected(kind, transform, where, times):
    """The positions of the times whose partitions are in scope."""
    schema = Schema(types.NestedField(1, "ts", TYPES[kind]))
    spec = PartitionSpec(PartitionField(1, 1000, transform, "part"))
    metadata = SimpleNamespace(schema=lambda: schema, schemas=[])
    scope = Scope(schema, {0: Partitioning(spec, metadata)}, where, None)
    unit = pa.timestamp("ns" if kind.endswith("_ns") else "us")
    values = map(
        transform.transform(TYPES[kind]), pa.array(times).cast(unit).cast("int64").tolist()
    )
    return [n for n, value in enumerate(values, 1) if scope.includes((0, (value,)))]


@pytest.mark.parametrize("kind", TIMESTAMPS)
@pytest.mark.parametrize(
    "transform", [IdentityTransform(), DayTransform(), HourTransform()], ids=str
)
@pytest.mark.parametrize(
    ("where", "days"),
    [
        ("ts >= '2026-12-02'", [2, 3]),
        ("ts < '2026-12-02'", [1]),
        ("'2026-12-02' > ts", [1]),
        ("ts = '2026-12-02 00:00'", [2]),
        ("ts <= '2026-12-02T00:00:00.5'", [1, 2]),
        ("ts IN ('2026-12-01', '2026-12-03 00:00:00')", [1, 3]),
        ("ts IN ('2026-12-01', '2026-12-01T00:00:00')", [1]),
        ("ts BETWEEN '2026-12-02' AND '2026-12-02 23:59:59'", [2]),
        ("NOT (ts < '2026-12-02' OR ts >= '2026-12-03') AND ts IS NOT NULL", [2]),
        ("NOT ts NOT IN ('2026-12-01', '2026-12-02')", [1, 2]),
    ],
)
def test_timestamp_is_taken_in_every_usual_form(kind, transform, where, days):
    assert selected(kind, transform, where, ["2026-12-01", "2026-12-02", "2026-12-03"]) == days


@pytest.mark.parametrize("kind", ["timestamptz", "timestamptz_ns"])
@pytest.mark.parametrize("time", ["T00:00:00Z", " 01:00+01", "T05:30:00+05:30", " 02:00:00 +0200"])
def test_zone_is_honoured(kind, time):
    times = ["2026-12-02", "2026-12-02 01:00"]
    assert selected(kind, IdentityTransform(), f"ts = '2026-12-02{time}'", times) == [1]


@pytest.mark.parametrize("kind", TIMESTAMPS)
def test_timestamp_finds_its_bucket(kind):
    times = ["2026-12-01", "2026-12-02"]
    assert selected(kind, BucketTransform(1000), "ts = '2026-12-02'", times) == [2]


def test_nanoseconds_count():
    times = ["1969-12-02 00:00:00.000000001", "1969-12-02 00:00:00.000000002"]
    assert selected("timestamp_ns", IdentityTransform(), f"ts > '{times[0]}'", times) == [2]


@pytest.mark.parametrize("transform", [DayTransform(), IdentityTransform()], ids=str)
def test_plan_selects_partitions_by_a_date_alone(lake, transform):
    schema = Schema(types.NestedField(1, "ts", types.TimestamptzType()))
    table = lake.create(schema, partition_by=[("ts", transform)])
    for day in 1, 2, 3:
        table.append(pa.table([[datetime(2026, 12, day)]], schema=schema.as_arrow()))

    planned = plan(table, Policy(where="ts >= '2026-12-02'", rewrite_all=True))

    days = sorted(part.key.partition("=")[2][:10] for part in planned.partitions)
    assert days == ["2026-12-02", "2026-12-03"]


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ("long = = 1", "as in SQL"),
        ("town = 'Lima'", "no column 'town'. Choose from timestamp, "),
        ("timestamptz > 'yesterday'", "not a timestamp.*like '2026-01-31' or"),
        ("timestamptz > '2026-12-02+02:00'", "not a timestamp"),
        ("timestamp_ns > '2026-13-02'", "month must be"),
        ("timestamp > '2026-12-02 10:00Z'", "has a time zone.*with no time zone"),
        ("timestamp > '2026-12-02 10:00:00.1234567'", "finer than a microsecond"),
        ("timestamp LIKE '2026-12-02%'", "LIKE is for text"),
        ("date = '2026-12-02 10:00'", "type date. Write its values like '2026-01-31'.$"),
        ("long > 'many'", "like 42"),
        ("price > 1.5", "like 42.00"),
    ],
)
def test_mistake_gets_advice_that_fits(where, advice):
    with pytest.raises(InvalidPolicyError, match=f"^where cannot be .*{advice}"):
        parse_filter(where, EVERY_TYPE, {})
