"""Read a table with Iceberg Java's record reader, for types that Spark lacks."""

from collections import Counter
from typing import Any

from compaction_assets_tests.java.judge import Judge


def read_records(
    java: Judge, name: str, *, equal_to: tuple[str, Any] | None = None, lineage: bool = False
) -> list[Any]:
    """Java's `Record` objects, optionally those in which a column has a value."""
    iceberg = java.spark._jvm.org.apache.iceberg
    scan = iceberg.data.IcebergGenerics.read(java.table(name))
    if lineage:
        scan = scan.project(iceberg.MetadataColumns.schemaWithRowLineage(java.table(name).schema()))
    if equal_to:
        scan = scan.where(iceberg.expressions.Expressions.equal(*equal_to))
    records = scan.build()
    try:
        return list(iceberg.relocated.com.google.common.collect.Lists.newArrayList(records))
    finally:
        records.close()


def render(java: Judge, records: list[Any]) -> Counter[str]:
    """Records as text. Java's own `toString` does not show the bytes of a binary value."""
    buffers = java.spark._jvm.org.apache.iceberg.util.ByteBuffers
    utc = java.spark._jvm.java.time.ZoneOffset.UTC

    def plain(value: Any) -> Any:
        if not hasattr(value, "getClass"):
            return value
        kind = value.getClass().getSimpleName()
        if kind == "GenericRecord":
            return tuple(plain(value.get(index)) for index in range(value.size()))
        if kind.endswith("List"):
            return [plain(item) for item in value.toArray()]
        if kind.endswith("Map"):
            return {plain(each.getKey()): plain(each.getValue()) for each in value.entrySet()}
        if kind.endswith("ByteBuffer"):
            return buffers.toByteArray(value)
        # As a number, which is how Java hands out the default of a nanosecond column.
        if kind.endswith("DateTime"):
            moment = value.toInstant(utc) if kind == "LocalDateTime" else value.toInstant()
            return moment.getEpochSecond() * 10**9 + moment.getNano()
        return value.toString()

    return Counter(repr(plain(record)) for record in records)
