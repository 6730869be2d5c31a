"""Read a table with Iceberg Java's record reader, for types that Spark lacks."""

from collections import Counter
from typing import Any

from compaction_assets_tests.java.judge import Judge


def read_records(java: Judge, name: str, *, equal_to: tuple[str, Any] | None = None) -> list[Any]:
    """Java's `Record` objects, optionally those in which a column has a value."""
    iceberg = java.spark._jvm.org.apache.iceberg
    scan = iceberg.data.IcebergGenerics.read(java.table(name))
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
        return value.toString()

    return Counter(repr(plain(record)) for record in records)
