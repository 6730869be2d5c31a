"""Apply a partition or sort transform to a column."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.transforms import Transform
from pyiceberg.types import IcebergType, TimestampType

_UNITS = {"year": "Y", "month": "M", "day": "D", "hour": "h"}
_SMALL = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}


def kernel_for(transform: Transform[Any, Any], source: IcebergType) -> Callable[[Any], Any]:
    """Raises `ValueError` for a transform that is unknown, or does not apply."""
    name = str(transform).partition("[")[0]
    if not transform.can_transform(source):
        raise ValueError(f"it does not apply to {source}")
    if name == "identity":
        return lambda array: array
    # pyiceberg's kernels round some times before 1970 up, which would misfile their rows.
    if name in _UNITS:
        return lambda array: _floored(array, _UNITS[name], pa.int32())
    if name == "bucket" and str(source).endswith("_ns"):
        of_micros = transform.pyarrow_transform(TimestampType())
        return lambda array: of_micros(_floored(array, "us", pa.int64()).view(pa.timestamp("us")))
    kernel = transform.pyarrow_transform(source)

    def apply(array: Any) -> Any:
        array = getattr(array, "storage", array)
        return kernel(array.cast(_SMALL.get(array.type, array.type)))

    return apply


def _floored(moments: Any, unit: str, result: pa.DataType) -> Any:
    """Whole units since 1970."""
    is_date = pa.types.is_date(moments.type)
    counts = moments.view(pa.int32() if is_date else pa.int64()).fill_null(0).to_numpy()
    own = counts.astype(np.int64, copy=False).view(f"M8[{'D' if is_date else moments.type.unit}]")
    nulls = moments.is_null().to_numpy(zero_copy_only=False) if moments.null_count else None
    return pa.array(own.astype(f"M8[{unit}]").view(np.int64), mask=nulls).cast(result)
