"""Ask Iceberg Java, through Spark, what a table holds.

Rows are rendered as JSON inside the JVM, which keeps NaN equal to NaN, -0.0 apart from 0.0,
null apart from empty, and dates that Python cannot hold.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import Row, SparkSession
    from pyspark.sql.types import StructType

Rows = Counter[str]

LINEAGE = ("_row_id", "_last_updated_sequence_number")

# Spark's defaults leave out nulls and cut timestamps to milliseconds.
_JSON_OPTIONS = """map(
    'ignoreNullFields', 'false',
    'timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS',
    'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS')"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Expected:
    """The rows of a table: all of them, and those that pass each filter."""

    rows: Rows
    by_filter: dict[str, Rows]


class Judge:
    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark

    def sql(self, statement: str) -> list[Row]:
        return self.spark.sql(statement).collect()

    def table(self, name: str) -> Any:
        """Java's own `Table` object."""
        util = self.spark._jvm.org.apache.iceberg.spark.Spark3Util
        return util.loadIcebergTable(self.spark._jsparkSession, name)

    def constructed(self, kind: Any, *arguments: Any) -> Any:
        """An object of a class that is private to its package, and has one constructor."""
        [constructor] = kind._java_lang_class.getDeclaredConstructors()
        constructor.setAccessible(True)
        given = self.spark.sparkContext._gateway.new_array(self.spark._jvm.Object, len(arguments))
        for index, argument in enumerate(arguments):
            given[index] = argument
        return constructor.newInstance(given)

    def data_files(self, name: str, expression: Any = None) -> dict[str, str]:
        """The format of each live data file, by path, or of those that may match an expression."""
        scan = self.table(name).newScan()
        with closing((scan.filter(expression) if expression else scan).planFiles()) as tasks:
            lists = self.spark._jvm.org.apache.iceberg.relocated.com.google.common.collect.Lists
            files = [task.file() for task in lists.newArrayList(tasks)]
        return {file.location(): file.format().name() for file in files}

    def delete_files(self, name: str) -> list[str]:
        """Every live delete file, whether or not it still applies to anything."""
        return [path for (path,) in self.sql(f"SELECT file_path FROM {name}.delete_files")]

    def has_lineage(self, name: str) -> bool:
        return self.table(name).operations().current().formatVersion() >= 3

    def lineage(self, name: str) -> Rows:
        """The rows of a v3 table, each with its id and the commit that last changed it."""
        return self.rows(f"(SELECT *, {', '.join(LINEAGE)} FROM {name})")

    def rows(self, source: str) -> Rows:
        return Counter(row for (row,) in self.sql(f"SELECT {_json(['*'])} FROM {source}"))

    def expect(self, source: str, filters: Sequence[str] = ()) -> Expected:
        """Read `source` in full, and note which rows pass `filters` and some on every column.

        The filters are evaluated as columns, so no metric or partition value has a say.
        """
        schema = self.spark.sql(f"SELECT * FROM {source}").schema
        filters = ["true", *filters, *self._column_filters(source, schema)]
        found = self.sql(
            f"SELECT {_json(['*'])}, {_flat_json(schema)}, array({', '.join(filters)}) "
            f"FROM {source}"
        )
        assert found, f"{source} is empty, so comparing with it would prove nothing"
        by_filter = {
            condition: Counter(flat for _, flat, passes in found if passes[index])
            for index, condition in enumerate(filters)
        }
        return Expected(rows=Counter(row for row, _, _ in found), by_filter=by_filter)

    def assert_reads(self, name: str, expected: Expected) -> None:
        """Scan the table in full, then once per filter, which Iceberg uses to skip files."""
        assert_same_rows(self.rows(name), expected.rows, name)
        flat = _flat_json(self.spark.table(name).schema)
        filters = list(expected.by_filter)
        scans = (
            f"SELECT {index}, {flat} FROM {name} WHERE {condition}"
            for index, condition in enumerate(filters)
        )
        found: dict[str, Rows] = {condition: Counter() for condition in filters}
        for index, row in self.sql(" UNION ALL ".join(scans)):
            found[filters[index]][row] += 1
        for condition, rows in expected.by_filter.items():
            assert_same_rows(found[condition], rows, f"{name} WHERE {condition}")

    def _column_filters(self, source: str, schema: StructType) -> Iterator[str]:
        """Filters that lose rows if a count of nulls or NaNs is wrong, or a bound too tight."""
        leaves = dict(_leaves(schema))
        extremes = []
        for column, kind in leaves.items():
            # Spark and Iceberg disagree on how NaN and the two zeros compare.
            usable = f"NOT isnan({column}) AND {column} != 0" if _is_float(kind) else "true"
            pair = (f"{end}({column}) FILTER (WHERE {usable})" for end in ("min", "max"))
            extremes.append(f"array({', '.join(f'hex(string({end}))' for end in pair)})")
        [found] = self.sql(f"SELECT {', '.join(extremes)} FROM {source}")
        for (column, kind), ends in zip(leaves.items(), found, strict=True):
            yield f"{column} IS NULL"
            if _is_float(kind):
                yield f"{column} = {kind}('NaN')"
            for end in sorted({end for end in ends if end is not None}):
                yield f"{column} = CAST(string(X'{end}') AS {kind})"


def assert_same_rows(found: Counter[Any], expected: Counter[Any], where: str) -> None:
    lost, gained = expected - found, found - expected
    assert found == expected, (
        f"{where}: {lost.total()} of {expected.total()} rows lost, such as {sorted(lost)[:1]}, "
        f"and {gained.total()} gained, such as {sorted(gained)[:1]}"
    )


def _json(columns: Sequence[str]) -> str:
    return f"to_json(struct({', '.join(columns)}), {_JSON_OPTIONS})"


def _flat_json(schema: StructType) -> str:
    # One nested column in a scan would turn the vectorized reader off.
    nested = {"struct", "array", "map"}
    return _json([f"`{field.name}`" for field in schema if field.dataType.typeName() not in nested])


def _leaves(schema: StructType, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The columns that have metrics, with their SQL types: none inside a list or a map."""
    for field in schema:
        column, kind = f"{prefix}`{field.name}`", field.dataType
        if kind.typeName() == "struct":
            yield from _leaves(kind, f"{column}.")
        elif kind.typeName() not in ("array", "map"):
            yield column, kind.simpleString()


def _is_float(kind: str) -> bool:
    return kind in ("float", "double")
