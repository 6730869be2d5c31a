"""Fragmented tables for Spark to write. Each has a unique `id`, and partitions of 2+ files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from compaction_assets_tests.java.judge import Judge

MERGE_ON_READ = (
    "SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read', "
    "'write.update.mode' = 'merge-on-read', 'write.merge.mode' = 'merge-on-read')"
)


@dataclass(slots=True)
class SparkTable:
    java: Judge
    name: str
    scratch: Path
    next_id: int = 0

    def create(self, columns: str, partitioned_by: str = "", version: int = 2) -> None:
        partitioning = f"PARTITIONED BY ({partitioned_by})" if partitioned_by else ""
        # With no shuffle, each of an insert's tasks writes its own file to every partition.
        self.java.sql(
            f"CREATE TABLE {self.name} (id bigint NOT NULL, {columns}) USING iceberg "
            f"{partitioning} TBLPROPERTIES ('format-version' = '{version}', "
            "'write.distribution-mode' = 'none', 'write.spark.fanout.enabled' = 'true')"
        )

    def alter(self, *changes: str) -> None:
        for change in changes:
            self.java.sql(f"ALTER TABLE {self.name} {change}")

    def select(self, *values: str, rows: int = 48) -> str:
        """A query for new rows in two tasks, with values that are expressions of `id`."""
        first, self.next_id = self.next_id, self.next_id + rows
        return f"SELECT id, {', '.join(values)} FROM range({first}, {self.next_id}, 1, 2)"

    def insert(self, *values: str, branch: str = "main") -> None:
        target = self.name if branch == "main" else f"{self.name}.branch_{branch}"
        self.java.sql(f"INSERT INTO {target} {self.select(*values)}")


@dataclass(frozen=True, slots=True)
class Scenario:
    write: Callable[[SparkTable], None]
    # Beyond those that the judge derives from each column's values.
    filters: Sequence[str] = ()


def cycle(*values: str, kind: str | None = None) -> str:
    """An expression that takes `values` in turn, from row to row."""
    choice = f"array({', '.join(values)})[int(id % {len(values)})]"
    return f"CAST({choice} AS {kind})" if kind else choice


def _texts(kind: str, *texts: str) -> tuple[str, str]:
    return kind, cycle("NULL", *(f"'{text}'" for text in texts), kind=kind)


_MOMENTS = ("0001-01-01 00:00:00", "1969-12-31 23:59:59.999999", "9999-12-31 23:59:59.999999")
_FLOATS = ("NaN", "-0.0", "0.0", "-Infinity", "1.5", "3.4e38")
_POINT = "named_struct('x', if(id % 2 = 0, NULL, id), 'y', double(if(id % 5 = 0, 'NaN', '-0.0')))"
_POINT_TYPE = "struct<x: bigint, y: double>"

EVERY_TYPE = {
    "flag": _texts("boolean", "true", "false"),
    "tiny": _texts("tinyint", "-128", "127"),
    "small": _texts("smallint", "-32768", "32767"),
    "whole": _texts("int", "-2147483648", "2147483647", "0"),
    "big": _texts("bigint", "-9223372036854775808", "9223372036854775807"),
    "single": _texts("float", *_FLOATS),
    "score": _texts("double", *_FLOATS),
    "price": _texts("decimal(9, 2)", "-9999999.99", "0.01", "1.28"),
    "total": _texts("decimal(18, 4)", "-1.29", "99999999999999.9999"),
    "huge": _texts("decimal(38, 10)", "-" + "9" * 28, "0", "9" * 28 + ".5"),
    "day": _texts("date", "0001-01-01", "1969-12-31", "9999-12-31"),
    "at": _texts("timestamp", *_MOMENTS),
    "at_local": _texts("timestamp_ntz", *_MOMENTS),
    # Longer than a truncated bound, and than the statistics that pyarrow keeps in a footer.
    "text": ("string", cycle("NULL", "''", "'naïve'", "repeat('😀', 20)", "repeat('😁', 1100)")),
    "bytes": ("binary", cycle("NULL", "X''", "X'00'", "unhex(repeat('FF', 20))")),
    "`odd name.1`": _texts("string", "a"),
    "point": (_POINT_TYPE, cycle("NULL", _POINT, _POINT)),
    "points": (f"array<{_POINT_TYPE}>", cycle("NULL", "array()", f"array(NULL, {_POINT})")),
    "grid": ("array<array<int>>", cycle("NULL", "array(NULL, array(), array(1, NULL))")),
    "places": (
        f"map<string, {_POINT_TYPE}>",
        cycle("NULL", "map()", f"map('a', NULL, 'b', {_POINT})"),
    ),
}


def every_type(table: SparkTable, version: int) -> None:
    columns = ", ".join(f"{name} {kind}" for name, (kind, _) in EVERY_TYPE.items())
    table.create(columns, version=version)
    table.insert(*(value for _, value in EVERY_TYPE.values()))


def schema_evolution(table: SparkTable) -> None:
    table.create(
        "a string, b string, gone int, n int, f float, d decimal(5, 2), "
        "s struct<x: int, y: string>, l array<struct<x: int>>"
    )
    struct = cycle("NULL", "named_struct('x', int(id), 'y', 'y')", "NULL")
    items = cycle("NULL", "array()", "array(NULL, named_struct('x', int(id)))")
    table.insert("'a' || id", "'b' || id", "id", "-id", "id / 7", "id / 4", struct, items)
    table.alter(
        *("RENAME COLUMN a TO swap", "RENAME COLUMN b TO a", "RENAME COLUMN swap TO b"),
        *("DROP COLUMN gone", "ADD COLUMN gone string"),
        "ALTER COLUMN n TYPE bigint",
        "ALTER COLUMN f TYPE double",
        "ALTER COLUMN d TYPE decimal(20, 2)",
        *("RENAME COLUMN s.x TO renamed", "DROP COLUMN s.y", "ADD COLUMN s.z double"),
        *("ALTER COLUMN l.element.x TYPE bigint", "ADD COLUMN l.element.z string"),
        "ALTER COLUMN d AFTER id",
    )
    struct = "named_struct('renamed', int(id), 'z', id / 3)"
    items = "array(named_struct('x', id * 1000000000, 'z', 'z'))"
    table.insert("id * 1e10", "'B'", "'A'", "id * 1000000000", "id / 7", struct, items, "'back'")
    table.alter("ADD COLUMN never_written date")


def partition_evolution(table: SparkTable, version: int) -> None:
    table.create("at timestamp, day date, word string, n int", version=version)
    values = (
        cycle("'1969-12-31 23:30:00'", "'2024-02-29 12:00:00'", "NULL", kind="timestamp"),
        cycle("'1969-12-31'", "'2024-02-29'", "NULL", kind="date"),
        cycle("'ñandú'", "'apple'", "NULL"),
        cycle("-1", "15", "NULL"),
    )
    table.insert(*values)
    for changes in (
        ("ADD PARTITION FIELD years(day)", "ADD PARTITION FIELD bucket(4, word)"),
        ("REPLACE PARTITION FIELD years(day) WITH months(day)", "ADD PARTITION FIELD days(at)"),
        ("REPLACE PARTITION FIELD days(at) WITH hours(at)", "ADD PARTITION FIELD truncate(10, n)"),
        ("DROP PARTITION FIELD bucket(4, word)", "ADD PARTITION FIELD truncate(2, word)"),
        ("DROP PARTITION FIELD hours(at)", "ADD PARTITION FIELD n"),
    ):
        table.alter(*changes)
        table.insert(*values)


ODD_WORDS = ("null", "", "a/b", "a b", "a+b", "a=b", "100%", "a#b?c", "..", "東京", "a|b,[c]")


def odd_partition_strings(table: SparkTable) -> None:
    table.create("word string", "word")
    table.insert(cycle("NULL", *(f"'{word}'" for word in ODD_WORDS)))


def odd_partition_types(table: SparkTable) -> None:
    columns = {
        "flag": _texts("boolean", "true", "false", "true"),
        "price": _texts("decimal(9, 2)", "-1.29", "0", "1.28"),
        "day": _texts("date", "0001-01-01", "1969-12-31", "9999-12-31"),
        "at": _texts("timestamp", *_MOMENTS),
        "score": _texts("double", "NaN", "-1.5", "Infinity"),
        "bytes": ("binary", cycle("NULL", "X''", "X'00'", "X'FF80'")),
    }
    table.create(
        ", ".join(f"{name} {kind}" for name, (kind, _) in columns.items()), ", ".join(columns)
    )
    table.insert(*(value for _, value in columns.values()))


def imported_files(table: SparkTable) -> None:
    """Files with no field ids, no partition column and INT96 timestamps."""
    moments = ("'1900-01-01 00:00:00'", "'2024-02-29 12:00:00.000001'", "'9999-12-31 23:59:59'")
    query = table.select(
        f"{cycle('NULL', *moments, kind='timestamp')} AS at",
        "'n' || id AS name",
        f"{cycle('NULL', 'array()', f'array(NULL, {_POINT})')} AS points",
        f"{cycle(*map(repr, ('north', 'south', 'east')))} AS region",
    )
    folder = table.scratch / "imported"
    table.java.spark.conf.set("spark.sql.parquet.outputTimestampType", "INT96")
    table.java.spark.sql(query).write.partitionBy("region").parquet(str(folder))
    table.create(f"at timestamp, name string, points array<{_POINT_TYPE}>, region string", "region")
    table.java.sql(f"CALL system.add_files('{table.name}', '`parquet`.`{folder}`')")
    table.alter("RENAME COLUMN name TO label")
    table.insert("timestamp '2025-01-01'", "'native'", "NULL", "'north'")


def write_properties(table: SparkTable) -> None:
    """Many row groups, pages and splits, Bloom filters, and a codec that Java spells otherwise."""
    columns = {"word": "string", "price": "decimal(9, 2)", "huge": "decimal(38, 2)", "n": "int"}
    table.create(", ".join(f"{name} {kind}" for name, kind in columns.items()))
    repeating = "if(id % 5 = 0, NULL, hash(int(id / 40)) % 100000)"
    query = table.select(*(f"CAST({repeating} AS {kind})" for kind in columns.values()), rows=2000)
    table.java.sql(f"INSERT INTO {table.name} {query}")
    properties = {
        "read.split.target-size": 4096,
        "write.parquet.compression-codec": "lz4",
        "write.parquet.row-group-limit": 1500,
        "write.parquet.page-row-limit": 100,
        **{f"write.parquet.bloom-filter-enabled.column.{name}": "true" for name in columns},
    }
    pairs = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
    table.alter(f"SET TBLPROPERTIES ({pairs})")


SCENARIOS = {
    "write_properties": Scenario(write_properties),
    "every_type_v1": Scenario(partial(every_type, version=1)),
    "every_type_v2": Scenario(partial(every_type, version=2), ["text LIKE '😀%'", "text > '😀'"]),
    "every_type_v3": Scenario(partial(every_type, version=3)),
    "schema_evolution": Scenario(schema_evolution, ["gone IS NOT NULL", "n < 0"]),
    "partition_evolution_v1": Scenario(partial(partition_evolution, version=1)),
    "partition_evolution_v2": Scenario(
        partial(partition_evolution, version=2),
        ["at < timestamp '1970-01-01'", "day >= date '2024-02-01'", "word LIKE 'ña%'", "n < 0"],
    ),
    "odd_partition_strings": Scenario(
        odd_partition_strings, [f"word = '{word}'" for word in ODD_WORDS]
    ),
    "odd_partition_types": Scenario(odd_partition_types, ["price = 0", "day = date '1969-12-31'"]),
    "imported_files": Scenario(imported_files, ["region = 'north'"]),
}
