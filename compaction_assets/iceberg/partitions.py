"""Partition values: their identity, their readable keys, and their summaries in manifest lists."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import quote_plus, unquote
from uuid import UUID

from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import UnknownTransform
from pyiceberg.types import IcebergType, StringType

from compaction_assets.iceberg import values
from compaction_assets.iceberg.values import Native
from compaction_assets.model import key_text

UNPARTITIONED = "unpartitioned"

Value = bool | int | str | None
"""Equal exactly when Iceberg says so, and fit for JSON: floats and bytes are held as hex."""
Values = tuple[Value, ...]

_EPOCH = datetime(1970, 1, 1)


class FieldSummary(NamedTuple):
    contains_null: bool
    contains_nan: bool | None
    lower_bound: bytes | None
    upper_bound: bytes | None


@dataclass(frozen=True, slots=True)
class Field:
    id: int
    name: str
    source_id: int
    transform: str
    type: IcebergType
    kind: str

    def value(self, stored: Any) -> Value:
        """From what a manifest holds."""
        if stored is None:
            return None
        if values.is_float(self.kind):
            return float(stored).hex()
        if self.kind == "decimal":
            return int.from_bytes(stored, signed=True)
        if self.kind == "uuid" and isinstance(stored, str):
            return UUID(stored).hex
        return stored.hex() if isinstance(stored, bytes) else stored

    def native(self, value: Any) -> Native:
        if value is not None and values.is_float(self.kind):
            return float.fromhex(value)
        return bytes.fromhex(value) if value is not None and values.is_bytes(self.kind) else value

    def literal(self, value: Any) -> Any:
        """As pyiceberg and Arrow take it: like `native`, but a decimal has its scale."""
        if value is not None and self.kind == "decimal":
            return Decimal(self.text(value))
        return self.native(value)

    def text(self, value: Any) -> str:
        unit = self.transform if self.transform in ("year", "month", "hour") else self.kind
        with suppress(OverflowError):
            match unit:
                case "year":
                    return f"{1970 + value:04}"
                case "month":
                    return f"{1970 + value // 12:04}-{value % 12 + 1:02}"
                case "hour":
                    return (_EPOCH + timedelta(hours=value)).isoformat("-", "hours")
                case "date":
                    return (_EPOCH + timedelta(days=value)).date().isoformat()
                case "time":
                    return (_EPOCH + timedelta(microseconds=value)).time().isoformat()
                case "timestamp" | "timestamptz":
                    return (_EPOCH + timedelta(microseconds=value)).isoformat()
                case "decimal":
                    return f"{Decimal(f'{value}e-{self.type.scale}'):f}"  # type: ignore[attr-defined]
                case "uuid":
                    return str(UUID(value))
                case "boolean":
                    return str(value).lower()
        return str(self.native(value) if values.is_float(self.kind) else value)

    def parse(self, text: str) -> Value:
        """The value with this text. Raises `ValueError` where that is not worked out."""
        value: Value
        if self.kind == "string":
            value = text
        elif self.transform == "year":
            value = int(text) - 1970
        elif self.transform == "month":
            value = (int(text[:-3]) - 1970) * 12 + int(text[-2:]) - 1
        elif self.transform == "hour":
            value = (datetime.fromisoformat(text) - _EPOCH) // timedelta(hours=1)
        elif self.kind == "date":
            value = (datetime.fromisoformat(text) - _EPOCH).days
        else:
            value = int(text)
        if self.kind not in ("string", "date", "int", "long") or self.text(value) != text:
            raise ValueError(text)
        return value


class Partitioning:
    """One partition spec, with the types that its fields have today."""

    def __init__(self, spec: PartitionSpec, metadata: TableMetadata) -> None:
        self.spec = spec
        self.unknown_transforms = [
            str(field.transform)
            for field in spec.fields
            if isinstance(field.transform, UnknownTransform)
        ]
        self.fields = tuple(_field_of(field, metadata) for field in spec.fields)
        self.is_unpartitioned = all(field.transform == "void" for field in self.fields)

    @property
    def identity(self) -> tuple[int, str]:
        """Its id and its fields. The id of a removed spec can be given to another."""
        fields = (f"{field.id}={field.transform}({field.source_id})" for field in self.fields)
        return self.spec.spec_id, " ".join(fields)

    def values(self, stored: Iterable[Any]) -> Values:
        return tuple([field.value(item) for field, item in zip(self.fields, stored, strict=True)])

    def key(self, partition: Values) -> str:
        """Such as `city=São Paulo/ts_day=2026-01-01`. Different values never share a key."""
        parts = (
            f"{key_text(field.name)}={'null' if value is None else key_text(field.text(value))}"
            for field, value in zip(self.fields, partition, strict=True)
            if field.transform != "void"
        )
        return "/".join(parts) or UNPARTITIONED

    def path(self, partition: Values) -> str:
        # Readers never parse folder names, so a long one may be cut to what file systems allow.
        return "/".join(
            f"{quote_plus(field.name)}={quote_plus('null' if v is None else field.text(v))}"[:250]
            for field, v in zip(self.fields, partition, strict=True)
        )

    def parse_key(self, key: str) -> Values | None:
        """The values behind a key, or None if it is not of this spec. May raise `ValueError`."""
        parts = [] if key == UNPARTITIONED else [part.partition("=") for part in key.split("/")]
        texts = {unquote(name): text for name, _, text in parts}
        if list(texts) != [field.name for field in self.fields if field.transform != "void"]:
            return None
        return tuple(
            None
            if (text := texts.get(field.name, "null")) == "null"
            else field.parse(unquote(text))
            for field in self.fields
        )

    def may_hold(
        self, partitions: Sequence[Values]
    ) -> Callable[[Sequence[FieldSummary] | None], bool]:
        """A test of whether a manifest with these summaries may hold any of the partitions."""
        tests = [
            _field_test(field, {partition[position] for partition in partitions})
            for position, field in enumerate(self.fields)
        ]
        return lambda summaries: (
            bool(partitions)
            and all(test(summary) for test, summary in zip(tests, summaries or (), strict=False))
        )


class Summarizer:
    """Builds a manifest's summaries, in constant memory."""

    def __init__(self, partitioning: Partitioning) -> None:
        self._fields = partitioning.fields
        self._nulls = [False] * len(self._fields)
        self._nans = [False] * len(self._fields)
        self._ranges: list[tuple[Native, Native] | None] = [None] * len(self._fields)
        self._last: Values | None = None

    def add(self, partition: Values) -> None:
        if partition == self._last:
            return
        self._last = partition
        for position, (field, value) in enumerate(zip(self._fields, partition, strict=True)):
            if value is None:
                self._nulls[position] = True
            elif value == "nan" and values.is_float(field.kind):
                self._nans[position] = True
            else:
                seen = (*(self._ranges[position] or ()), field.native(value))
                self._ranges[position] = values.extremes(field.kind, seen)

    def summaries(self) -> tuple[FieldSummary, ...] | None:
        summaries = []
        for position, field in enumerate(self._fields):
            lower = upper = None
            if bounds := self._ranges[position]:
                # Missing bounds would say "all null"; missing summaries say nothing.
                if not values.readers_agree_on_order(field.kind, *bounds):
                    return None
                lower, upper = (values.to_bytes(field.kind, bound) for bound in bounds)
            summaries.append(
                FieldSummary(self._nulls[position], self._nans[position], lower, upper)
            )
        return tuple(summaries)


