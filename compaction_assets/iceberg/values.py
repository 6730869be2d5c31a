"""Single values of Iceberg's primitive types, and the bytes that bounds are stored as."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from pyiceberg.types import DecimalType, FixedType, IcebergType

Native = Any
"""A value that sorts as Iceberg sorts it: bool, float, str, bytes, or int (decimals unscaled)."""

_FORMATS = {"boolean": "<?", "int": "<i", "date": "<i", "float": "<f", "double": "<d"}
_BYTES = ("binary", "fixed", "uuid")


def kind_of(iceberg_type: IcebergType) -> str:
    """The type's name in the spec, without its parameters."""
    if isinstance(iceberg_type, DecimalType):
        return "decimal"
    return "fixed" if isinstance(iceberg_type, FixedType) else str(iceberg_type)


def is_float(kind: str) -> bool:
    return kind in ("float", "double")


def is_bytes(kind: str) -> bool:
    return kind in _BYTES


def to_bytes(kind: str, value: Native) -> bytes:
    if kind == "string":
        return str(value).encode()
    if kind == "decimal":
        size = (value if value >= 0 else ~value).bit_length() // 8 + 1
        return int(value).to_bytes(size, signed=True)
    return bytes(value) if is_bytes(kind) else struct.pack(_FORMATS.get(kind, "<q"), value)


def from_bytes(kind: str, data: bytes) -> Native:
    if kind == "string":
        return data.decode()
    if kind == "decimal":
        return int.from_bytes(data, signed=True)
    if is_bytes(kind):
        return data
    # Going by length reads a bound written before its column was promoted.
    if is_float(kind):
        return struct.unpack("<f" if len(data) == 4 else "<d", data)[0]
    return int.from_bytes(data, "little", signed=True)


def extremes(kind: str, values: Sequence[Native]) -> tuple[Native, Native]:
    """The least and the greatest, with -0.0 before 0.0."""
    key = (lambda number: (number, math.copysign(1, number))) if is_float(kind) else None
    return min(values, key=key), max(values, key=key)


def readers_agree_on_order(kind: str, lower: Native, upper: Native) -> bool:
    """Java compares each half of a UUID as signed, where the spec compares bytes."""
    if kind != "uuid":
        return True
    return bool(lower[0] >> 7 == upper[0] >> 7) and (
        lower[:8] != upper[:8] or lower[8] >> 7 == upper[8] >> 7
    )
