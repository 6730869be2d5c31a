"""Folders that Spark wrote, or reads, look the same to it after compaction."""

from contextlib import contextmanager
from functools import partial

import pytest

from compaction_assets import Policy, compact
from compaction_assets_tests.directory import readings, typed_files
from compaction_assets_tests.directory.readings import assert_compaction_is_invisible

pytestmark = pytest.mark.java

_SPARK_COLUMNS = {
    "bool": "n > 0",
    "byte": "tinyint(n % 128)",
    "short": "smallint(n % 32768)",
    "int": "int(n % 2147483648)",
    "long": "n",
    "float": "float(n / 7)",
    "double": "if(n % 5 = 0, double('NaN'), n / 7)",
    "decimal_5": "CAST(n % 99999 / 100 AS DECIMAL(5, 2))",
    "decimal_18": "CAST(n % 1000000000000 AS DECIMAL(18, 3))",
    "decimal_38": "CAST(n AS DECIMAL(38, 10))",
    "text": "concat('é', n)",
    "bytes": "unhex(md5(string(n)))",
    # From the year 53 to 3886, so on both sides of the calendar's change and of 64-bit nanoseconds.
    "date": "date_from_unix_date(int(n % 700000))",
    "at": "timestamp_micros(n % 60000000000000000)",
    "local": "CAST(timestamp_micros(n % 2000000000000000) AS TIMESTAMP_NTZ)",
    "months": "make_ym_interval(0, int(n % 1000))",
    "span": "make_dt_interval(int(n % 1000))",
    "list": "if(n % 3 = 0, array(), array(n, NULL))",
    "full_list": "array(id, id)",
    "full_lists": "array(array(id), array(id, id))",
    "full_structs": "array(named_struct('a', id, 'b', string(n)))",
    "single_fields": "array(named_struct('a', id))",
    "moments": "array(timestamp_micros(n % 60000000000000000))",
    "struct": "named_struct('a', n, 'b', named_struct('c', array(string(n))))",
    "map": "map(string(id), array(n), 'none', NULL)",
}
_REBASING = [f"spark.sql.parquet.{kind}RebaseModeInWrite" for kind in ("datetime", "int96")]
CORRECTED, LEGACY = (dict.fromkeys(_REBASING, mode) for mode in ("CORRECTED", "LEGACY"))
DIALECTS = {
    "INT96": CORRECTED,
    "microseconds": {**CORRECTED, "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"},
    "old layouts": {**CORRECTED, "spark.sql.parquet.writeLegacyFormat": "true"},
    "old calendar": {**LEGACY, "spark.sql.session.timeZone": "America/Los_Angeles"},
}


