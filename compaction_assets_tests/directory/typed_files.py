"""Files with every type that pyarrow, DuckDB and Polars can write. Each has a unique `id`."""

import math
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def every_arrow_type(ids: range) -> pa.Table:
    """Values on both sides of every sign bit, with nulls. They repeat only where the type must."""
    random, rows = np.random.default_rng(ids.start), len(ids)

    def holes():
        return random.random(rows) < 0.1

    def numbers(kind, low=None, high=None):
        limits = np.iinfo(kind)
        low, high = limits.min if low is None else low, limits.max if high is None else high
        return pa.array(random.integers(low, high, rows, kind, endpoint=True), mask=holes())

    def floats(kind, odd=()):
        values = random.normal(0, 100, rows).astype(kind)
        values[: len(odd)] = odd[:rows]
        return pa.array(values, mask=holes())

    def fixed(width):
        values = pa.py_buffer(random.bytes(rows * width))
        whole = pa.Array.from_buffers(pa.binary(width), rows, [None, values])
        return pc.if_else(holes(), None, whole)

    def decimals(kind):
        limit = 10 ** min(kind.precision, 18) - 1
        unscaled = numbers("int64", -limit, limit).cast(pa.decimal256(30, 0))
        scale = max(kind.precision - 18, 0)
        unscaled = pc.multiply(unscaled, pa.scalar(Decimal(10**scale), pa.decimal256(41, 0)))
        whole = {4: pa.decimal32, 8: pa.decimal64, 16: pa.decimal128, 32: pa.decimal256}
        return unscaled.cast(whole[kind.byte_width](kind.precision, 0)).view(kind)

    def lists(values, build=pa.ListArray):
        ends = np.sort(random.integers(0, rows, rows, endpoint=True))
        return build.from_arrays(np.append(0, ends), values, mask=pa.array(holes()))

    def structs(**fields):
        mask = pa.array(holes())
        return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)

    text = pc.binary_join_element_wise(
        pa.array(random.choice(["", "a", "é", "Z", "𝄞"], rows), "string"),
        numbers("int64").cast("string"),
        "",
    )
    labels = pa.array(["low", "mid", "high", "unused"])
    keys = pa.arange(0, rows).cast("string")
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    odd = [math.nan, -0.0, 0.0, math.inf, -math.inf]
    day = 86_400
    columns = {
        "id": pa.arange(ids.start, ids.stop),
        "bool": pc.greater(numbers("int8"), 0),
        **{kind: numbers(kind) for kind in integers},
        **{kind: floats(kind) for kind in ("float16", "float32", "float64")},
        **{f"odd_{kind}": floats(kind, odd) for kind in ("float16", "float32", "float64")},
        "decimal_5": decimals(pa.decimal128(5, 2)),
        "decimal_18": decimals(pa.decimal128(18, 18)),
        "decimal_38": decimals(pa.decimal128(38, 10)),
        "decimal32": decimals(pa.decimal32(9, 2)),
        "decimal64": decimals(pa.decimal64(15, 2)),
        "decimal256": decimals(pa.decimal256(50, 5)),
        "string": text,
        "large_string": text.cast("large_string"),
        "string_view": text.cast("string_view"),
        "binary": fixed(9).cast("binary"),
        "large_binary": fixed(9).cast("large_binary"),
        "fixed_5": fixed(5),
        "fixed_12": fixed(12),
        "uuid": fixed(16).cast(pa.uuid()),
        "json": numbers("int64").cast("string").cast(pa.json_()),
        "date32": numbers("int32", -700_000, 2_900_000).view("date32"),
        "date64": numbers("int32", -700_000, 2_900_000).view("date32").cast("date64"),
        "time_s": numbers("int32", 0, day - 1).view("time32[s]"),
        "time_ms": numbers("int32", 0, day * 10**3 - 1).view("time32[ms]"),
        "time_us": numbers("int64", 0, day * 10**6 - 1).view("time64[us]"),
        "time_ns": numbers("int64", 0, day * 10**9 - 1).view("time64[ns]"),
        "duration": numbers("int64", -(2**50), 2**50).view("duration[ms]"),
        "at_s": numbers("int64", -(2**32), 2**32).view("timestamp[s]"),
        "at_ms": numbers("int64", -(2**45), 2**45).view(pa.timestamp("ms", "UTC")),
        "at_us": numbers("int64", -(2**55), 2**55).view(pa.timestamp("us", "Asia/Tokyo")),
        "at_ns": numbers("int64", -(2**62), 2**62).view("timestamp[ns]"),
        "nothing": pa.nulls(rows),
        "always_null": pa.nulls(rows, "int32"),
        "dictionary": pa.DictionaryArray.from_arrays(numbers("int8", 0, 2), labels),
        "ordered": pa.DictionaryArray.from_arrays(numbers("int8", 0, 2), labels, ordered=True),
        "list": lists(numbers("uint64")),
        "large_list": lists(text, pa.LargeListArray),
        "fixed_list": pa.FixedSizeListArray.from_arrays(
            pa.concat_arrays([floats("float32"), floats("float32")]), 2
        ),
        "list_of_nothing": lists(pa.nulls(rows)),
        "list_of_lists": lists(lists(decimals(pa.decimal128(20, 2)))),
        "list_of_structs": lists(structs(a=numbers("uint8"), b=fixed(3))),
        "struct": structs(a=numbers("uint32"), b=structs(c=text, d=floats("float64"))),
        "map": pa.MapArray.from_arrays(
            pa.arange(0, rows + 1).cast("int32"), keys, lists(numbers("int16"))
        ),
        "a.b": numbers("int32"),
        "名 前": text,
    }
    table = pa.table(columns)
    return table.cast(table.schema.set(0, pa.field("id", "int64", nullable=False)))


