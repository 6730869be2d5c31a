"""A named pandas index of evenly spaced integers is stored as metadata alone.

One range cannot describe several files' rows, so it becomes the column that any other index is.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from compaction_assets.directory.schema.column_types import LeafType
from compaction_assets.directory.schema.shapes import Column, Shape
from compaction_assets.parquet.read.source import ColumnMapping

_PANDAS = b"pandas"


@dataclass(frozen=True, slots=True)
class RangeIndex:
    name: str
    values: range

    def column(self, origin: str) -> Column:
        return Column(
            name=self.name,
            kind="leaf",
            nullable=True,
            leaf=LeafType("int", (64,)),
            shown=pa.int64(),
            declared=pa.int64(),
            origin=origin,
        )

    def as_stored(self, entries: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """The file's metadata, had it stored the index as a column."""
        described = json.loads(entries[_PANDAS])
        names = {"name": self.name, "field_name": self.name}
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        described["columns"].append(names | types)
        described["index_columns"] = [self.name]
        return {**entries, _PANDAS: json.dumps(described).encode()}

    def mapping(self) -> ColumnMapping:
        def convert(_: Any, rows: range) -> Any:
            own = self.values[rows.start : rows.stop]
            return pa.array(np.fromiter(own, np.int64, len(own)))

        return ColumnMapping(None, convert)


def named_in(entries: Mapping[bytes, bytes], shape: Shape, rows: int) -> RangeIndex | None:
    """None also for one that cannot become a column, which `key_values.check` then refuses."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, OverflowError):
        described = json.loads(entries[_PANDAS])
        (index,) = described["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
        is_free = name.lower() not in {column.name.lower() for column in shape}
        fits = max(abs(values.start), abs(values.stop)) < 2**63 and len(values) == rows
        if name and is_free and fits and isinstance(described["columns"], list):
            return RangeIndex(name, values)
    return None
