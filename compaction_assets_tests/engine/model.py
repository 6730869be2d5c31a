"""Random tables, and the order of their rows in plain Python."""

import math
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
from pyiceberg import types
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.types import NestedField

_LONG = "a shared prefix, longer than bounds "
_MOMENTS = [(1, 1, 1), (1969, 12, 31, 23, 59, 59, 1), (1970, 1, 1), (1970, 1, 1, 1), (2026, 3, 1)]
COLUMNS = {
    "int": (types.IntegerType(), [-(2**31) + 9, -11, -1, 0, 1, 7, 256, 2**31 - 1]),
    "long": (types.LongType(), [-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]),
    "float": (types.FloatType(), [-math.inf, -1.5, -0.0, 0.0, 2.0, math.nan]),
    "double": (types.DoubleType(), [-math.nan, -1e300, -0.0, 0.0, 5e-324, math.inf, math.nan]),
    "text": (types.StringType(), ["", "\0", "a", "Z", "é", "\uffff", "😀", _LONG, _LONG + "b"]),
    "bytes": (types.BinaryType(), [b"", b"\0", b"\0\0", b"\x7f", b"\x80", b"\xff" * 20]),
    "fixed": (types.FixedType(2), [b"\0\0", b"\0\xff", b"\x7f\0", b"\x80\0"]),
    "uuid": (types.UUIDType(), [uuid.UUID(int=n) for n in (0, 1, 2**63, 2**127, 2**128 - 1)]),
    "price": (types.DecimalType(9, 2), [*map(Decimal, ["-2.56", "-0.01", "0.00", "1.28"])]),
    "huge": (types.DecimalType(38, 0), [Decimal(n) for n in (-(10**37), 0, 10**37, 10**37 + 1)]),
    "flag": (types.BooleanType(), [False, True]),
    "date": (types.DateType(), [date(*moment[:3]) for moment in _MOMENTS]),
    "time": (types.TimeType(), [time(0), time(0, 0, 0, 1), time(23, 59)]),
    "ts": (types.TimestampType(), [datetime(*moment) for moment in _MOMENTS]),
    "tz": (types.TimestamptzType(), [datetime(*moment, tzinfo=UTC) for moment in _MOMENTS]),
    "box.size": (types.LongType(), [-3, 0, 4, 9]),
}
TRANSFORMS = {
    "year(date)": ("date", lambda day: day.year),
    "month(tz)": ("tz", lambda moment: (moment.year, moment.month)),
    "day(ts)": ("ts", lambda moment: moment.date()),
    "hour(ts)": ("ts", lambda moment: (moment.date(), moment.hour)),
    "truncate(10, int)": ("int", lambda number: number // 10),
    "truncate(1, text)": ("text", lambda text: text[:1]),
    "truncate(1, bytes)": ("bytes", lambda data: data[:1]),
    "truncate(100, price)": ("price", math.floor),
    "truncate(5, box.size)": ("box.size", lambda number: number // 5),
}


@dataclass(frozen=True)
class Term:
    expression: str
    descending: bool = False
    nulls_first: bool = True

    def __str__(self):
        way, nulls = "desc" if self.descending else "asc", "first" if self.nulls_first else "last"
        return f"{self.expression} {way} nulls {nulls}"

    @property
    def column(self):
        return TRANSFORMS.get(self.expression, [self.expression])[0]

    def of(self, row):
        value = row[self.column]
        if value is not None and self.expression in TRANSFORMS:
            value = TRANSFORMS[self.expression][1](value)
        return comparable(value)


def comparable(value):
    if isinstance(value, float):
        return (1,) if math.isnan(value) else (0, value, math.copysign(1, value))
    return value.encode() if isinstance(value, str) else value


def in_order(rows, terms):
    """Stable."""
    for term in reversed(terms):
        nulls = [row for row in rows if term.of(row) is None]
        rest = [row for row in rows if term.of(row) is not None]
        rest.sort(key=term.of, reverse=term.descending)
        rows = nulls + rest if term.nulls_first else rest + nulls
    return rows


def latest_only(rows, unique, latest):
    winners = {}
    for row in in_order(rows, [Term(latest)]):
        winners[tuple(comparable(row[name]) for name in unique)] = row["id"]
    return [row for row in rows if row["id"] in winners.values()]


def schema_of(names):
    fields = [NestedField(1, "id", types.LongType())]
    for number, name in enumerate(dict.fromkeys(names), 2):
        kind = COLUMNS[name][0]
        if name == "box.size":
            name, kind = "box", types.StructType(NestedField(99, "size", kind))
        fields.append(NestedField(number, name, kind))
    tags = types.ListType(98, types.StringType(), element_required=False)
    return Schema(*fields, NestedField(97, "tags", tags))


def random_files(random, names, terms):
    """Rows by file. Files are sorted or not, and their ranges are apart, touch or overlap."""
    files = []
    for _ in range(random.randint(1, 3)):
        pools = {name: COLUMNS[name][1] + [None] * random.randint(0, 1) for name in names}
        rows = [
            {name: random.choice(pool) for name, pool in pools.items()}
            for _ in range(random.randint(20, 60))
        ]
        rows = in_order(rows, terms)
        cuts = sorted(random.sample(range(1, len(rows)), 2))
        files += [rows[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
    random.shuffle(files)
    for rows in random.sample(files, random.randint(0, len(files))):
        random.shuffle(rows)
    for number, row in enumerate(row for rows in files for row in rows):
        row["id"] = number
    return files


def as_arrow(table, rows):
    stored = [
        {name: v.bytes if isinstance(v, uuid.UUID) else v for name, v in row.items()}
        | {"tags": [str(row["id"])] * (row["id"] % 3), "box": _box(row)}
        for row in rows
    ]
    schema = table.schema().as_arrow()
    plain = pa.schema([f.with_type(getattr(f.type, "storage_type", f.type)) for f in schema])
    return pa.Table.from_pylist(stored, plain).cast(schema)


def write(lake, table, rows, metrics=None, **options):
    """With exact metrics, unless others are given."""
    file = lake.write(table, as_arrow(table, rows), **options)
    names = ["content", "file_path", "file_format", "partition", "record_count"]
    described = DataFile.from_args(
        **{name: getattr(file, name) for name in [*names, "file_size_in_bytes"]},
        **(metrics_of(table, rows) if metrics is None else metrics),
    )
    described.spec_id = file.spec_id
    return described


def _box(row):
    """A size is null on its own, or because its box is."""
    size = row.get("box.size")
    return None if size is None and row["id"] % 2 else {"size": size}


def metrics_of(table, rows):
    lower, upper, nulls, nans = {}, {}, {}, {}
    for name in rows[0]:
        field = table.schema().find_field(name)
        present = [row[name] for row in rows if row[name] is not None]
        ordinary = sorted((v for v in present if comparable(v) != (1,)), key=comparable)
        nulls[field.field_id] = len(rows) - len(present)
        nans[field.field_id] = len(present) - len(ordinary)
        if ordinary:
            lower[field.field_id] = to_bytes(field.field_type, ordinary[0])
            upper[field.field_id] = to_bytes(field.field_type, ordinary[-1])
    return {
        "lower_bounds": lower,
        "upper_bounds": upper,
        "null_value_counts": nulls,
        "nan_value_counts": nans,
    }


def spoiled(random, metrics):
    """Missing, inverted, malformed or plain false."""
    lower, upper = metrics["lower_bounds"], metrics["upper_bounds"]
    return random.choice(
        [
            {},
            metrics | {"lower_bounds": upper, "upper_bounds": lower},
            metrics | {"upper_bounds": lower},
            metrics | {"lower_bounds": {id: random.randbytes(random.randrange(9)) for id in lower}},
            metrics | {"null_value_counts": dict.fromkeys(lower, 0)},
        ]
    )
