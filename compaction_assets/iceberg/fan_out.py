"""Work out each row's partition in a spec."""

import struct
from collections.abc import Callable, Mapping, Sequence
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table.metadata import TableMetadata

from compaction_assets.engine.ordering import float_bits
from compaction_assets.errors import describe
from compaction_assets.iceberg import columns, values
from compaction_assets.iceberg.locations import data_locator
from compaction_assets.iceberg.partitions import Field, Partitioning, Value, Values
from compaction_assets.iceberg.refusals import unsupported
from compaction_assets.iceberg.transforms import kernel_for


class SpecFanOut:
    """Building it refuses a spec whose partitions cannot be worked out."""

    def __init__(self, metadata: TableMetadata, spec: Partitioning) -> None:
        self.partition_at: dict[str, Values] = {}
        """Of each output, by location."""
        self._metadata, self._spec = metadata, spec
        self._lock = Lock()
        self._numbers: dict[Values, int] = {}
        self._partitions: list[Values] = []
        found = columns.comparable(columns.stored(metadata.schema().fields))
        sources = {column.field.field_id: column for column in found}
        self._kernels = [
            _kernel(field, stored.transform, sources.get(field.source_id))
            for field, stored in zip(spec.fields, spec.spec.fields, strict=True)
        ]

    def numbers(self, arrays: Mapping[int, Any]) -> Any:
        coded = [_coded(kernel(arrays)) for kernel in self._kernels]
        combined = pa.repeat(pa.scalar(0, pa.int32()), len(arrays[0]))
        # Numbered again after each field, so that the product stays small.
        for indices, distinct in coded:
            pairs = pc.add(pc.multiply(combined.cast(pa.int64()), len(distinct)), indices)
            combined = indices if len(coded) == 1 else pairs.dictionary_encode().indices
        codes = combined.to_numpy()
        examples = np.zeros(codes.max() + 1, np.int64)
        examples[codes] = np.arange(len(codes))
        by_field = [
            _as_values(field, distinct.take(indices.take(examples)))
            for field, (indices, distinct) in zip(self._spec.fields, coded, strict=True)
        ]
        partitions = zip(*by_field, strict=True) if by_field else [()]
        with self._lock:
            numbers = list(map(self._number, partitions))
        return pa.array(numbers, pa.int32()).take(combined)

    def locator(self, number: int) -> Callable[[str], str]:
        partition = self._partitions[number]
        locate = data_locator(self._metadata, self._spec, partition)

        def remembered(name: str) -> str:
            self.partition_at[location := locate(name)] = partition
            return location

        return remembered

    def key_of(self, location: str) -> str:
        return self._spec.key(self.partition_at[location])

    def _number(self, partition: Values) -> int:
        if partition not in self._numbers:
            self._numbers[partition] = len(self._partitions)
            self._partitions.append(partition)
        return self._numbers[partition]


def _kernel(
    field: Field, transform: Any, source: columns.Column | None
) -> Callable[[Mapping[int, Any]], Any]:
    if field.transform == "void":
        return lambda arrays: pa.nulls(len(arrays[0]), pa.int32())
    try:
        if source is None:
            raise ValueError("its column is gone")
        apply = kernel_for(transform, source.field.field_type)
    except (ValueError, NotImplementedError) as error:
        raise unsupported(
            f"Rows would have to be partitioned by {field.name!r} ({describe(error)})"
        ) from error
    top, *below = source.path
    return lambda arrays: apply(pc.struct_field(arrays[top], below) if below else arrays[top])


def partition_values(field: Field, array: Any) -> Sequence[Value]:
    indices, distinct = _coded(array)
    return _as_values(field, distinct.take(indices))


def _coded(array: Any) -> tuple[Any, Any]:
    """Each row's index, and the distinct values: times as numbers, and floats as their bits."""
    array = getattr(array, "storage", array)
    if pa.types.is_floating(array.type):
        array = float_bits(array)
    elif pa.types.is_temporal(array.type):
        array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.indices, encoded.dictionary


def _as_values(field: Field, distinct: Any) -> Sequence[Value]:
    def value(found: Any) -> Value:
        if values.is_float(field.kind):
            found = struct.unpack("<d", struct.pack("<q", found))[0]
        elif field.kind == "decimal":
            return int(f"{found:f}".replace(".", ""))
        return field.value(found)

    return [None if found is None else value(found) for found in distinct.to_pylist()]
