"""Write through Iceberg Java's API what Spark cannot: equality deletes, and types that it lacks."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

from compaction_assets_tests.java.judge import Judge

Row = Mapping[str, Any]
"""Values by column, in Iceberg's JSON form."""


def upsert(
    java: Judge,
    name: str,
    rows: Sequence[Row] = (),
    *,
    key: Sequence[str] = (),
    deleted: Sequence[Row] = (),
) -> None:
    """In one commit, add `rows` and delete older rows that share a key with them or `deleted`."""
    table = java.table(name)
    delta = table.newRowDelta()
    for writer in _write(java, table, rows, key=()):
        delta.addRows(writer.toDataFile())
    for writer in _write(java, table, [*rows, *deleted] if key else [], key):
        delta.addDeletes(writer.toDeleteFile())
    delta.commit()


def add_column(java: Judge, name: str, column: str, kind: str, default: Any = None) -> None:
    """Add `column`, which may be `struct.field`. Java converts the default to its type."""
    iceberg = java.spark._jvm.org.apache.iceberg
    parent, _, field = column.rpartition(".")
    literal = None if default is None else iceberg.expressions.Expressions.lit(default)
    update = java.table(name).updateSchema()
    update.addColumn(parent or None, field, iceberg.types.Types.fromTypeName(kind), None, literal)
    update.commit()


def _write(java: Judge, table: Any, rows: Sequence[Row], key: Sequence[str]) -> Iterator[Any]:
    """A closed writer for each partition: of data, or of equality deletes if there is a key."""
    jvm, schema, spec = java.spark._jvm, table.schema(), table.spec()
    iceberg = jvm.org.apache.iceberg
    stored = schema.select(list(key)) if key else schema
    ids = java.spark.sparkContext._gateway.new_array(jvm.int, len(key))
    for index, column in enumerate(key):
        ids[index] = schema.findField(column).fieldId()
    factory = iceberg.data.GenericAppenderFactory(schema, spec, ids, stored, None)
    partitions, records = {}, defaultdict(list)
    for row in rows:
        partition = iceberg.PartitionKey(spec, schema)
        partition.partition(_internal_record(jvm, schema, row))
        partitions[partition.toPath()] = partition
        records[partition.toPath()].append(_record(jvm, stored, row))
    for path, partition in partitions.items():
        file = table.io().newOutputFile(f"{table.location()}/data/{uuid4()}.parquet")
        new_writer = factory.newEqDeleteWriter if key else factory.newDataWriter
        writer = new_writer(table.encryption().encrypt(file), iceberg.FileFormat.PARQUET, partition)
        for record in records[path]:
            writer.write(record)
        writer.close()
        yield writer


def _internal_record(jvm: Any, schema: Any, row: Row) -> Any:
    # Through JSON, since py4j would hand Java an Integer where a column wants a Long.
    by_id = {field.fieldId(): row[column] for column in row if (field := schema.findField(column))}
    return jvm.org.apache.iceberg.SingleValueParser.fromJson(schema.asStruct(), json.dumps(by_id))


def _record(jvm: Any, schema: Any, row: Row) -> Any:
    """Java's writer takes moments as objects, where a partition takes them as numbers."""
    record, time = _internal_record(jvm, schema, row), jvm.java.time
    for column, value in row.items():
        field = schema.findField(column)
        if field and field.type().typeId().name().startswith("TIMESTAMP"):
            kind = time.OffsetDateTime if field.type().shouldAdjustToUTC() else time.LocalDateTime
            record.setField(column, kind.parse(value))
    return record