def _except(names, parts) -> list[str]:
    return [name for name in names if not any(part in name for part in parts)]


def by_pyarrow(path: Path, ids: range, without=(), **options) -> None:
    """Leaves out the columns whose names contain one of `without`."""
    table = every_arrow_type(ids)
    names = _except(table.column_names, ["decimal256", *without])
    pq.write_table(table.select(names), path, **options)


def by_pyarrow_beyond_polars(path: Path, ids: range, **options) -> None:
    pq.write_table(every_arrow_type(ids).select(["id", "decimal256"]), path, **options)


def by_polars(path: Path, ids: range, without=()) -> None:
    table = every_arrow_type(ids).drop_columns(["decimal256", "uuid", "json", "dictionary"])
    frame = pl.from_arrow(table).with_columns(
        enum=pl.col("ordered").cast(pl.String).cast(pl.Enum(["unused", "mid", "low", "high"])),
    )
    frame.select(_except(frame.columns, without)).write_parquet(path)


_DUCKDB_COLUMNS = {
    "bool": "n % 2 = 0",
    "tiny": "(n % 128)::TINYINT",
    "small": "(n % 32768)::SMALLINT",
    "int": "(n % 2147483648)::INTEGER",
    "big": "n",
    "utiny": "(h % 256)::UTINYINT",
    "usmall": "(h % 65536)::USMALLINT",
    "uint": "(h % 4294967296)::UINTEGER",
    "ubig": "h",
    "huge": "n::HUGEINT * 1000",
    "float": "(n / 7)::FLOAT",
    "double": "n / 7",
    "nan": "if(h % 5 = 0, 'nan'::DOUBLE, n / 7)",
    "decimal_4": "(n % 9999 / 100)::DECIMAL(4, 2)",
    "decimal_18": "(n % 1000000000000)::DECIMAL(18, 3)",
    "decimal_38": "n::DECIMAL(38, 10)",
    "text": "'é' || n",
    "blob": "unhex(md5(n::VARCHAR))",
    "uuid": "md5(n::VARCHAR)::UUID",
    "json": "to_json({'n': n})",
    "enum": "['b', 'a', 'c'][(h % 3)::INT + 1]::ENUM('b', 'a', 'c')",
    "date": "DATE '1970-01-01' + (n % 700000)::INT",
    "time": "TIME '00:00' + to_microseconds((h % 86400000000)::BIGINT)",
    "time_tz": "(TIME '00:00' + to_microseconds((h % 86400000000)::BIGINT))::TIMETZ",
    "at": "make_timestamp(n // 1000)",
    "at_s": "make_timestamp(n // 1000)::TIMESTAMP_S",
    "at_ms": "make_timestamp(n // 1000)::TIMESTAMP_MS",
    "at_ns": "make_timestamp_ns(n)",
    "at_tz": "make_timestamp(n // 1000)::TIMESTAMPTZ",
    "list": "if(h % 3 = 0, [], [n, NULL])",
    "struct": "{'a': h, 'b': {'c': [n::VARCHAR]}}",
    "map": "MAP {n: [h]}",
    "union": "n::UNION(a BIGINT, b VARCHAR)",
}
_DUCKDB_BEYOND_POLARS = {
    "interval": "to_months((h % 100)::INT) + to_milliseconds((h % 1000000)::INT)",
    "geometry": "('POINT(' || n % 180 || ' ' || id || ')')::GEOMETRY",
}


def by_duckdb(path: Path, ids: range, without=(), options="", columns=_DUCKDB_COLUMNS) -> None:
    values = ", ".join(
        f'if(h % 10 > 0, {columns[name]}, NULL) AS "{name}"' for name in _except(columns, without)
    )
    duckdb.execute(
        f"""COPY (
            SELECT id, {values}, [n, 1]::BIGINT[2] AS "array"
            FROM (
                SELECT range AS id, hash(id) AS h, (h >> 1)::BIGINT - 4611686018427387904 AS n
                FROM range({ids.start}, {ids.stop})
            )
        ) TO '{path}' (FORMAT parquet {options})"""
    )


def by_duckdb_beyond_polars(path: Path, ids: range) -> None:
    by_duckdb(path, ids, columns=_DUCKDB_BEYOND_POLARS)
