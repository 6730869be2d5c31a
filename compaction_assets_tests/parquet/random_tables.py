"""Seeded schemas, rows and ways of writing them."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count

import pyarrow as pa
from pyiceberg import types as t
from pyiceberg.schema import Schema

from compaction_assets.iceberg import columns
from compaction_assets_tests.parquet.files import write_with_duckdb, write_with_pyarrow

CODECS = ["zstd", "zstd", "snappy", "gzip", "none", "lz4", "brotli"]
_MOMENT = datetime(1970, 1, 1)


def _signed(random, bits):
    return random.randrange(-(2 ** (bits - 1)), 2 ** (bits - 1))


def _decimal(digits):
    return lambda random: Decimal(f"{random.randrange(1 - 10**digits, 10**digits)}e-2")


def _moment(random):
    return _MOMENT + timedelta(microseconds=_signed(random, 52))


VALUES = {
    t.BooleanType(): lambda random: random.random() < 0.5,
    t.IntegerType(): lambda random: _signed(random, 32),
    t.LongType(): lambda random: _signed(random, 64),
    t.FloatType(): lambda random: _signed(random, 20) / 8,
    t.DoubleType(): lambda random: random.gauss(0, 1e6),
    t.DecimalType(9, 2): _decimal(9),
    t.DecimalType(18, 2): _decimal(18),
    t.DecimalType(25, 2): _decimal(25),
    t.DecimalType(38, 2): _decimal(38),
    t.DateType(): lambda random: date(1970, 1, 1) + timedelta(_signed(random, 17)),
    t.TimeType(): lambda random: time(random.randrange(24), 0, 0, random.randrange(10**6)),
    t.TimestampType(): _moment,
    t.TimestamptzType(): lambda random: _moment(random).replace(tzinfo=UTC),
    t.StringType(): lambda random: "".join(
        random.choices("az\x7fé\uffff😀", k=random.randrange(24))
    ),
    t.BinaryType(): lambda random: random.randbytes(random.randrange(24)),
    t.FixedType(5): lambda random: random.randbytes(5),
    t.UUIDType(): lambda random: random.randbytes(16),
}


def random_schema(random, *, required_share):
    """Its first column is `id`."""
    ids = count(2)

    def is_required():
        return random.random() < required_share

    def kind(depth):
        match random.randrange(9) if depth < 3 else None:
            case 0:
                return t.StructType(*fields(random.randint(1, 3), depth + 1))
            case 1:
                return t.ListType(next(ids), kind(depth + 1), is_required())
            case 2 if random.random() < 0.5:
                key = next(ids), t.LongType()
                return t.MapType(*key, next(ids), kind(depth + 1), is_required())
        # pyarrow builds no nested UUIDs from Python values.
        kinds = [kind for kind in VALUES if not depth or kind != t.UUIDType()]
        return random.choice([*kinds, t.DoubleType(), t.StringType()])

    def fields(number, depth):
        return [
            t.NestedField(next(ids), f"c{n}", kind(depth), required=is_required())
            for n in range(number)
        ]

    first = t.NestedField(1, "id", t.LongType(), required=is_required())
    return Schema(first, *fields(random.randint(2, 5), 0))


def random_rows(random, schema, ids):
    content = {field.name: _maker(random, field) for field in schema.fields[1:]}
    content = {name: [make() for _ in ids] for name, make in content.items()}
    return pa.Table.from_pydict({"id": ids, **content}, columns.arrow_schema(schema.fields))


def _maker(random, field):
    make = _present(random, field.field_type)
    nulls = 0 if field.required else random.choice([0, 0, 0, 0, 0.02, 0.5, 1])
    return lambda: None if random.random() < nulls else make()


def _present(random, kind):
    below = {child.name: _maker(random, child) for child in columns.children(kind)}
    if isinstance(kind, t.StructType):
        return lambda: {name: make() for name, make in below.items()}
    if isinstance(kind, t.ListType):
        return lambda: [below["element"]() for _ in range(random.randrange(4))]
    if isinstance(kind, t.MapType):
        return lambda: [(_signed(random, 64), below["value"]()) for _ in range(random.randrange(3))]
    make, odd = VALUES[kind], []
    if isinstance(kind, t.FloatType | t.DoubleType):
        odd = random.choice([[], [math.nan], [0.0, -0.0], [math.inf, -math.inf]])
    elif isinstance(kind, t.StringType):
        # Writers cut such bounds short, or leave them out.
        odd = random.choice([[], [], ["😀" * 100, "A" * 300], ["😀" * 1100]])
    habit = random.random()
    if habit < 0.15:
        few = odd or [make(random) for _ in range(3)]
        return lambda: random.choice(few)
    return lambda: random.choice(odd) if odd and random.random() < 0.02 else make(random)


def write_at_random(random, path, content, codec, *, duckdb_share):
    codec = codec if random.random() < 0.9 else random.choice(CODECS)
    if random.random() < duckdb_share:
        name = {"none": "uncompressed", "lz4": "lz4_raw"}.get(codec, codec)
        return write_with_duckdb(path, content, f"COMPRESSION {name}")
    return write_with_pyarrow(
        path,
        content,
        compression=codec,
        data_page_version=random.choice(["1.0", "2.0"]),
        use_dictionary=random.random() < 0.6,
        dictionary_pagesize_limit=random.choice([200, 2**20, 2**20]),
        write_batch_size=random.choice([7, 64, 1024]),
        data_page_size=random.choice([100, 2**20]),
        max_rows_per_page=random.choice([9, 64, 20_000]),
        row_group_size=random.choice([33, 100, None]),
        write_page_checksum=random.random() < 0.5,
        write_page_index=random.random() < 0.3,
        write_statistics=random.random() < 0.93,
        store_decimal_as_integer=random.random() < 0.8,
        store_schema=random.random() < 0.5,
    )
