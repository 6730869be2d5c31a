"""The type of a leaf column, as Parquet states it, and which types widen to which without loss.

pyarrow does not write every type back as it read it. So values travel in a carrier, an Arrow type
with the same bytes and the same order, and their annotation is put back in the output's footer.
"""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from msgspec.structs import asdict, replace

from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.structs import SchemaElement

TICKS_PER_SECOND = {"millis": 10**3, "micros": 10**6, "nanos": 10**9}

_BY_CONVERTED_TYPE: dict[int, tuple[Any, ...]] = {
    0: ("string",),
    4: ("enum",),
    6: ("date",),
    7: ("time", "millis", "UTC"),
    8: ("time", "micros", "UTC"),
    9: ("timestamp", "millis", "UTC"),
    10: ("timestamp", "micros", "UTC"),
    **{11 + n: ("uint", 8 << n) for n in range(4)},
    **{15 + n: ("int", 8 << n) for n in range(4)},
    19: ("json",),
    20: ("bson",),
    21: ("interval",),
}
_BY_PHYSICAL_TYPE: dict[int, tuple[Any, ...]] = {
    structs.BOOLEAN: ("boolean",),
    structs.INT32: ("int", 32),
    structs.INT64: ("int", 64),
    structs.INT96: ("INT96",),
    structs.FLOAT: ("float", 32),
    structs.DOUBLE: ("float", 64),
    structs.BYTE_ARRAY: ("binary",),
}
_DECIMAL = 5
_UNORDERED = ("INT96", "interval", "geometry", "geography", "unknown")


class UnknownTypeError(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class LeafType:
    name: str
    details: tuple[Any, ...]
    stored: SchemaElement | None = field(default=None, compare=False)
    """How some input says it. None where the carrier says it all."""

    def __str__(self) -> str:
        return self.name + (f"({', '.join(map(str, self.details))})" if self.details else "")

    @property
    def is_null(self) -> bool:
        return self.name == "unknown"

    @property
    def is_text(self) -> bool:
        return self.name in ("string", "enum", "json")

    @property
    def has_bounds(self) -> bool:
        return self.name not in _UNORDERED

    @property
    def takes_bloom_filter(self) -> bool:
        # DuckDB looks a float16 up as a float32, and so would skip the rows that hold it.
        return self.name not in ("boolean", "unknown") and self != LeafType("float", (16,))

    @property
    def is_small_decimal_in_bytes(self) -> bool:
        """Its writer could have used an integer, which some readers of its files may not know."""
        is_bytes = self.stored is not None and self.stored.type not in (
            structs.INT32,
            structs.INT64,
        )
        return self.name == "decimal" and self.details[0] <= 18 and is_bytes

    @property
    def carrier(self) -> Any:
        if self.name == "decimal":
            return (pa.decimal128 if self.details[0] <= 38 else pa.decimal256)(*self.details)
        if self.name == "float":
            return pa.type_for_alias(f"float{self.details[0]}")
        if self.name in ("int", "uint"):
            return pa.type_for_alias(f"{self.name}{max(self.details[0], 32)}")
        assert self.stored
        return {
            structs.BOOLEAN: pa.bool_(),
            structs.INT32: pa.int32(),
            structs.INT64: pa.int64(),
            structs.INT96: pa.binary(12),
            structs.BYTE_ARRAY: pa.large_binary(),
            structs.FLOAT: pa.float32(),
            structs.DOUBLE: pa.float64(),
        }.get(self.stored.type or 0) or pa.binary(self.stored.type_length)

    def annotated(self, written: SchemaElement) -> SchemaElement:
        """The carrier's element, saying again what the values are."""
        if not self.stored or self.name in ("decimal", "float"):
            return written
        return replace(
            self.stored,
            name=written.name,
            repetition_type=written.repetition_type,
            field_id=written.field_id,
        )


def leaf_type(element: SchemaElement) -> LeafType:
    name, *details = _described(element)
    return LeafType(name, tuple(details), element)


def as_carrier(element: SchemaElement) -> SchemaElement:
    """The leaf's element, changed so that pyarrow reads the carrier, or a narrower number."""
    if element.type == structs.INT96:
        # Their pages are alike, and so neither nanoseconds nor far dates are lost.
        return replace(element, type=structs.FIXED_LEN_BYTE_ARRAY, type_length=12)
    if element.converted_type is None and element.logical_type is None:
        return element
    if _described(element)[0] in ("decimal", "float", "uint"):
        return element
    return replace(element, converted_type=None, logical_type=None)


def widened(first: LeafType, second: LeafType) -> LeafType | None:
    """The type that holds every value of both, if there is one."""
    low, high = sorted((first, second), key=lambda leaf: leaf.name)
    if first == second:
        return first
    match low.name, high.name:
        case ("int", "int") | ("uint", "uint") | ("float", "float"):
            return max(low, high, key=lambda leaf: leaf.details)
        case "int", "uint":
            if low.details > high.details:
                return low
            return (
                LeafType("int", (max(2 * high.details[0], 32),)) if high.details < (64,) else None
            )
        case "float", "int" | "uint":
            if low.details > high.details:
                return low
            return LeafType("float", (64,)) if high.details < (64,) else None
        case "decimal", "decimal":
            scale = max(low.details[1], high.details[1])
            digits = scale + max(leaf.details[0] - leaf.details[1] for leaf in (low, high))
            # Spark, DuckDB and Polars stop at 38.
            limit = max(38, low.details[0], high.details[0])
            return LeafType("decimal", (digits, scale)) if digits <= limit else None
        case ("time", "time") | ("timestamp", "timestamp") if low.details[1] == high.details[1]:
            return max(low, high, key=lambda leaf: TICKS_PER_SECOND[leaf.details[0]])
    return None


def _described(element: SchemaElement) -> tuple[Any, ...]:
    if element.logical_type is not None:
        name, logical = _set_member(element.logical_type)
        match name:
            case "integer":
                return "int" if logical.is_signed else "uint", logical.bit_width
            case "decimal":
                return name, logical.precision, logical.scale
            case "time" | "timestamp":
                zone = "UTC" if logical.is_adjusted_to_utc else "local"
                return name, _set_member(logical.unit)[0], zone
            case "float16":
                return "float", 16
        return name, *(value for value in asdict(logical).values() if value is not None)
    if element.converted_type == _DECIMAL:
        return "decimal", element.precision, element.scale or 0
    if element.converted_type is None:
        return _BY_PHYSICAL_TYPE.get(element.type or 0, ("fixed", element.type_length))
    if element.converted_type not in _BY_CONVERTED_TYPE:
        raise UnknownTypeError
    return _BY_CONVERTED_TYPE[element.converted_type]


def _set_member(union: Any) -> tuple[str, Any]:
    for name, member in asdict(union).items():
        if member is not None:
            return name, member
    raise UnknownTypeError