def partitionings(metadata: TableMetadata) -> dict[int, Partitioning]:
    return {spec.spec_id: Partitioning(spec, metadata) for spec in metadata.partition_specs}


def _field_of(field: PartitionField, metadata: TableMetadata) -> Field:
    result = field.transform.result_type(_newest_type(metadata, field.source_id))
    kind = values.kind_of(result)
    return Field(field.field_id, field.name, field.source_id, str(field.transform), result, kind)


def _field_test(field: Field, wanted: set[Value]) -> Callable[[FieldSummary], bool]:
    if values.is_float(field.kind) or field.kind in ("uuid", "boolean") or None in wanted:
        return lambda _: True
    ordered = sorted(map(field.native, wanted))

    def test(summary: FieldSummary) -> bool:
        if summary.lower_bound is None or summary.upper_bound is None:
            return True
        at = bisect_left(ordered, values.from_bytes(field.kind, summary.lower_bound))
        upper = values.from_bytes(field.kind, summary.upper_bound)
        return at < len(ordered) and bool(ordered[at] <= upper)

    return test


def _newest_type(metadata: TableMetadata, field_id: int) -> IcebergType:
    for schema in (metadata.schema(), *reversed(metadata.schemas)):
        with suppress(ValueError):
            return schema.find_type(field_id)
    return StringType()