@contextmanager
def configured(spark, settings):
    before = {name: spark.conf.get(name) for name in settings}
    for name, value in settings.items():
        spark.conf.set(name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            spark.conf.set(name, value)


def write(spark, folder, ids, dialect, files=2, columns=_SPARK_COLUMNS):
    values = [f"if(n % 10 = 0, NULL, {sql}) AS `{name}`" for name, sql in columns.items()]
    with configured(spark, DIALECTS[dialect]):
        rows = spark.range(ids.start, ids.stop, numPartitions=files)
        rows = rows.selectExpr("id", "xxhash64(id) AS n").selectExpr("id", *values)
        rows.write.mode("append").parquet(str(folder))


def with_spark(spark, folder, old_dates="EXCEPTION"):
    # Spark's default: without its marks in the footer, it refuses to read an ancient date.
    with configured(spark, {"spark.sql.parquet.datetimeRebaseModeInRead": old_dates}):
        rows = spark.read.option("mergeSchema", "true").parquet(str(folder))
        digests = (f"bit_xor(xxhash64(id, string(`{name}`)))" for name in rows.columns)
        found = rows.selectExpr(*digests).first()
    return {field.name: (field, value) for field, value in zip(rows.schema, found, strict=True)}


def assert_spark_finds_the_extremes(spark, folder):
    rows = spark.read.parquet(str(folder))
    rows.createOrReplaceTempView("folder")
    names = ["decimal_5", "decimal_38", "text", "date", "at"]
    ends = [(name, end) for name in names for end in ("min", "max")]
    values = rows.selectExpr(*(f"string({end}({name}))" for name, end in ends)).first()
    searches = (
        f"SELECT '{value}' FROM folder WHERE {name} = CAST('{value}' AS {dict(rows.dtypes)[name]})"
        for (name, _), value in zip(ends, values, strict=True)
    )
    found = {value for (value,) in spark.sql(" UNION ALL ".join(searches)).collect()}
    assert found == set(values)


@pytest.mark.parametrize("dialect", ["microseconds", "old calendar"])
def test_small_files_that_spark_wrote_come_through_unchanged(java, tmp_path, dialect):
    write(java.spark, tmp_path, range(200), dialect)

    assert_compaction_is_invisible(tmp_path, [partial(with_spark, java.spark), *readings.READERS])


@pytest.mark.parametrize("dialect", ["INT96", "old layouts"])
def test_large_files_that_spark_wrote_come_through_two_rounds_unchanged(java, tmp_path, dialect):
    readers = [partial(with_spark, java.spark), *readings.READERS]
    write(java.spark, tmp_path, range(10_000), dialect)

    report = assert_compaction_is_invisible(tmp_path, readers)
    assert_spark_finds_the_extremes(java.spark, tmp_path)
    readings.assert_duckdb_filters_find_their_rows(tmp_path)
    assert report.work.bytes_copied > 0

    write(java.spark, tmp_path, range(10_000, 10_040), dialect)
    assert_compaction_is_invisible(tmp_path, readers, copy_pages=False)


def test_old_and_new_layouts_are_united(java, tmp_path):
    write(java.spark, tmp_path, range(40), "old layouts", files=1)
    write(java.spark, tmp_path, range(40, 80), "INT96", files=1)

    assert_compaction_is_invisible(tmp_path, [partial(with_spark, java.spark)])


def test_spark_sees_a_column_that_only_some_files_had(java, tmp_path):
    for start, columns in enumerate(
        [
            {"a": "make_ym_interval(0, int(n % 9))", "s": "named_struct('x', n)"},
            {"b": "n", "s": "named_struct('y', n)"},
        ]
    ):
        write(java.spark, tmp_path, range(start * 9, start * 9 + 9), "INT96", 1, columns)
    query = "id", "string(a)", "b", "s.x", "s.y"
    merged = java.spark.read.option("mergeSchema", "true").parquet(str(tmp_path))
    expected = sorted(merged.selectExpr(*query).collect())

    readings.compact_fully(tmp_path)

    assert sorted(java.spark.read.parquet(str(tmp_path)).selectExpr(*query).collect()) == expected


def test_two_calendars_never_share_a_file(java, tmp_path):
    write(java.spark, tmp_path, range(40), "old calendar")
    write(java.spark, tmp_path, range(40, 80), "INT96")
    before = with_spark(java.spark, tmp_path)

    compact(tmp_path, Policy(min_input_files=2))

    assert with_spark(java.spark, tmp_path) == before


@pytest.mark.parametrize(
    ("writer", "unreadable"),
    [
        (typed_files.by_pyarrow, "float16 time_ at_ns uuid nothing"),
        (typed_files.by_polars, "float16 time_ at_ns nothing"),
        (typed_files.by_duckdb, "time at_ns uuid"),
    ],
)
def test_spark_reads_other_writers_files_as_before(java, tmp_path, writer, unreadable):
    for start in (0, 5_000):
        writer(
            tmp_path / f"{start}.parquet", range(start, start + 5_000), without=unreadable.split()
        )

    assert_compaction_is_invisible(
        tmp_path, [partial(with_spark, java.spark, old_dates="CORRECTED")]
    )
